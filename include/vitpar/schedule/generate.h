#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "vitpar/schedule/vocabulary.h"

namespace vitpar::schedule {

enum class Kind : uint8_t {
  gpipe,
  one_f_one_b,
  interleaved,
  zb_h1,
  zb_h2,
  zb_1p,
  zb_2p,
  zb_v,
  v_half,
  v_min,
};

inline constexpr std::array all_kinds{
    Kind::gpipe, Kind::one_f_one_b, Kind::interleaved, Kind::zb_h1,  Kind::zb_h2,
    Kind::zb_1p, Kind::zb_2p,       Kind::zb_v,        Kind::v_half, Kind::v_min,
};

// Whether the order is searched for, from the costs and within a memory limit. The other kinds
// depend on the counts alone.
bool is_planned(Kind kind);

// Whether B and W are separate passes.
bool splits_backward(Kind kind);

// The names that users type, such as "1f1b" and "zb-v".
std::string_view name_of(Kind kind);
Kind kind_named(std::string_view name);

// The rank of each stage. Only `interleaved` takes `chunks`, its stages per rank.
std::vector<int> placement(Kind kind, int ranks, int chunks = 2);

struct Request {
  int ranks = 1;
  int microbatches = 1;
  int chunks = 2;
  Costs costs;
  // Per rank, for the planned kinds. Default: `default_memory_limit`.
  std::optional<double> memory_limit;
  // How long the planner may search, as a multiple of its usual number of steps.
  double effort = 1;
  // The limit above is for the schedule before `with_vocabulary`; see `vocabulary_memory`.
  Vocabulary vocabulary = Vocabulary::none;
};

// What 1F1B holds at its peak, with room for one W: on rank r, (ranks - r) microbatches, of which
// one counts with the larger of its two held sizes. A V holds `ranks` microbatches on every rank,
// and `zb_2p` twice as many as 1F1B. `pending` sets the count for all ranks instead.
double default_memory_limit(Kind kind, const Request& request, std::optional<int> pending = {});

// The most that the request's vocabulary passes and their delays add to a rank's peak.
double vocabulary_memory(Kind kind, const Request& request);

// A valid schedule of that kind, for any counts. The same request gives the same schedule
// everywhere. Throws an InputError if the memory limit cannot hold one microbatch.
Schedule generate(Kind kind, const Request& request);

// Forward passes only, for evaluation. A microbatch goes on to the end before many others start.
Schedule forward_only(const std::vector<int>& rank_of_stage, int microbatches);

}  // namespace vitpar::schedule
