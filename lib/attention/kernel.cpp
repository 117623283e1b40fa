// Chooses the attention kernel for a call, and adapts LibTorch's kernels to one interface.

#include "vitpar/attention/kernel.h"

#include <ATen/ATen.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/CPUBlas.h>

#include <tuple>

#include "blocked.h"
#include "gpu_masks.h"
#include "tensors.h"

namespace vitpar::attention {
namespace {

using Path = KernelState::Path;

// The memory-efficient kernel pads its log-sum-exp to a multiple of this many queries.
constexpr int64_t kEfficientQueryMultiple = 32;
// The memory-efficient kernel advances the generator's offset once per attention score. Beyond this
// many scores, its forward and its backward overflow differently and so draw different masks.
constexpr int64_t kMostEfficientScores = INT32_MAX;

// The generator takes only offsets that are multiples of 4, so with dropout the memory-efficient
// kernel gets a multiple of 4 queries.
int64_t efficient_queries(const Kernel& kernel, const Qkv& in) {
  return round_up(in.q.size(2), kernel.dropout > 0 ? 4 : 1);
}

int64_t efficient_scores_per_head(const Kernel& kernel, const Qkv& in) {
  return efficient_queries(kernel, in) * in.k.size(2);
}

at::Tensor with_queries(const at::Tensor& x, int64_t queries) {
  return x.size(2) == queries ? x : at::constant_pad_nd(x, {0, 0, 0, queries - x.size(2)});
}

Path choose_path(const Kernel& kernel, const Qkv& in) {
  if (in.q.is_cpu()) {
    // Unlike our kernel, LibTorch's can use AMX's matrix units, but it has no dropout and no band.
    const bool is_plain = kernel.dropout == 0 && !kernel.band;
    const bool has_amx =
        in.q.element_size() == 2 && at::native::cpublas::could_pack(in.q.scalar_type());
    if (ops::kernels::has_kernel(ops::Kernel::attention, in.q, {in.k, in.v}) &&
        !(is_plain && has_amx)) {
      return Path::blocked;
    }
    return is_plain ? Path::cpu_flash : Path::tiled;
  }
  // Unlike scaled_dot_product_attention, the kernels behind it do not pad head_dim.
  const int64_t head_dim = in.q.size(3);
  if (!in.q.is_cuda() || (kernel.dropout > 0 && kernel.deterministic) || head_dim % 8 != 0) {
    return Path::tiled;
  }
  const auto choice_for = [&](const at::Tensor& q) {
    return static_cast<at::SDPBackend>(at::_fused_sdp_choice(
        q, in.k, in.v, {}, kernel.dropout, kernel.causal, kernel.scale, q.size(1) != in.k.size(1)));
  };
  at::SDPBackend choice = choice_for(in.q);
  if (choice == at::SDPBackend::math && in.q.size(1) != in.k.size(1)) {
    // The memory-efficient kernel, the only one for fp32, gets its keys repeated.
    choice = choice_for(in.q.narrow(1, 0, in.k.size(1)));
  }
  const int64_t scores =
      std::max(kernel.heads, in.q.size(1)) * efficient_scores_per_head(kernel, in);
  // Of LibTorch's GPU kernels, only flash attention takes a band.
  const Path efficient = kernel.band || (kernel.dropout > 0 && scores > kMostEfficientScores)
                             ? Path::tiled
                             : Path::cuda_efficient;
  switch (choice) {
    case at::SDPBackend::cudnn_attention:
      // LibTorch prefers cuDNN where it is faster, but cuDNN compiles a plan for every new shape,
      // and its masks cannot be placed by head. Its GPUs all run flash attention too.
      if (kernel.recurs && kernel.dropout == 0 && !kernel.band) {
        return Path::cuda_cudnn;
      }
      [[fallthrough]];
    case at::SDPBackend::flash_attention:
      // Beyond this size, some GPUs have no backward for flash attention.
      return head_dim <= 192 ? Path::cuda_flash : efficient;
    case at::SDPBackend::efficient_attention:
      return efficient;
    default:
      return Path::tiled;
  }
}

bool is_varlen(Path path, const Kernel& kernel, const Qkv& in) {
  // Off the diagonal, each window needs the band at an offset of its own.
  const bool has_several_bands = kernel.band && !kernel.causal && !kernel.windows.empty();
  return path == Path::cuda_flash && !has_several_bands &&
         (!kernel.windows.empty() ||
          (skips_heads(kernel, in.q) && kernel.heads % in.q.size(1) == 0));
}

// Returns the windows that each get a call, or none if one call does all. A fused GPU kernel with
// dropout gets a call for each sample if one call would skip heads or have too many scores.
std::vector<Window> windows_of(Path path, const Kernel& kernel, const Qkv& in) {
  const int64_t batch = in.q.size(0);
  const bool has_too_many_scores =
      path == Path::cuda_efficient && kernel.dropout > 0 &&
      batch * in.q.size(1) * efficient_scores_per_head(kernel, in) > kMostEfficientScores;
  const bool is_fused = path == Path::cuda_flash || path == Path::cuda_efficient;
  if (!is_fused || !(skips_heads(kernel, in.q) || has_too_many_scores)) {
    return kernel.windows;
  }
  const std::vector<Window> all{{{0, batch}, {0, in.q.size(2)}, {0, in.k.size(2)}}};
  std::vector<Window> windows;
  for (const Window& window : kernel.windows.empty() ? all : kernel.windows) {
    for (int64_t sample = window.samples.begin; sample < window.samples.end; ++sample) {
      windows.push_back({{sample, sample + 1}, window.queries, window.keys});
    }
  }
  return windows;
}

Qkv as_qkv(const auto& grads) {
  return {std::get<0>(grads), std::get<1>(grads), std::get<2>(grads)};
}

// `forward_by` and `backward_by` ignore the kernel's windows.
KernelResult forward_by(Path path, const Kernel& kernel, const Qkv& in) {
  switch (path) {
    case Path::blocked:
      return blocked_forward(kernel, in);
    case Path::cuda_cudnn: {
      const auto out = at::_scaled_dot_product_cudnn_attention(in.q, in.k, in.v, {}, true, 0,
                                                               kernel.causal, false, kernel.scale);
      return {std::get<0>(out),
              std::get<1>(out).view(in.q.sizes().slice(0, 3)),
              {path, {{std::get<6>(out), std::get<7>(out)}}}};
    }
    case Path::cpu_flash: {
      auto [output, logsumexp] = at::_scaled_dot_product_flash_attention_for_cpu(
          in.q, in.k, in.v, 0, kernel.causal, {}, kernel.scale);
      return {output, logsumexp, {path}};
    }
    case Path::cuda_flash: {
      const MaskSource masks = masks_by_head(kernel, kFlashOffsetsPerHead);
      const auto [output, logsumexp, seed, offset, mask] =
          with_masks(kernel, in.q.device(), masks, [&] {
            return at::_flash_attention_forward(
                in.q.transpose(1, 2), in.k.transpose(1, 2), in.v.transpose(1, 2), {}, {},
                in.q.size(2), in.k.size(2), kernel.dropout, kernel.causal,
                /*return_debug_mask=*/false, kernel.scale, flash_window(kernel, in));
          });
      return {output.transpose(1, 2), logsumexp, {path, {{seed, offset}}}};
    }
    case Path::cuda_efficient: {
      const Qkv repeated = with_repeated_keys(in);
      const auto q = with_queries(in.q, efficient_queries(kernel, in));
      const MaskSource masks = masks_by_head(kernel, efficient_scores_per_head(kernel, in));
      auto [output, logsumexp, seed, offset] = with_masks(kernel, in.q.device(), masks, [&] {
        return at::_scaled_dot_product_efficient_attention(
            q, repeated.k, repeated.v, {}, true, kernel.dropout, kernel.causal, kernel.scale);
      });
      const Span queries{0, in.q.size(2)};
      return {narrow(output, 2, queries), narrow(logsumexp, 2, queries), {path, {{seed, offset}}}};
    }
    default:
      return tiled_forward(kernel, in);
  }
}

Qkv backward_by(Path path, const Kernel& kernel, const Qkv& in, const KernelResult& result,
                const at::Tensor& grad) {
  const auto [seed, offset] =
      result.state.draws.empty() ? KernelState::Draw{} : result.state.draws[0];
  const int64_t queries = in.q.size(2);
  // The GPU kernels assume that these are [batch, tokens, heads, head_dim] in memory.
  const auto by_token = [](const at::Tensor& tensor) {
    return tensor.transpose(1, 2).contiguous().transpose(1, 2);
  };
  switch (path) {
    case Path::blocked:
      return blocked_backward(kernel, in, result, grad);
    case Path::cuda_cudnn:
      return as_qkv(at::_scaled_dot_product_cudnn_attention_backward(
          by_token(grad), in.q, in.k, in.v, by_token(result.output),
          result.logsumexp.contiguous().unsqueeze(-1), seed, offset, {}, {}, {}, queries,
          in.k.size(2), kernel.dropout, kernel.causal, kernel.scale));
    case Path::cpu_flash:
      return as_qkv(at::_scaled_dot_product_flash_attention_for_cpu_backward(
          grad, in.q, in.k, in.v, result.output, result.logsumexp, 0, kernel.causal, {},
          kernel.scale));
    case Path::cuda_flash: {
      const auto [q, k, v] = at::_flash_attention_backward(
          grad.transpose(1, 2).contiguous(), in.q.transpose(1, 2), in.k.transpose(1, 2),
          in.v.transpose(1, 2), result.output.transpose(1, 2).contiguous(),
          result.logsumexp.contiguous(), {}, {}, queries, in.k.size(2), kernel.dropout,
          kernel.causal, seed, offset, kernel.scale, flash_window(kernel, in));
      return {q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)};
    }
    case Path::cuda_efficient: {
      const auto padded = at::constant_pad_nd(
          result.logsumexp, {0, round_up(queries, kEfficientQueryMultiple) - queries}, INFINITY);
      const Qkv repeated = with_repeated_keys(in);
      const auto lengthened = [&](const at::Tensor& x) {
        return with_queries(x, efficient_queries(kernel, in));
      };
      const Qkv grads = as_qkv(at::_scaled_dot_product_efficient_attention_backward(
          by_token(lengthened(grad)), lengthened(in.q), repeated.k, repeated.v, {},
          by_token(lengthened(result.output)), padded.contiguous(), seed, offset, kernel.dropout,
          {true, true, true, false}, kernel.causal, kernel.scale));
      return with_summed_keys({narrow(grads.q, 2, {0, queries}), grads.k, grads.v}, in.k.size(1));
    }
    default:
      return tiled_backward(kernel, in, result, grad);
  }
}

KernelResult forward_by_window(Path path, const Kernel& kernel, const Qkv& in) {
  const std::vector<Window> windows = windows_of(path, kernel, in);
  if (windows.empty()) {
    return forward_by(path, kernel, in);
  }
  const auto wide = in.q.options().dtype(accumulation_type(in.q.scalar_type()));
  KernelResult total{empty_by_token(in.q, in.q.size(1)).zero_(),
                     at::full(in.q.sizes().slice(0, 3), kLogsumexpOfNothing, wide),
                     {path}};
  for (const Window& window : windows) {
    const KernelResult part = forward_by(path, kernel.within(window), window.of(in));
    window.of_queries(total.output).copy_(part.output);
    window.of_queries(total.logsumexp).copy_(part.logsumexp);
    total.state.draws.push_back(part.state.draws.empty() ? KernelState::Draw{}
                                                         : part.state.draws[0]);
  }
  return total;
}

Qkv backward_by_window(Path path, const Kernel& kernel, const Qkv& in, const KernelResult& result,
                       const at::Tensor& grad) {
  const std::vector<Window> windows = windows_of(path, kernel, in);
  if (windows.empty()) {
    return backward_by(path, kernel, in, result, grad);
  }
  Qkv grads = empty_gradients(in);
  for (const auto& part : {grads.q, grads.k, grads.v}) {
    part.zero_();
  }
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    const Qkv part = backward_by(path, kernel.within(window), window.of(in),
                                 {window.of_queries(result.output),
                                  window.of_queries(result.logsumexp),
                                  {path, {result.state.draws[i]}}},
                                 window.of_queries(grad));
    const Qkv into = window.of(grads);
    into.q.copy_(part.q);
    into.k.copy_(part.k);
    into.v.copy_(part.v);
  }
  return grads;
}

}  // namespace

KernelResult kernel_forward(const Kernel& kernel, const Qkv& inputs) {
  const Path path = choose_path(kernel, inputs);
  return is_varlen(path, kernel, inputs) ? varlen_forward(kernel, inputs)
                                         : forward_by_window(path, kernel, inputs);
}

Qkv kernel_backward(const Kernel& kernel, const Qkv& inputs, const KernelResult& result,
                    const at::Tensor& grad) {
  const Path path = result.state.path;
  return is_varlen(path, kernel, inputs) ? varlen_backward(kernel, inputs, result, grad)
                                         : backward_by_window(path, kernel, inputs, result, grad);
}

}  // namespace vitpar::attention
