// Our kernels against ATen's operations in fp64, on sizes around those of vectors and tiles. On
// the CPU, the cases with few rows run the emulated CUDA kernels too.
#include <ATen/Parallel.h>
#include <c10/util/accumulate.h>

#include <bit>

#include "support/check.h"
#include "support/emulated_gpu.h"
#include "vitpar/attention/kernel.h"
#include "vitpar/kernels/switches.h"
#include "vitpar/ops/activation.h"
#include "vitpar/ops/cross_entropy.h"
#include "vitpar/ops/dropout.h"
#include "vitpar/ops/linear.h"
#include "vitpar/ops/matmul.h"
#include "vitpar/ops/norm.h"
#include "vitpar/ops/positions.h"
#include "vitpar/optim/adamw.h"

namespace vitpar::test {
namespace {

using Fused = std::function<at::Tensor(const Tensors&)>;

// The same values, one element past an aligned address.
at::Tensor misaligned(const at::Tensor& x) {
  return at::constant_pad_nd(x.flatten(), {1, 0}).slice(0, 1).view(x.sizes());
}

// The inputs are ones that every type holds exactly.
void check_in_every_type(const std::vector<std::vector<int64_t>>& shapes, const Fused& ours,
                         const Fused& plain) {
  const auto inputs_in = [&](at::ScalarType type) {
    Tensors inputs;
    for (const auto& shape : shapes) {
      inputs.push_back(
          noise(concat("input ", inputs.size()), shape, at::kBFloat16).to(at::kHalf).to(type));
    }
    return inputs;
  };
  const Tensors expected = with_gradients(inputs_in(at::kDouble), plain);
  const bool emulates = device().is_cpu() && expected[1].numel() / shapes[0].back() < 20;
  for (const auto& [type, tolerance] : {std::pair{at::kDouble, 1e-12},
                                        {at::kFloat, 3e-6},
                                        {at::kBFloat16, 1.5e-2},
                                        {at::kHalf, 2e-3}}) {
    CAPTURE(type);
    const Tensors inputs = inputs_in(type);
    check_close(with_gradients(inputs, ours), expected, tolerance);
    if (!emulates || type == at::kDouble) {
      continue;
    }
    for (const bool is_awkward : {false, true}) {
      CAPTURE(is_awkward);
      const EmulatedGpu gpu({.runs_backwards = is_awkward});
      const auto on_gpu = [&](Tensors in) {
        if (is_awkward) {
          std::ranges::transform(in, in.begin(), misaligned);
        }
        return ours(in);
      };
      check_close(with_gradients(inputs, on_gpu), expected, tolerance);
      CHECK_FALSE(gpu.launches().empty());
    }
  }
}

}  // namespace

TEST_CASE("bias, dropout, residual and norm in one pass", "[ops][device]") {
  const int64_t width = GENERATE(5, 16, 43, 301, 776, 4100);
  const double probability = GENERATE(0.0, 0.3);
  const int norm = GENERATE(0, 1, 2);  // none, RMSNorm, LayerNorm
  const int64_t tokens = width > 100 ? 2 : 211;
  CAPTURE(width, probability, norm);
  const ops::Microbatch microbatch{.layout = {dist::Mesh(alone()), {.tokens = tokens}},
                                   .seed = 5,
                                   .first_sample = int64_t{1} << 33};
  const auto kept = ops::keep_mask_reference(
      {Random(5, "site"), probability, Span{0, 3}.shifted(*microbatch.first_sample),
       at::arange(tokens, at::kLong).mul(width).to(device()), width});
  // Every input takes part, so that each has a gradient.
  const auto joined = [&](const at::Tensor& stream, const at::Tensor& normed, const Tensors& in) {
    return at::cat({stream.flatten(), (norm > 0 ? normed : in[3]).flatten(),
                    (norm > 1 ? normed : in[4]).flatten()});
  };
  check_in_every_type(
      {{3, tokens, width}, {3, tokens, width}, {width}, {width}, {width}},
      [&](const Tensors& in) {
        const auto [stream, normed] = ops::add_and_norm(
            in[0], {{in[1], in[2]}, probability, "site"},
            {norm > 0 ? in[3] : at::Tensor(), norm > 1 ? in[4] : at::Tensor(), norm > 1, 1e-3},
            microbatch);
        return joined(stream, normed, in);
      },
      [&](const Tensors& in) {
        const auto sum = in[0] + (in[1] + in[2]) * kept / (1 - probability);
        return joined(sum,
                      norm > 1 ? at::layer_norm(sum, {width}, in[3], in[4], 1e-3)
                               : sum * (sum.square().mean(-1, true) + 1e-3).rsqrt() * in[3],
                      in);
      });
}

TEST_CASE("a norm's backward adds up only the gradients that are wanted", "[ops][device]") {
  const int wanted = GENERATE(range(0, 8));  // a bit each for the bias, the weight and the shift
  const auto gpu = EmulatedGpu::on_cpu_if(GENERATE(false, true));
  const ops::Microbatch microbatch{.layout = {dist::Mesh(alone()), {.tokens = 2}}};
  const int64_t width = GENERATE(4096, 4104);  // a GPU holds the first in registers
  const auto gradients = [&](at::ScalarType type) {
    Tensors vectors;
    Tensors leaves{leaf(noise("stream", {1, 2, width}, type))};
    for (int i = 0; i < 3; ++i) {
      vectors.push_back(noise(concat("vector ", i), {width}, type));
      if ((wanted >> i & 1) != 0) {
        leaves.push_back(vectors[i].requires_grad_());
      }
    }
    const auto normed =
        ops::add_and_norm(leaves[0], {{noise("branch", {1, 2, width}, type), vectors[0]}},
                          {vectors[1], vectors[2]}, microbatch)
            .normed;
    return torch::autograd::grad({normed}, leaves, {output_gradient(normed.sizes(), type)});
  };
  CAPTURE(wanted);
  check_close(gradients(at::kFloat), gradients(at::kDouble), 3e-6);
  if (gpu) {  // only all three are too many for shared memory
    const int64_t sums = std::popcount(static_cast<unsigned>(wanted));
    CHECK(gpu->launches().back().shared_bytes == (width > 4096 && sums < 3 ? sums * width * 4 : 0));
  }
}

TEST_CASE("layers that share a matmul have their gradients joined and summed in one pass",
          "[ops][device]") {
  const auto sizes = GENERATE(values<std::vector<int64_t>>({{5, 43}, {1048, 16, 264}}));
  const int64_t width = c10::sum_integers(sizes);
  CAPTURE(sizes);
  // Each part's gradient reaches the layer as a tensor of its own.
  const auto mixed = [](const Tensors& parts) {
    return at::cat({parts.back() * 2, parts[0] * 0.5, parts[1] * 4}, -1);
  };
  check_in_every_type(
      {{2, 9, 8}, {width, 8}, {width}},
      [&](const Tensors& in) { return mixed(ops::linear_apart(in[0], in[1], in[2], {}, sizes)); },
      [&](const Tensors& in) {
        return mixed(at::linear(in[0], in[1], in[2]).split_with_sizes(sizes, -1));
      });
}

TEST_CASE("bias and activation in one pass", "[ops][device]") {
  using enum ops::Activation;
  const auto kind = GENERATE(gelu, gelu_tanh, relu, squared_relu, swiglu);
  const int64_t width = GENERATE(2, 32, 86, 602, 12'002);
  const int64_t rows = width > 100 ? 3 : 301;
  CAPTURE(kind, width);
  // It may overwrite what it is given, in both directions.
  check_in_every_type(
      {{rows, width}, {width}},
      [&](const Tensors& in) { return ops::activate(kind, {in[0] * 2, in[1]}) * 2; },
      [&](const Tensors& in) {
        const auto x = in[0] * 2 + in[1];
        if (kind == swiglu) {
          return at::silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1] * 2;
        }
        if (kind == squared_relu) {
          return x.relu().square() * 2;
        }
        return (kind == relu ? x.relu() : at::gelu(x, kind == gelu ? "none" : "tanh")) * 2;
      });
}

TEST_CASE("the kernels keep large values finite, and let a NaN through", "[ops][device]") {
  const auto gpu = EmulatedGpu::on_cpu_if(GENERATE(false, true));
  const auto extremes = at::tensor({-1e4F, -100.0F, -0.0F, 100.0F, 1e4F}).to(device());
  for (const auto kind :
       {ops::Activation::gelu, ops::Activation::gelu_tanh, ops::Activation::relu}) {
    const auto results = with_gradients(
        {extremes}, [&](const Tensors& in) { return ops::activate(kind, {in[0] * 1}) * 1; });
    CHECK(at::allclose(results[0], extremes.relu()));
    CHECK(results[1].isfinite().all().item<bool>());
    CHECK(ops::activate(kind, {at::full({9}, NAN, extremes.options())}).isnan().all().item<bool>());
  }
  const auto bad = GENERATE(NAN, INFINITY);
  const auto x = noise("x", {1, 1, 40, 24}, at::kFloat);
  x[0][0][17][3] = bad;
  CHECK_FALSE(ops::cross_entropy_sum(x, at::zeros({1, 1, 40}, x.options().dtype(at::kLong)))
                  .isfinite()
                  .item<bool>());
  CHECK_FALSE(attention::kernel_forward({}, {x.nan_to_num(0, 0), x, x.nan_to_num(0, 0)})
                  .output.isfinite()
                  .all()
                  .item<bool>());
}

TEST_CASE("the rotary kernel, on one of several outputs", "[ops][device]") {
  const auto [head_dim, channels] =
      GENERATE(table<int64_t, int64_t>({{2, 2}, {43, 18}, {64, 64}, {80, 40}}));
  const bool per_sample = GENERATE(false, true);
  const auto all = at::arange(14, at::kLong).mul(1000).view({2, 7}).to(device());
  const auto positions = per_sample ? all : all[1];
  const int64_t width = 3 * head_dim;
  const int64_t pairs = channels / 2;
  check_in_every_type(
      {{2, 7, width + 5}},
      [&](const Tensors& in) {
        const auto x = in[0].slice(2, 5).unflatten(2, {3, -1});
        return ops::Rotary(positions, 2 * pairs, 500, x.scalar_type())(x);
      },
      [&](const Tensors& in) {
        const auto x = in[0].slice(2, 5).unflatten(2, {3, -1});
        const auto angles = ops::position_angles(positions, 2 * pairs, 500).unsqueeze(-2);
        const auto turned = at::complex(x.narrow(3, 0, pairs), x.narrow(3, pairs, pairs)) *
                            at::complex(angles.cos(), angles.sin());
        return at::cat({at::real(turned), at::imag(turned), x.slice(3, 2 * pairs)}, 3);
      });
}

TEST_CASE("the cross-entropy kernel, with padding and smoothing", "[ops][device]") {
  const int64_t classes = GENERATE(2, 16, 43, 5003);
  auto targets = at::arange(9, at::kLong).mul(617).remainder(classes).to(device());
  targets[4] = ops::kIgnoreTarget;
  check_in_every_type(
      {{9, classes + 21}},
      [&](const Tensors& in) {
        return ops::cross_entropy_sum(
            in[0], targets, {.classes = ops::VocabularyShard{classes}, .label_smoothing = 0.1});
      },
      [&](const Tensors& in) {
        return at::cross_entropy_loss(in[0].narrow(1, 0, classes), targets, {}, at::Reduction::Sum,
                                      -100, 0.1);
      });
}

TEST_CASE("flash attention against the tiled reference, with any number of threads",
          "[ops][device]") {
  const auto [queries, keys, head_dim] = GENERATE(table<int64_t, int64_t, int64_t>({{1, 1, 1},
                                                                                    {7, 300, 43},
                                                                                    {97, 5, 16},
                                                                                    {64, 64, 32},
                                                                                    {197, 197, 64},
                                                                                    {601, 601, 20},
                                                                                    {33, 33, 8}}));
  const attention::Kernel kernel{.scale = head_dim == 8 ? -0.4 : 0.4,
                                 .causal = GENERATE(false, true) && queries == keys,
                                 .dropout = GENERATE(0.0, 0.25),
                                 .deterministic = true,
                                 .random = Random(3, "site"),
                                 .tokens = 100'003,
                                 .first_sample = 7,
                                 .first_head = 5,
                                 .first_query = 1001,
                                 .first_key = 13};
  CAPTURE(queries, keys, head_dim, kernel.causal, kernel.dropout);
  const auto run = [&, rows = queries, columns = keys, width = head_dim](at::ScalarType type,
                                                                         bool is_ours) {
    const auto make = [&](const char* name, int64_t tokens) {
      return noise(name, {2, tokens, 3, width}, at::kBFloat16).to(type).transpose(1, 2);
    };
    const attention::Qkv in{make("q", rows), make("k", columns), make("v", columns)};
    const auto result =
        (is_ours ? attention::kernel_forward : attention::tiled_forward)(kernel, in);
    const auto grads = (is_ours ? attention::kernel_backward : attention::tiled_backward)(
        kernel, in, result, make("grad", rows));
    // With one key, the scores' true gradient is 0.
    return columns == 1 ? Tensors{result.output, grads.v}
                        : Tensors{result.output, result.logsumexp, grads.q, grads.k, grads.v};
  };
  const Tensors expected = run(at::kDouble, false);
  const int before = at::get_num_threads();
  for (const int threads : {1, 4}) {
    at::set_num_threads(threads);
    check_close(run(at::kFloat, true), expected, 1e-5);
    check_close(run(at::kBFloat16, true), expected, 2e-2);
  }
  at::set_num_threads(before);
}

TEST_CASE("products of every layout, which add or start afresh", "[ops][device]") {
  const auto [rows, depth, columns] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{1, 1, 16}, {7, 5, 48}, {103, 391, 80}, {50, 195, 784}, {49, 2001, 32}, {9, 8, 43}}));
  const int before = at::get_num_threads();
  at::set_num_threads(GENERATE(1, 6));
  const auto matrix = [](const char* name, int64_t height, int64_t width, bool by_column) {
    return by_column ? noise(name, {width, height}, at::kBFloat16).t()
                     : noise(name, {height, width}, at::kBFloat16);
  };
  const auto left = matrix("left", rows, depth, GENERATE(false, true));
  const auto right = matrix("right", depth, columns, GENERATE(false, true));
  const auto bias = noise("bias", {columns}, at::kFloat);
  const auto expected = left.to(at::kDouble).mm(right.to(at::kDouble)) + bias;
  CHECK(error(ops::matmul(widen(left), widen(right), bias), expected) < 1e-6);
  CHECK(error(ops::matmul(widen(left), widen(right)) + bias, expected) < 1e-6);
  for (const auto type : {at::kFloat, at::kBFloat16}) {
    const auto sum = bias.repeat({rows, 1});
    ops::accumulate_matmul(sum, left.to(type), right.to(type));
    // The sum is never rounded to bf16. The product is, once, where a CPU leaves it to LibTorch.
    const auto by_libtorch =
        device().is_cpu() ? widen(left.to(type).mm(right.to(type))) + bias : expected;
    CHECK(std::min(error(sum, expected), error(sum, by_libtorch)) < 1e-6);
  }
  at::set_num_threads(before);
}

