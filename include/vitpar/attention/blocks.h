#pragma once

// Divides one step of ring attention into kernel calls that skip what is masked.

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

// Returns the blocks in which one ring rank's queries attend to another's keys: at most one for
// each pair of their spans. Causality, padding and documents all mask contiguous ranges, so masked
// scores are skipped instead of computed. `whole` is the kernel call for the whole sequence.
inline std::vector<Block> blocks_between(const std::vector<Span>& query_spans,
                                         const std::vector<Span>& key_spans,
                                         const std::vector<ops::Microbatch::Segment>& segments,
                                         const Kernel& whole) {
  std::vector<Block> blocks;
  int64_t query_offset = 0;
  for (const Span query_span : query_spans) {
    int64_t key_offset = 0;
    for (const Span key_span : key_spans) {
      // Two spans are either equal or disjoint.
      const bool is_hidden = whole.causal && key_span.begin > query_span.begin;
      std::vector<Window> windows;
      for (const auto& segment : segments) {
        const Span queries = intersect(query_span, segment.tokens);
        const Span keys = intersect(key_span, segment.tokens);
        if (!is_hidden && !queries.empty() && !keys.empty()) {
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
