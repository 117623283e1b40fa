// Runs LibTorch's variable-length flash attention, for packed documents or for some of the heads.

#include <ATen/ATen.h>

#include <algorithm>
#include <numeric>

#include "gpu_masks.h"
#include "tensors.h"
#include "vitpar/attention/kernel.h"

namespace vitpar::attention {
namespace {

// The queries or the keys of all windows, as sequences that lie end to end.
class Sequences {
 public:
  // `like` is [batch, heads, tokens, ...], and `side` is a window's queries or its keys.
  //
  // Without windows each sample is a sequence. Empty sequences after it stand for the other ranks'
  // heads, so that the kernel numbers this rank's heads as `masks_by_head` does.
  Sequences(const Kernel& kernel, const Qkv& in, Span Window::* side, const at::Tensor& like)
      : batch_(like.size(0)), tokens_(like.size(2)) {
    std::vector<Span> spans;  // among the tokens of all samples
    std::vector<int32_t> bounds{0};
    for (int64_t sample = 0; kernel.windows.empty() && sample < batch_; ++sample) {
      bounds.insert(bounds.end(), kernel.heads / in.q.size(1),
                    static_cast<int32_t>((sample + 1) * tokens_));
      longest_ = std::max(longest_, tokens_);
    }
    for (const Window& window : kernel.windows) {
      for (int64_t sample = window.samples.begin; sample < window.samples.end; ++sample) {
        const Span span = spans.emplace_back((window.*side).shifted(sample * tokens_));
        bounds.push_back(bounds.back() + static_cast<int32_t>(span.size()));
        longest_ = std::max(longest_, span.size());
      }
    }
    bounds_ = upload(at::tensor(bounds), like.device());
    if (bounds.back() < batch_ * tokens_) {
      std::vector<int64_t> rows(bounds.back());
      for (size_t i = 0; i < spans.size(); ++i) {
        std::iota(rows.begin() + bounds[i], rows.begin() + bounds[i + 1], spans[i].begin);
      }
      rows_ = upload(at::tensor(rows), like.device());
    }
  }

  // int32 [sequences + 1]: where each begins, and where the last ends.
  const at::Tensor& bounds() const { return bounds_; }
  int64_t longest() const { return longest_; }

  // Packs [batch, heads, tokens, ...] into [the windows' tokens, heads, ...].
  at::Tensor pack(const at::Tensor& x) const {
    const auto all = x.transpose(1, 2).flatten(0, 1);
    return rows_.defined() ? all.index_select(0, rows_) : all;
  }

  // Reverses `pack`, and fills the tokens that are in no window with `outside`.
  at::Tensor unpack(const at::Tensor& packed, float outside = 0) const {
    at::Tensor all = packed;
    if (rows_.defined()) {
      auto shape = packed.sizes().vec();
      shape[0] = batch_ * tokens_;
      all = at::full(shape, outside, packed.options()).index_copy_(0, rows_, packed);
    }
    return all.unflatten(0, {batch_, tokens_}).transpose(1, 2);
  }

 private:
  int64_t batch_, tokens_;
  // Told that no sequence has more than one query, the kernel would take a path for decoding, whose
  // log-sum-exp has another layout.
  int64_t longest_ = 2;
  at::Tensor bounds_;
  at::Tensor rows_;  // int64 indices of the windows' tokens; undefined if every token is in one
};

}  // namespace

KernelResult varlen_forward(const Kernel& kernel, const Qkv& inputs) {
  const Sequences queries(kernel, inputs, &Window::queries, inputs.q);
  const Sequences keys(kernel, inputs, &Window::keys, inputs.k);
  const MaskSource masks =
      kernel.windows.empty() ? masks_by_head(kernel, kFlashOffsetsPerHead) : masks_by_call(kernel);
  const auto [output, logsumexp, seed, offset, mask] =
      with_masks(kernel, inputs.q.device(), masks, [&] {
        return at::_flash_attention_forward(
            queries.pack(inputs.q), keys.pack(inputs.k), keys.pack(inputs.v), queries.bounds(),
            keys.bounds(), queries.longest(), keys.longest(), kernel.dropout, kernel.causal,
            /*return_debug_mask=*/false, kernel.scale, flash_window(kernel, inputs));
      });
  // The kernel's log-sum-exp is [heads, tokens].
  return {queries.unpack(output),
          queries.unpack(logsumexp.t(), kLogsumexpOfNothing),
          {KernelState::Path::cuda_flash, {{seed, offset}}}};
}

Qkv varlen_backward(const Kernel& kernel, const Qkv& inputs, const KernelResult& result,
                    const at::Tensor& grad) {
  const Sequences queries(kernel, inputs, &Window::queries, inputs.q);
  const Sequences keys(kernel, inputs, &Window::keys, inputs.k);
  const auto& [seed, offset] = result.state.draws[0];
  const auto [q, k, v] = at::_flash_attention_backward(
      queries.pack(grad).contiguous(), queries.pack(inputs.q), keys.pack(inputs.k),
      keys.pack(inputs.v), queries.pack(result.output).contiguous(),
      queries.pack(result.logsumexp).t().contiguous(), queries.bounds(), keys.bounds(),
      queries.longest(), keys.longest(), kernel.dropout, kernel.causal, seed, offset, kernel.scale,
      flash_window(kernel, inputs));
  return {queries.unpack(q), keys.unpack(k), keys.unpack(v)};
}

}  // namespace vitpar::attention
