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

// Returns the blocks in which one ring rank's queries attend to another's keys: at most one for
// each pair of their spans. Causality, padding, documents and a band all leave contiguous ranges,
// so masked scores are skipped instead of computed.
inline std::vector<Block> blocks_between(const std::vector<Span>& query_spans,
                                         const std::vector<Span>& key_spans,
                                         const std::vector<ops::Microbatch::Segment>& segments,
                                         const Kernel& whole) {
  std::vector<Block> blocks;
  int64_t query_offset = 0;
  for (const Span query_span : query_spans) {
    int64_t key_offset = 0;
    for (const Span key_span : key_spans) {
      std::vector<Window> windows;
      int64_t farthest = 0;  // from a query back to a key
      for (const auto& segment : segments) {
        const auto [queries, keys] = in_sight(intersect(query_span, segment.tokens),
                                              intersect(key_span, segment.tokens), whole);
        if (!queries.empty() && !keys.empty()) {
          farthest = std::max(farthest, queries.end - 1 - keys.begin);
          windows.push_back(
              {segment.samples, queries.shifted(-query_span.begin), keys.shifted(-key_span.begin)});
        }
      }
      if (!windows.empty()) {
        const Span samples{0, segments.back().samples.end};
        const Window all{samples, {0, query_span.size()}, {0, key_span.size()}};
        const Window covered = windows.size() == 1 ? windows[0] : all;
        Kernel kernel = whole.within({samples, query_span, key_span}).within(covered);
        kernel.causal = whole.causal && key_span == query_span;
        if (farthest < whole.band) {
          kernel.band.reset();  // it hides nothing here, and more kernels work without one
        }
        if (windows.size() > 1) {
          kernel.windows = std::move(windows);
        }
        blocks.push_back({{covered.samples, covered.queries.shifted(query_offset),
                           covered.keys.shifted(key_offset)},
                          std::move(kernel)});
      }
      key_offset += key_span.size();
    }
    query_offset += query_span.size();
  }
  return blocks;
}

}  // namespace vitpar::attention