TEST_CASE("bf16 products of views read only their own numbers", "[ops]") {
  const auto [rows, depth, columns] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{1, 2, 16}, {71, 6, 48}, {103, 391, 80}, {66, 1540, 656}, {49, 2001, 32}, {2111, 776, 16}}));
  const int64_t margin = GENERATE(1, 2);  // an odd one parts the pairs that a kernel reads
  const int before = at::get_num_threads();
  at::set_num_threads(GENERATE(1, 3));
  // Sums of small integers are exact in fp32, in any order.
  const auto integers = [](const char* name, at::IntArrayRef shape) {
    return noise(name, shape, at::kBFloat16).cpu().mul(4).round();
  };
  const auto among_nans = [&](const at::Tensor& x, bool by_column) {
    const auto padded = at::constant_pad_nd(by_column ? x.t().contiguous() : x,
                                            {margin, margin, margin, margin}, NAN);
    return (by_column ? padded.t() : padded).slice(0, margin, -margin).slice(1, margin, -margin);
  };
  const auto left = among_nans(integers("left", {rows, depth}), GENERATE(false, true));
  const auto right = among_nans(integers("right", {depth, columns}), GENERATE(false, true));
  CAPTURE(rows, depth, columns, left.strides(), right.strides());
  const auto bias = integers("bias", {columns});
  const auto product = left.to(at::kDouble).mm(right.to(at::kDouble));
  CHECK(at::equal(ops::matmul(left, right), product.to(at::kBFloat16)));
  // LibTorch may round the product before it adds to it.
  const auto rounded_twice = widen(product.to(at::kBFloat16)) + bias;
  const auto is_right = [&](const at::Tensor& found) {
    return at::equal(found, (product + bias).to(found.dtype())) ||
           at::equal(found, rounded_twice.to(found.dtype()));
  };
  CHECK(is_right(ops::matmul(left, right, bias)));
  for (const auto type : {at::kFloat, at::kBFloat16}) {
    const auto sum = bias.repeat({rows, 1}).to(type);
    ops::accumulate_matmul(sum, left, right);
    CHECK(is_right(sum));
  }
  at::set_num_threads(before);
}

