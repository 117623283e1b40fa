// The inputs and calls with which each kernel is checked at start-up.

// The shapes reach each branch of the CUDA kernels: rows that are and are not aligned to 16 bytes,
// a last vector that is not full, one warp and several, more vectors than a block has threads, more
// rows than blocks, rows that are held in registers and rows that are not, and sums over rows that
// fill shared memory or exceed it.

#include "cases.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include "vitpar/attention/attend.h"
#include "vitpar/attention/cache.h"
#include "vitpar/ops/activation.h"
#include "vitpar/ops/cross_entropy.h"
#include "vitpar/ops/dropout.h"
#include "vitpar/ops/grouped.h"
#include "vitpar/ops/join.h"
#include "vitpar/ops/matmul.h"
#include "vitpar/ops/norm.h"
#include "vitpar/ops/permutation.h"
#include "vitpar/ops/positions.h"
#include "vitpar/optim/adamw.h"

namespace vitpar::fused {
namespace {

void append(Tensors& results, const Tensors& more) {
  results.insert(results.end(), more.begin(), more.end());
}

// Appends the outputs, and the leaves' gradients for random gradients of the outputs. Undefined
// tensors are left out.
void differentiate(Inputs& in, Tensors outputs, Tensors leaves, Tensors& results) {
  const auto is_absent = [](const at::Tensor& x) { return !x.defined(); };
  std::erase_if(outputs, is_absent);
  std::erase_if(leaves, is_absent);
  Tensors grads;
  for (const auto& output : outputs) {
    results.push_back(output.detach());
    grads.push_back(in.next(output.sizes(), output.scalar_type()));
  }
  append(results, torch::autograd::grad(outputs, leaves, grads));
}

ops::Microbatch microbatch_of(const Inputs& in, int64_t tokens) {
  return {.layout = {in.mesh, {.tokens = tokens}}, .seed = 5, .first_sample = int64_t{1} << 33};
}

Tensors run_norm(Inputs& in) {
  struct Shape {
    int64_t tokens, width;
    double dropout;
    bool has_branch, has_bias, has_weight, is_centred;
  };
  Tensors results;
  for (const Shape& shape :
       {Shape{3, 43, 0.25, true, true, true, true}, Shape{1, 4104, 0.25, true, true, true, true},
        Shape{515, 9, 0, true, false, true, false}, Shape{2, 264, 0.25, true, true, false, false},
        Shape{2, 264, 0, false, false, true, true}, Shape{17, 520, 0.25, true, true, true, true}}) {
    const auto vector_if = [&](bool is_there) {
      return is_there ? in.leaf({shape.width}) : at::Tensor();
    };
    const auto stream = in.leaf({2, shape.tokens, shape.width});
    const auto branch = shape.has_branch ? in.leaf(stream.sizes()) : at::Tensor();
    const auto bias = vector_if(shape.has_bias);
    const auto weight = vector_if(shape.has_weight);
    const auto shift = vector_if(shape.is_centred);
    const auto [sum, normed] =
        ops::add_and_norm(stream, {{branch, bias}, shape.dropout, "check"},
                          {weight, shift, shape.is_centred, 0.01}, microbatch_of(in, shape.tokens));
    differentiate(in, {sum, normed}, {stream, branch, bias, weight, shift}, results);
  }
  return results;
}

Tensors run_dropout(Inputs& in) {
  Tensors results;
  for (const int64_t width : {43, 264}) {
    const auto x = in.leaf({2, 3, width});
    differentiate(in, {ops::dropout(x, 0.25, "check", microbatch_of(in, 3))}, {x}, results);
  }
  return results;
}

Tensors run_activation(Inputs& in) {
  using enum ops::Activation;
  struct Shape {
    ops::Activation kind;
    int64_t rows, width;
    bool has_bias = true;
  };
  Tensors results;
  for (const Shape& shape :
       {Shape{gelu, 3, 43}, Shape{gelu_tanh, 3, 43}, Shape{swiglu, 3, 86, false},
        Shape{gelu, 1030, 8}, Shape{gelu_tanh, 5, 264}, Shape{relu, 2, 1048},
        Shape{squared_relu, 3, 1048}, Shape{swiglu, 5, 2096}, Shape{relu, 1, 11'263},
        Shape{swiglu, 1, 11'282}}) {
    const auto x = in.leaf({shape.rows, shape.width});
    const auto bias = shape.has_bias ? in.leaf({shape.width}) : at::Tensor();
    differentiate(in, {ops::activate(shape.kind, {x.clone(), bias})}, {x, bias}, results);
  }
  return results;
}

Tensors run_join(Inputs& in) {
  Tensors results;
  for (const std::vector<int64_t>& widths : {std::vector<int64_t>{43, 5}, {1048, 8, 264}}) {
    Tensors parts;
    for (const int64_t width : widths) {
      parts.push_back(in.next({19, width}));
    }
    const auto [columns, sums] = ops::join_columns(parts, /*wants_sums=*/true);
    append(results, {columns, sums.defined() ? sums : widen(columns).sum(0)});
  }
  return results;
}

Tensors run_rope(Inputs& in) {
  const auto positions = at::arange(0, 6000, 1000, at::kLong).view({2, 3}).to(in.mesh.device());
  Tensors results;
  const auto odd = in.leaf({2, 3, 3, 43});
  differentiate(in, {ops::Rotary(positions[1], 18, 500, in.type)(odd)}, {odd}, results);
  // The queries are a view into a fused QKV tensor, and each sample has its own positions.
  const auto all = in.leaf({2, 3, 7, 64});
  differentiate(in, {ops::Rotary(positions, 64, 500, in.type)(all.narrow(2, 1, 5))}, {all},
                results);
  return results;
}

Tensors run_softmax(Inputs& in) {
  Tensors results;
  for (const int64_t classes : {43, 4109}) {
    const auto targets =
        at::tensor({int64_t{0}, ops::kIgnoreTarget, classes - 1}).to(in.mesh.device());
    const auto scores = in.next({3, classes + (classes < 100 ? 2 : 11)});
    const ops::SoftmaxShard shard(scores, targets, {classes}, 0.1);
    const auto loss = shard.loss_sum();
    const auto gradient = shard.gradient(at::ones_like(loss));
    append(results, {scores, loss, gradient.scale, gradient.label});
    if (classes < 100) {  // this call widens the scores first
      const auto logits = in.leaf({3, classes});
      differentiate(in, {ops::cross_entropy_sum(logits, targets)}, {logits}, results);
    }
  }
  return results;
}

Tensors run_merge(Inputs& in) {
  const auto wide = accumulation_type(in.type);
  Tensors results;
  for (const int64_t head_dim : {43, 128}) {
    const auto output = in.next({2, 2, 3, head_dim}, wide).transpose(1, 2);
    const auto logsumexp = in.next({2, 3, 2}, wide);
    output[0].zero_();  // a total over no keys
    logsumexp[0].fill_(-INFINITY);
    for (const auto type : {in.type, wide}) {
      attention::merge({output, logsumexp},
                       {in.next(output.sizes(), type), in.next(logsumexp.sizes(), wide)});
    }
    append(results, {output, logsumexp});
  }
  return results;
}

Tensors run_adamw(Inputs& in) {
  optim::NamedParameters parameters;
  parameters.insert("vector", in.leaf({5}));
  parameters.insert("odd", in.leaf({3, 43}));
  parameters.insert("matrix", in.leaf({40, 104}));
  optim::AdamW optimizer(parameters, in.mesh, {.lr = 0.5, .weight_decay = 0.25, .clip = 8});
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    for (const auto& parameter : parameters) {
      parameter->backward(in.next(parameter->sizes()));
    }
    optimizer.step();
  }
  Tensors results;
  for (const auto& part : optimizer.parts()) {
    const auto weights = part.weights.cpu();
    const auto is_copy = parameters[part.record.name].cpu().flatten().eq(weights.to(in.type));
    append(results, {weights, part.state[0], part.state[1], is_copy});
  }
  return results;
}

Tensors run_permute(Inputs& in) {
  const auto wide = accumulation_type(in.type);
  Tensors results;
  for (const auto& [tokens, top_k, width] : {std::array<int64_t, 3>{5, 3, 43}, {3, 2, 4104}}) {
    const auto choices = at::arange(tokens * top_k, at::kLong).mul_(3).remainder_(4);
    const ops::Permutation permutation(choices.view({tokens, top_k}).to(in.mesh.device()), 5);
    const auto x = in.leaf({tokens, width});
    const auto rows = in.leaf({tokens * top_k, width});
    const auto gates = in.next({tokens, top_k}, wide).requires_grad_();
    differentiate(in, {permutation.spread(x), permutation.combine(rows, gates)}, {x, rows, gates},
                  results);
  }
  // Uneven and empty groups, in the device's own way. These operands are exact in TF32 too.
  const ops::Groups groups(at::tensor({3, 0, 1, 19, 5, 0}, at::kLong).to(in.mesh.device()));
  const auto rows = in.leaf({28, 16});
  const auto weights = in.leaf({groups.count() * 8, 16});
  const auto bias = in.leaf({groups.count() * 8});
  differentiate(in, {ops::grouped_linear(rows, weights, bias, groups)}, {rows, weights, bias},
                results);
  return results;
}

Tensors run_attention(Inputs& in) {
  Tensors results;
  // The first call takes more than one tile each way. The second has grouped heads and a band.
  for (const auto& [queries, keys, heads, key_heads, head_dim] :
       {std::array<int64_t, 5>{100, 300, 1, 1, 20}, {37, 37, 4, 2, 64}}) {
    const attention::Kernel call{.scale = 0.125,
                                 .causal = queries == keys,
                                 .band = queries == keys ? std::optional(29) : std::nullopt,
                                 .dropout = queries == keys ? 0 : 0.25,
                                 .random = Random(5, "check"),
                                 .tokens = 1001,
                                 .first_sample = 7,
                                 .first_head = 5,
                                 .first_query = 13,
                                 .first_key = 13};
    const attention::Qkv qkv{in.next({1, queries, heads, head_dim}).transpose(1, 2),
                             in.next({1, keys, key_heads, head_dim}).transpose(1, 2),
                             in.next({1, keys, key_heads, head_dim}).transpose(1, 2)};
    const auto result = attention::kernel_forward(call, qkv);
    const auto grads = attention::kernel_backward(call, qkv, result, in.next(qkv.q.sizes()));
    append(results, {result.output, result.logsumexp, grads.q, grads.k, grads.v});
  }
  // Two steps of generation, in which the second sequence is idle.
  attention::Cache cache(3);
  const ops::Microbatch step{.layout = {in.mesh, {.tokens = 1, .causal = true}}};
  for (int i = 0; i < 2; ++i) {
    cache.extend(std::array<int64_t, 3>{1, 0, 1});
    const auto qkv = in.next({2, 8, 1, 20}).split_with_sizes({4, 2, 2}, 1);
    results.push_back(cache.attend(qkv[0], qkv[1], qkv[2], step, {.site = "check"}));
  }
  return results;
}

// A linear layer's three matmuls, and Muon's symmetric one. They run in fp32 whatever the type,
// since 16-bit matmuls may be converted to fp32. The kernels for bf16 and for a few rows take
// 16-bit operands, so the last four matmuls are in the run's type. Their operands are -1, 0 and 1,
// so their results are exact in any type.
Tensors run_matmul(Inputs& in) {
  const auto wide = accumulation_type(in.type);
  const auto x = in.next({103, 80}, wide);
  const auto weight = in.next({48, 80}, wide);
  const auto grad = in.next({103, 48}, wide);
  const auto weight_grad = in.next({48, 80}, wide);
  ops::accumulate_matmul(weight_grad, grad.t(), x);
  const auto signs = [&](const at::Tensor& values) { return values.sign().to(in.type); };
  const auto sum_of_signs = at::zeros_like(weight_grad);
  ops::accumulate_matmul(sum_of_signs, signs(grad).t(), signs(x));
  const auto few_rows = x.narrow(0, 0, 7);
  const auto batch = weight.view({1, 48, 80});
  return {ops::matmul(x, weight.t(), in.next({48}, wide)),
          ops::matmul(grad, weight),
          weight_grad,
          ops::batched_matmul(batch, batch.mT(), {.alpha = 2, .is_symmetric = true}),
          ops::matmul(few_rows, weight.t()),
          ops::matmul(signs(few_rows), signs(weight).t()),
          ops::matmul(signs(x), signs(weight).t(), signs(grad[0])),
          ops::matmul(signs(grad), signs(weight)),
          sum_of_signs};
}

}  // namespace

Inputs::Inputs(at::Device on, at::ScalarType in) : mesh(dist::World(dist::Group(on))), type(in) {}

at::Tensor Inputs::next(at::IntArrayRef shape, at::ScalarType own_type) {
  // Each random byte is a multiple of 1/64.
  const int64_t size = c10::multiply_integers(shape);
  std::vector<Philox::Block> blocks(ceil_div(size, sizeof(Philox::Block)));
  const Random random(++count_, "");
  for (size_t i = 0; i < blocks.size(); ++i) {
    blocks[i] = random.block(0, i);
  }
  const auto values = at::from_blob(blocks.data(), shape, at::kChar).to(at::kFloat).div_(64);
  return values.to(own_type).to(mesh.device());
}

Tensors run_attend(Inputs& in) {
  constexpr int64_t kTokens = 130;
  // The documents grow from 2 tokens to about 40.
  const auto documents =
      at::arange(2 * kTokens, at::kDouble).mul_(0.5).sqrt_().to(at::kLong).view({2, kTokens});
  Tensors results;
  for (const auto& [key_heads, causal, is_packed, length] : {std::tuple{4, false, false, kTokens},
                                                             {2, true, false, kTokens},
                                                             {2, true, true, kTokens},
                                                             {4, false, true, int64_t{1}}}) {
    const ops::Microbatch microbatch{
        .layout = {in.mesh, {.tokens = kTokens, .causal = causal}},
        .lengths = length < kTokens ? at::tensor({kTokens, length}) : at::Tensor(),
        .documents = is_packed ? documents : at::Tensor()};
    const auto qkv = in.leaf({2, kTokens, 4 + 2 * key_heads, 64});
    const auto parts = qkv.transpose(1, 2).split_with_sizes({4, key_heads, key_heads}, 1);
    differentiate(in, {attention::attend(parts[0], parts[1], parts[2], microbatch)}, {qkv},
                  results);
  }
  return results;
}

const std::vector<Case>& cases() {
  using ops::Kernel;
  static const std::vector<Case> kCases{
      {Kernel::norm, run_norm},
      {Kernel::dropout, run_dropout},
      {Kernel::activation, run_activation},
      {Kernel::join, run_join},
      {Kernel::rope, run_rope},
      {Kernel::softmax, run_softmax},
      {.kernel = Kernel::merge, .run = run_merge, .is_fp32 = true},
      {.kernel = Kernel::adamw, .run = run_adamw, .is_fp32 = true},
      {Kernel::permute, run_permute},
      {Kernel::attention, run_attention},
      {.kernel = Kernel::matmul, .run = run_matmul, .is_fp32 = true}};
  return kCases;
}

}  // namespace vitpar::fused
