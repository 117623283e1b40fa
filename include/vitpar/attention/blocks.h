#pragma once

// Divides one step of ring attention into kernel calls that skip what is masked.

#include <algorithm>
#include <utility>
#include <vector>

#include "vitpar/attention/kernel.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::attention {

// The queries and keys that one kernel call covers. The queries are indexed among the tokens of
// their ring rank, and the keys among the tokens of theirs.
struct Block : Window {
  Kernel kernel;
};

// Returns those of the queries and keys that see each other under the masks of `whole`, the kernel
// call for the whole sequence. The two spans are equal or disjoint. If nothing is seen, one of the
// results is empty.
inline std::pair<Span, Span> in_sight(Span queries, Span keys, const Kernel& whole) {
  if (whole.causal && keys.begin > queries.begin) {
    return {};
  }
  if (!whole.band) {
    return {queries, keys};
  }
  return {intersect(queries, {0, keys.end - 1 + *whole.band}),
          intersect(keys, {queries.begin + 1 - *whole.band, queries.end})};
}

// Returns the block that covers these windows, which are given in positions of the sequence. The
// block counts its queries and keys from the starts of the two spans.
inline Block covering_block(std::vector<Window> windows, const Window& spans, const Kernel& whole) {
  for (Window& window : windows) {
    window.queries = window.queries.shifted(-spans.queries.begin);
    window.keys = window.keys.shifted(-spans.keys.begin);
  }
  const Window all{spans.samples, {0, spans.queries.size()}, {0, spans.keys.size()}};
  const Window covered = windows.size() == 1 ? windows[0] : all;
  Kernel kernel = whole.within(spans).within(covered);
  kernel.causal = whole.causal && spans.keys == spans.queries;
  if (windows.size() > 1) {
    kernel.windows = std::move(windows);
  }
  return {covered, std::move(kernel)};
}

// Returns the blocks in which one span's queries attend to another's keys. Only windows in which
// the band hides something keep it, since more kernels work without one. Such a window has no more
// queries than keys, as flash attention requires: any earlier queries see all its keys.
inline std::vector<Block> blocks_within(const Window& spans,
                                        const std::vector<ops::Microbatch::Segment>& segments,
                                        Kernel whole) {
  std::vector<Window> seen;
  for (const auto& segment : segments) {
    const auto [queries, keys] = in_sight(intersect(spans.queries, segment.tokens),
                                          intersect(spans.keys, segment.tokens), whole);
    if (!queries.empty() && !keys.empty()) {
      seen.push_back({segment.samples, queries, keys});
    }
  }
  const auto hides = [&](const Window& window) {
    return whole.band && window.queries.end - 1 - window.keys.begin >= *whole.band;
  };
  // The windows on the diagonal stay together, so that one rank's attention is one call.
  const bool all_keep_band = spans.keys == spans.queries && std::ranges::any_of(seen, hides);
  std::vector<Window> banded, plain;
  for (const Window& window : seen) {
    const auto& [samples, queries, keys] = window;
    const int64_t cut = all_keep_band || hides(window)
                            ? std::max(queries.begin, queries.end - keys.size())
                            : queries.end;
    if (cut > queries.begin) {
      plain.push_back({samples, {queries.begin, cut}, keys});
    }
    if (cut < queries.end) {
      banded.push_back({samples, {cut, queries.end}, keys});
    }
  }
  std::vector<Block> blocks;
  if (!banded.empty()) {
    blocks.push_back(covering_block(std::move(banded), spans, whole));
  }
  if (!plain.empty()) {
    whole.band.reset();
    blocks.push_back(covering_block(std::move(plain), spans, whole));
  }
  return blocks;
}

// Returns the blocks in which one ring rank's queries attend to another's keys: at most one for
// each pair of their spans, or two with a band. Causality, padding, documents and a band all leave
// contiguous ranges, so masked scores are skipped instead of computed.
inline std::vector<Block> blocks_between(const std::vector<Span>& query_spans,
                                         const std::vector<Span>& key_spans,
                                         const std::vector<ops::Microbatch::Segment>& segments,
                                         const Kernel& whole) {
  const Span samples{0, segments.empty() ? 0 : segments.back().samples.end};
  std::vector<Block> blocks;
  int64_t query_offset = 0;
  for (const Span query_span : query_spans) {
    int64_t key_offset = 0;
    for (const Span key_span : key_spans) {
      for (Block& block : blocks_within({samples, query_span, key_span}, segments, whole)) {
        block.queries = block.queries.shifted(query_offset);
        block.keys = block.keys.shifted(key_offset);
        blocks.push_back(std::move(block));
      }
      key_offset += key_span.size();
    }
    query_offset += query_span.size();
  }
  return blocks;
}

}  // namespace vitpar::attention
