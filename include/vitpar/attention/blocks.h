#pragma once

#include <vector>

#include "vitpar/attention/kernel.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::attention {

// Queries and keys that one kernel call covers with no mask but, at most, a square causal one.
struct Block {
  Span samples;
  Span queries;  // among the tokens of the queries' ring rank
  Span keys;     // among those of the keys' ring rank
  Kernel kernel;

  // The block's part of a tensor [batch, heads, tokens, ...].
  at::Tensor of_queries(const at::Tensor& x) const {
    return narrow(narrow(x, 0, samples), 2, queries);
  }
  at::Tensor of_keys(const at::Tensor& x) const { return narrow(narrow(x, 0, samples), 2, keys); }
  Qkv of(const Qkv& all) const { return {of_queries(all.q), of_keys(all.k), of_keys(all.v)}; }
};

// The blocks that cover what two ring ranks' tokens may see of each other. Causality, padding and
// documents all cut a sequence into stretches, so what they mask is left out instead of computed.
// `whole` is the kernel for the whole sequence.
inline std::vector<Block> blocks_between(const std::vector<Span>& query_spans,
                                         const std::vector<Span>& key_spans,
                                         const std::vector<ops::Microbatch::Segment>& segments,
                                         const Kernel& whole) {
  std::vector<Block> blocks;
  int64_t query_offset = 0;
  for (const Span query_span : query_spans) {
    int64_t key_offset = 0;
    for (const Span key_span : key_spans) {
      for (const auto& segment : segments) {
        // Two spans are either the same or apart, and so are these.
        const Span queries = intersect(query_span, segment.tokens);
        const Span keys = intersect(key_span, segment.tokens);
        if (queries.empty() || keys.empty() || (whole.causal && keys.begin > queries.begin)) {
          continue;
        }
        Kernel kernel = whole;
        kernel.causal = whole.causal && keys == queries;
        kernel.first_sample += segment.samples.begin;
        kernel.first_query = queries.begin;
        kernel.first_key = keys.begin;
        blocks.push_back({segment.samples, queries.shifted(query_offset - query_span.begin),
                          keys.shifted(key_offset - key_span.begin), kernel});
      }
      key_offset += key_span.size();
    }
    query_offset += query_span.size();
  }
  return blocks;
}

}  // namespace vitpar::attention