TEST_CASE("a product over a whole vocabulary keeps its small terms", "[ops][device]") {
  // As in the gradient of the logits, one term is about as large as all the others together.
  constexpr int64_t kWords = 50304;
  const auto left = noise("left", {6, kWords}, at::kFloat).abs() / kWords;
  left.select(1, 0).fill_(-1);
  const auto right = noise("right", {kWords, 64}, at::kFloat);
  CHECK(error(ops::matmul(left, right), left.to(at::kDouble).mm(right.to(at::kDouble))) < 2e-6);
}

TEST_CASE("batches of products, plain and symmetric, with any number of threads", "[ops][device]") {
  const auto [count, side, depth] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{1, 16, 1}, {3, 112, 37}, {4, 48, 401}, {1, 432, 20}, {2, 21, 9}, {0, 16, 4}, {2, 16, 0}}));
  const int before = at::get_num_threads();
  at::set_num_threads(GENERATE(1, 6));
  const auto x = GENERATE(false, true) ? noise("x", {count, depth, side}, at::kFloat).mT()
                                       : noise("x", {count, side, depth}, at::kFloat);
  CAPTURE(count, side, depth, x.strides());
  const auto start = noise("start", {count, side, side}, at::kFloat);
  const auto gram = x.to(at::kDouble).bmm(x.mT().to(at::kDouble));
  const auto is_near = [](const at::Tensor& found, const at::Tensor& expected) {
    return at::allclose(found.to(at::kDouble), expected, 1e-5, 1e-3);
  };
  CHECK(is_near(ops::batched_matmul(x, x.mT(), {.is_symmetric = true}), gram));
  CHECK(is_near(ops::batched_matmul(x, x.mT(), {2, start + start.mT(), -3, true}),
                2 * gram - 3 * (start + start.mT())));
  CHECK(is_near(ops::batched_matmul(x, x.mT(), {.start = start.mT()}), gram + start.mT()));
  CHECK(is_near(ops::batched_matmul(x.slice(1, 3), x.mT(), {.alpha = 2}), 2 * gram.slice(1, 3)));
  at::set_num_threads(before);
}

