#pragma once

// Generates pipeline schedules: GPipe, 1F1B, interleaved, zero-bubble and V-shaped.

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "vitpar/schedule/vocabulary.h"

namespace vitpar::schedule {

// The pipeline schedules that `generate` can make.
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

// Whether a schedule of this kind is found by a search, from the costs and within a memory limit.
// The other kinds depend only on the numbers of ranks, stages and microbatches.
bool is_planned(Kind kind);

// Whether the input gradient (B) and the weight gradient (W) are separate passes.
bool splits_backward(Kind kind);

// Returns the name that users type, such as "1f1b" or "zb-v".
std::string_view name_of(Kind kind);
// Returns the kind with this name, or throws an InputError that lists the names.
Kind kind_named(std::string_view name);

// Returns the rank of each stage. Only `interleaved` uses `chunks`, its number of stages per rank.
std::vector<int> placement(Kind kind, int ranks, int chunks = 2);

// The sizes, costs and limits for which a schedule is generated.
struct Request {
  int ranks = 1;
  int microbatches = 1;
  int chunks = 2;
  Costs costs;
  // The activation memory that a rank may hold, for the planned kinds. Default:
  // `default_memory_limit`.
  std::optional<double> memory_limit;
  // How long the planner may search, as a multiple of its usual number of steps.
  double effort = 1;
  // `memory_limit` applies before the vocabulary passes are added; see `vocabulary_memory`.
  Vocabulary vocabulary = Vocabulary::none;
};

// Returns 1F1B's peak activation memory, with room for one W: rank r holds (ranks - r)
// microbatches, one of which counts with the larger of its two held sizes. A V schedule holds
// `ranks` microbatches on every rank, and `zb_2p` twice as many as 1F1B. If `pending` is given,
// every rank holds that many microbatches instead.
double default_memory_limit(Kind kind, const Request& request, std::optional<int> pending = {});

// Returns the most that the request's vocabulary passes and their delays add to a rank's peak
// memory.
double vocabulary_memory(Kind kind, const Request& request);

// Returns a valid schedule of the given kind, for any counts. The same request gives the same
// schedule on every machine. Throws an InputError if the memory limit cannot hold one microbatch.
Schedule generate(Kind kind, const Request& request);

// Returns a schedule of forward passes only, for evaluation. Few microbatches are in flight at
// once.
Schedule forward_only(const std::vector<int>& rank_of_stage, int microbatches);

}  // namespace vitpar::schedule
