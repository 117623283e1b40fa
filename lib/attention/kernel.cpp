#include "vitpar/attention/kernel.h"

#include <ATen/ATen.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/CPUBlas.h>
#include <c10/util/ScopeExit.h>

#include <mutex>
#include <tuple>

#include "blocked.h"

namespace vitpar::attention {
namespace {

using Path = KernelState::Path;

// The memory-efficient kernel pads its log-sum-exp to a multiple of this many queries.
constexpr int64_t kEfficientQueryMultiple = 32;

Path choose_path(const Kernel& kernel, const Qkv& in) {
  if (in.q.is_cpu()) {
    // Ours computes in fp32, and LibTorch's can use the matrix units of AMX, but refuses dropout.
    const bool has_amx =
        in.q.element_size() == 2 && at::native::cpublas::could_pack(in.q.scalar_type());
    if (ops::kernels::take(in.q, {in.k, in.v}) && (kernel.dropout > 0 || !has_amx)) {
      return Path::blocked;
    }
    return kernel.dropout > 0 ? Path::tiled : Path::cpu_flash;
  }
  // Unlike the public function, the kernels do not pad a head.
  const int64_t head_dim = in.q.size(3);
  if (!in.q.is_cuda() || (kernel.dropout > 0 && kernel.deterministic) || head_dim % 8 != 0) {
    return Path::tiled;
  }
  switch (static_cast<at::SDPBackend>(
      at::_fused_sdp_choice(in.q, in.k, in.v, {}, kernel.dropout, kernel.causal, kernel.scale))) {
    case at::SDPBackend::cudnn_attention:
      // LibTorch prefers it where it is the faster, but it compiles a plan for every new shape, and
      // may round a dropout probability to sixteenths. Its GPUs all run flash attention too.
      if (kernel.recurs && kernel.dropout * 16 == std::floor(kernel.dropout * 16)) {
        return Path::cuda_cudnn;
      }
      [[fallthrough]];
    case at::SDPBackend::flash_attention:
      // Beyond this size, some GPUs have no backward for flash attention.
      return head_dim <= 192 ? Path::cuda_flash : Path::cuda_efficient;
    case at::SDPBackend::efficient_attention:
      return Path::cuda_efficient;
    default:
      return Path::tiled;
  }
}

// The fused GPU kernels draw their masks from the device's default generator. Seeding it from the
// call's place makes a recomputation draw the same ones; the caller's state is put back.
template <typename Run>
auto with_own_seed(const Kernel& kernel, at::Device device, const Run& run) {
  if (kernel.dropout == 0) {
    return run();
  }
  static std::mutex borrowed;  // ranks may be threads that share a GPU
  const std::scoped_lock lock(borrowed);
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const auto state = generator.get_state();
  const auto restore = c10::make_scope_exit([&] { generator.set_state(state); });
  const int64_t row = kernel.first_head * kernel.tokens + kernel.first_query;
  generator.set_current_seed(
      kernel.random.bits(kernel.first_sample, row * kernel.tokens + kernel.first_key));
  return run();
}

Qkv as_qkv(const auto& grads) {
  return {std::get<0>(grads), std::get<1>(grads), std::get<2>(grads)};
}

}  // namespace

KernelResult kernel_forward(const Kernel& kernel, const Qkv& inputs) {
  const Qkv& in = inputs;
  const Path path = choose_path(kernel, in);
  switch (path) {
    case Path::blocked:
      return blocked_forward(kernel, in);
    case Path::cuda_cudnn: {
      const auto out = with_own_seed(kernel, in.q.device(), [&] {
        return at::_scaled_dot_product_cudnn_attention(in.q, in.k, in.v, {}, true, kernel.dropout,
                                                       kernel.causal, false, kernel.scale);
      });
      return {std::get<0>(out),
              std::get<1>(out).view(in.q.sizes().slice(0, 3)),
              {path, std::get<6>(out), std::get<7>(out)}};
    }
    case Path::cpu_flash: {
      auto [output, logsumexp] = at::_scaled_dot_product_flash_attention_for_cpu(
          in.q, in.k, in.v, 0, kernel.causal, {}, kernel.scale);
      return {output, logsumexp, {path}};
    }
    case Path::cuda_flash: {
      const auto out = with_own_seed(kernel, in.q.device(), [&] {
        return at::_scaled_dot_product_flash_attention(in.q, in.k, in.v, kernel.dropout,
                                                       kernel.causal, false, kernel.scale);
      });
      return {std::get<0>(out), std::get<1>(out), {path, std::get<6>(out), std::get<7>(out)}};
    }
    case Path::cuda_efficient: {
      auto [output, logsumexp, seed, offset] = with_own_seed(kernel, in.q.device(), [&] {
        return at::_scaled_dot_product_efficient_attention(
            in.q, in.k, in.v, {}, true, kernel.dropout, kernel.causal, kernel.scale);
      });
      return {output, logsumexp.narrow(2, 0, in.q.size(2)), {path, seed, offset}};
    }
    default:
      return tiled_forward(kernel, in);
  }
}

Qkv kernel_backward(const Kernel& kernel, const Qkv& inputs, const KernelResult& result,
                    const at::Tensor& grad) {
  const Qkv& in = inputs;
  const KernelState& state = result.state;
  const int64_t queries = in.q.size(2);
  // The GPU kernels assume that these are [batch, tokens, heads, head_dim] in memory.
  const auto by_token = [](const at::Tensor& tensor) {
    return tensor.transpose(1, 2).contiguous().transpose(1, 2);
  };
  switch (state.path) {
    case Path::blocked:
      return blocked_backward(kernel, in, result, grad);
    case Path::cuda_cudnn:
      return as_qkv(at::_scaled_dot_product_cudnn_attention_backward(
          by_token(grad), in.q, in.k, in.v, by_token(result.output),
          result.logsumexp.contiguous().unsqueeze(-1), state.seed, state.offset, {}, {}, {},
          queries, in.k.size(2), kernel.dropout, kernel.causal, kernel.scale));
    case Path::cpu_flash:
      return as_qkv(at::_scaled_dot_product_flash_attention_for_cpu_backward(
          grad, in.q, in.k, in.v, result.output, result.logsumexp, 0, kernel.causal, {},
          kernel.scale));
    case Path::cuda_flash:
      return as_qkv(at::_scaled_dot_product_flash_attention_backward(
          by_token(grad), in.q, in.k, in.v, by_token(result.output), result.logsumexp.contiguous(),
          {}, {}, queries, in.k.size(2), kernel.dropout, kernel.causal, state.seed, state.offset,
          kernel.scale));
    case Path::cuda_efficient: {
      const auto padded = at::constant_pad_nd(
          result.logsumexp, {0, round_up(queries, kEfficientQueryMultiple) - queries}, INFINITY);
      return as_qkv(at::_scaled_dot_product_efficient_attention_backward(
          by_token(grad), in.q, in.k, in.v, {}, by_token(result.output), padded.contiguous(),
          state.seed, state.offset, kernel.dropout, {true, true, true, false}, kernel.causal,
          kernel.scale));
    }
    default:
      return tiled_backward(kernel, in, result, grad);
  }
}

}  // namespace vitpar::attention
