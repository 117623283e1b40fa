// Validates schedules and programs, including a dry run in which all communication blocks.

#include "vitpar/schedule/validate.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "crossings.h"
#include "vitpar/core/error.h"

namespace vitpar::schedule {
namespace {

std::string payload_text(const Transfer& transfer) {
  return fmt::format("{} for stage {}, microbatch {}",
                     transfer.is_gradient ? "the gradient" : "the input", transfer.stage,
                     transfer.microbatch);
}

std::string transfer_text(const Transfer& transfer, bool is_send) {
  return fmt::format("{}{}{}{}", is_send ? "the send of " : "the receive of ",
                     payload_text(transfer), is_send ? " to rank " : " from rank ", transfer.peer);
}

std::string collective_text(const Collective& collective) {
  constexpr std::array kNames{"embedding", "hidden states", "statistics", "hidden states' gradient",
                              "embedding's gradient"};
  return fmt::format("the collective of the {}, microbatch {}",
                     kNames.at(static_cast<size_t>(collective.shared)), collective.microbatch);
}

void check_passes(const Schedule& schedule, const Program& program) {
  require(program.size() == schedule.passes.size(), "the program has ", program.size(),
          " ranks, but the schedule has ", schedule.ranks());
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    std::vector<Pass> passes;
    for (const Instruction& instruction : program[rank]) {
      if (const auto* pass = std::get_if<Pass>(&instruction)) {
        passes.push_back(*pass);
      }
    }
    const auto differs = std::ranges::mismatch(passes, schedule.passes[rank]).in1;
    require(passes == schedule.passes[rank], "the program of rank ", rank,
            " differs from the schedule at pass ", differs - passes.begin());
  }
}

// Checks that each send comes once, after its producer, and each receive once, before its consumer.
void check_placement(const Graph& graph, const Program& program) {
  struct End {
    int pass;
    bool is_posted = false;
  };
  const auto key = [](int rank, const Transfer& t, bool is_send) {
    return std::tuple(rank, is_send, t.is_gradient, t.stage, t.microbatch, t.peer);
  };
  const auto crossings = crossings_of(graph);
  std::map<decltype(key(0, {}, false)), End> ends;
  for (const Crossing& crossing : crossings) {
    ends[key(crossing.sender(), crossing.send, true)] = {crossing.producer};
    ends[key(crossing.receiver(), crossing.receive, false)] = {crossing.consumer};
  }

  std::vector<bool> has_run(graph.pass_count());
  const auto refuse = [](int rank, const Transfer& transfer, bool is_send, const auto&... why) {
    throw InputError(fmt::format("on rank {}, {}{}", rank, transfer_text(transfer, is_send),
                                 (fmt::to_string(why) + ...)));
  };
  const auto post = [&](int rank, const std::vector<Transfer>& transfers, bool is_send) {
    for (const Transfer& transfer : transfers) {
      const auto end = ends.find(key(rank, transfer, is_send));
      if (end == ends.end()) {
        refuse(rank, transfer, is_send, " is no part of the schedule");
      } else if (std::exchange(end->second.is_posted, true)) {
        refuse(rank, transfer, is_send, " comes twice");
      } else if (has_run[end->second.pass] != is_send) {
        refuse(rank, transfer, is_send, is_send ? " comes before " : " comes after ",
               describe(graph.pass(end->second.pass)));
      }
    }
  };
  for (int rank = 0; rank < graph.ranks; ++rank) {
    for (const Instruction& instruction : program[rank]) {
      if (const auto* exchange = std::get_if<Exchange>(&instruction)) {
        post(rank, exchange->sends, true);
        post(rank, exchange->receives, false);
      } else if (const auto* pass = std::get_if<Pass>(&instruction)) {
        has_run[graph.id(*pass)] = true;
      }
    }
  }
  for (const auto& [which, end] : ends) {
    const auto& [rank, is_send, is_gradient, stage, microbatch, peer] = which;
    if (!end.is_posted) {
      refuse(rank, {is_gradient, stage, microbatch, peer}, is_send, " is missing");
    }
  }
}

// Checks that a rank posts each collective once, after computing its contribution and before using
// the result.
void check_collectives(const Graph& graph, int rank, const std::vector<Instruction>& instructions) {
  std::map<int, size_t> pass_at;
  std::map<std::pair<Shared, int>, size_t> posted_at;
  const auto expect = [&](bool holds, const Collective& collective, const char* otherwise) {
    if (!holds) {
      throw InputError(
          fmt::format("on rank {}, {}{}", rank, collective_text(collective), otherwise));
    }
  };
  for (size_t at = 0; at < instructions.size(); ++at) {
    if (const auto* pass = std::get_if<Pass>(&instructions[at])) {
      pass_at[graph.id(*pass)] = at;
    } else if (const auto* posted = std::get_if<Collective>(&instructions[at])) {
      expect(posted_at.try_emplace({posted->shared, posted->microbatch}, at).second, *posted,
             " comes twice");
    }
  }
  for (const Link& link : graph.links) {
    for (int i = 0; link.payload == Payload::shared && i < graph.microbatches; ++i) {
      const auto posted = posted_at.extract({link.shared, i});
      expect(!posted.empty(), {link.shared, i}, " is missing");
      for (const bool produces : {true, false}) {
        for (const int lane : produces ? link.producers : link.consumers) {
          expect(graph.lanes[lane].rank != rank ||
                     (pass_at[graph.id(lane, i)] < posted.mapped()) == produces,
                 {link.shared, i}, produces ? " comes before its data" : " comes after its use");
        }
      }
    }
  }
  for (const auto& [which, at] : posted_at) {
    expect(false, {which.first, which.second}, " is no part of the schedule");
  }
}

// Completes the first send from one rank to the other, if both have it in their open exchanges.
bool complete_transfer(std::vector<Exchange>& open, int sender, int receiver) {
  const auto send = std::ranges::find(open[sender].sends, receiver, &Transfer::peer);
  const auto receive = std::ranges::find(open[receiver].receives, sender, &Transfer::peer);
  if (send == open[sender].sends.end() || receive == open[receiver].receives.end()) {
    return false;
  }
  if (*send != Transfer{receive->is_gradient, receive->stage, receive->microbatch, receiver}) {
    throw InputError(
        fmt::format("rank {} sends {} when rank {} expects {}; transfers match by order alone",
                    sender, payload_text(*send), receiver, payload_text(*receive)));
  }
  open[sender].sends.erase(send);
  open[receiver].receives.erase(receive);
  return true;
}

// Runs the program with every exchange and collective blocking its rank.
void check_progress(const Program& program) {
  std::vector<Exchange> open(program.size());  // what is left of the exchange that a rank is in
  std::vector<std::optional<Collective>> meeting(program.size());
  std::vector<size_t> position(program.size());
  const auto is_blocked = [&](int rank) {
    return meeting[rank] || !open[rank].sends.empty() || !open[rank].receives.empty();
  };
  std::vector<int> awake(program.size());
  std::iota(awake.begin(), awake.end(), 0);
  while (!awake.empty()) {
    const int rank = awake.back();
    awake.pop_back();
    while (!is_blocked(rank) && position[rank] < program[rank].size()) {
      const Instruction& instruction = program[rank][position[rank]++];
      if (const auto* collective = std::get_if<Collective>(&instruction)) {
        meeting[rank] = *collective;
        if (std::ranges::all_of(meeting, [&](const auto& own) { return own == *collective; })) {
          std::ranges::fill(meeting, std::nullopt);
          awake.resize(program.size());
          std::iota(awake.begin(), awake.end(), 0);
        }
      }
      const auto* exchange = std::get_if<Exchange>(&instruction);
      if (exchange == nullptr) {
        continue;
      }
      open[rank] = *exchange;
      for (const Transfer& send : exchange->sends) {
        if (complete_transfer(open, rank, send.peer)) {
          awake.push_back(send.peer);
        }
      }
      for (const Transfer& receive : exchange->receives) {
        if (complete_transfer(open, receive.peer, rank)) {
          awake.push_back(receive.peer);
        }
      }
    }
  }
  for (int rank = 0; std::cmp_less(rank, program.size()); ++rank) {
    if (is_blocked(rank)) {
      const auto& [sends, receives] = open[rank];
      throw InputError(fmt::format(
          "the program deadlocks: rank {} never completes {}", rank,
          meeting[rank] ? collective_text(*meeting[rank])
                        : transfer_text(sends.empty() ? receives[0] : sends[0], !sends.empty())));
    }
  }
}

}  // namespace

void validate(const Schedule& schedule, const Costs& costs, std::optional<double> memory_limit) {
  const Graph graph(schedule, costs);
  const Orders orders = graph.orders_of(schedule);
  time_passes(graph, orders);
  for (int rank = 0; memory_limit && rank < graph.ranks; ++rank) {
    const double peak = graph.peak_memory(orders[rank]);
    require(fits(peak, *memory_limit), "rank ", rank, " holds ", peak,
            " at its peak, above the memory limit of ", *memory_limit);
  }
}

void validate(const Schedule& schedule, const Program& program) {
  validate(schedule);
  check_passes(schedule, program);
  const Graph graph(schedule, {});
  check_placement(graph, program);
  for (int rank = 0; rank < graph.ranks; ++rank) {
    check_collectives(graph, rank, program[rank]);
  }
  check_progress(program);
}

}  // namespace vitpar::schedule
