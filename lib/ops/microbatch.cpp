// Turns a microbatch's lengths and documents into attention segments and position ids.

#include "vitpar/ops/microbatch.h"

#include <ATen/ATen.h>

namespace vitpar::ops {
namespace {

void check_on_host(const char* name, const at::Tensor& tensor, at::IntArrayRef shape) {
  require(tensor.is_cpu() && tensor.scalar_type() == at::kLong && tensor.sizes() == shape,
          "Microbatch::", name, " must be int64 of shape ", shape, " on the CPU; got ",
          tensor.dtype(), tensor.sizes(), " on ", tensor.device());
}

std::vector<int64_t> checked_lengths(const Microbatch& microbatch, int64_t batch) {
  const int64_t tokens = microbatch.layout.tokens();
  std::vector<int64_t> lengths(batch, tokens);
  if (microbatch.lengths.defined()) {
    check_on_host("lengths", microbatch.lengths, {batch});
    const auto given = microbatch.lengths.accessor<int64_t, 1>();
    for (int64_t sample = 0; sample < batch; ++sample) {
      lengths[sample] = given[sample];
      require(given[sample] >= 0 && given[sample] <= tokens, "Microbatch::lengths has ",
              given[sample], " for sample ", sample, "; the sequence has ", tokens, " tokens");
    }
  }
  return lengths;
}

// One sample's documents, within its first `length` tokens.
std::vector<Span> documents_of(const at::Tensor& documents, int64_t sample, int64_t length) {
  const auto ids = documents.accessor<int64_t, 2>();
  std::vector<Span> spans;
  for (int64_t token = 0; token < length; ++token) {
    if (token == 0 || ids[sample][token] != ids[sample][token - 1]) {
      spans.push_back({token, token});
    }
    ++spans.back().end;
  }
  return spans;
}

}  // namespace

std::vector<Microbatch::Segment> Microbatch::segments(int64_t batch) const {
  const bool packed = documents.defined() && isolate_documents;
  if (packed) {
    check_on_host("documents", documents, {batch, layout.tokens()});
  }
  const auto valid = checked_lengths(*this, batch);
  std::vector<Segment> found;
  for (int64_t sample = 0; sample < batch; ++sample) {
    for (const Span span : packed ? documents_of(documents, sample, valid[sample])
                                  : std::vector{Span{0, valid[sample]}}) {
      // Neighbours of one shape share a kernel call; with no masks, the whole batch does.
      if (!found.empty() && found.back().tokens == span && found.back().samples.end == sample) {
        ++found.back().samples.end;
      } else {
        found.push_back({{sample, sample + 1}, span});
      }
    }
  }
  return found;
}

at::Tensor Microbatch::position_ids(const dist::Shard& shard) const {
  if (positions.defined()) {
    check_on_host("positions", positions,
                  {positions.dim() > 0 ? positions.size(0) : 1, layout.tokens()});
    return upload(shard.of(positions), layout.mesh().device());
  }
  require(cache == nullptr,
          "a Microbatch with a cache needs its `positions`, as Cache::extend returns them");
  if (!reset_positions) {
    return shard.positions;
  }
  require(documents.defined() && documents.dim() == 2,
          "Microbatch::reset_positions needs `documents` of shape [batch, tokens]");
  check_on_host("documents", documents, {documents.size(0), layout.tokens()});
  const auto ids = at::empty_like(documents);
  auto out = ids.accessor<int64_t, 2>();
  for (int64_t sample = 0; sample < ids.size(0); ++sample) {
    for (const Span document : documents_of(documents, sample, layout.tokens())) {
      for (int64_t token = document.begin; token < document.end; ++token) {
        out[sample][token] = token - document.begin;
      }
    }
  }
  return upload(shard.of(ids), layout.mesh().device());
}

at::Tensor Microbatch::valid_lengths(int64_t batch) const {
  return upload(at::tensor(checked_lengths(*this, batch)), layout.mesh().device());
}

}  // namespace vitpar::ops