TEST_CASE("merging two blocks of keys gives the attention over both", "[ops][device]") {
  const auto type = GENERATE(at::kDouble, at::kFloat, at::kBFloat16);
  const auto gpu = EmulatedGpu::on_cpu_if(GENERATE(false, true));
  const auto x = noise("x", {3, 2, 3, 9, 43}, at::kBFloat16).to(type);
  const auto over = [&](int64_t begin, int64_t end) {
    return attention::tiled_forward({.scale = 0.3},
                                    {x[0], x[1].slice(2, begin, end), x[2].slice(2, begin, end)});
  };
  const auto whole = over(0, 9);
  const attention::KernelResult total{at::zeros_like(whole.output),
                                      at::full_like(whole.logsumexp, -INFINITY)};
  for (const auto& part : {over(0, 2), over(2, 9)}) {
    attention::merge(total, {part.output.to(type), part.logsumexp});
  }
  CHECK(error(total.output, whole.output) < (type == at::kBFloat16 ? 5e-3 : 2e-6));
  CHECK(error(total.logsumexp, whole.logsumexp) < 1e-6);
}

TEST_CASE("one pass unscales, clips, updates and rounds", "[ops][device]") {
  const auto type = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const auto gpu = EmulatedGpu::on_cpu_if(GENERATE(false, true));
  const dist::Mesh mesh(alone());
  const auto train = [&](at::ScalarType own) {
    optim::NamedParameters parameters;
    parameters.insert("matrix",
                      leaf(noise("matrix", {43, 211}, at::kBFloat16).to(at::kHalf).to(own)));
    parameters.insert("vector", leaf(at::ones({5}, parameters[0].value().options())));
    optim::AdamW optimizer(parameters, mesh,
                           {.lr = 0.1,
                            .weight_decay = 0.3,
                            .clip = 2,
                            .loss_scale = optim::LossScaleOptions{.initial = 8}});
    for (int step = 0; step < 3; ++step) {
      optimizer.zero_grad();
      for (const auto& item : parameters) {
        item->backward(
            noise(concat("grad ", step), item->sizes(), at::kBFloat16).to(at::kHalf).to(own) * 8);
      }
      optimizer.step();
    }
    Tensors state;
    for (const auto& part : optimizer.parts()) {
      CHECK(at::equal(parameters[part.record.name].flatten(), part.weights.to(own)));
      state.insert(state.end(), {part.weights, part.gradient, part.state[0], part.state[1]});
    }
    return state;
  };
  check_close(train(type), train(at::kDouble), 2e-6);
}

}  // namespace vitpar::test
