// The self-test's timings of each rank and of the links between neighbours, to find slow ones.

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "parts.h"
#include "timing.h"

namespace vitpar::train::selftest {
namespace {

// Below these shares of the median, a rank or link is slow. One other process halves a core's
// speed, which is no fault of the machine. Nothing else runs on a job's GPU.
constexpr double kSlowShare = 0.4;
constexpr double kSlowShareOnGpu = 0.7;

// Returns the concatenation of `own` from each rank of the group.
std::vector<double> gather_rates(const dist::Group& group, const std::vector<double>& own) {
  const auto all = at::empty({group.size(), std::ssize(own)}, at::kDouble);
  group.all_gather(all, at::tensor(own, at::kDouble)).wait();
  return {all.const_data_ptr<double>(), all.const_data_ptr<double>() + all.numel()};
}

std::string heading_row(const std::string& title) {
  return fmt::format("\n{:28} {:>10} {:>10} {:>10}", title, "least", "median", "most");
}

// Adds a row to the report, in units of 1e9, and returns the least, median and most as JSON.
Json summarise(Context& c, const std::string& title, std::vector<double> rates) {
  std::erase(rates, 0.0);
  const auto [least, most] = std::ranges::minmax(rates);
  const double median = median_of(rates);
  c.say(fmt::format("  {:26} {:10.2f} {:10.2f} {:10.2f}", title, least / 1e9, median / 1e9,
                    most / 1e9));
  return {{"least", least}, {"median", median}, {"most", most}};
}

std::string how_slow(const Rates::Slow& slow) {
  return fmt::format("at most {:.0f}% of the median in each of {} measurements",
                     std::ceil(100 * slow.share), kRounds);
}

// Each rank goes at its own pace.
double rate_of(const Context& c, double work, const Action& action) {
  return work /
         seconds_per_call(action, c.world.device(), std::identity(), c.options.stretch_seconds);
}

double matrix_rate(const Context& c, const std::string& type) {
  if (std::ranges::count(c.own().types, type) == 0) {
    return 0;
  }
  const std::map<std::string, at::ScalarType> types{{"fp64", at::kDouble},
                                                    {"fp32", at::kFloat},
                                                    {"tf32", at::kFloat},
                                                    {"bf16", at::kBFloat16},
                                                    {"fp16", at::kHalf}};
  const int64_t usual = c.on_cpu() ? 1024 : 4096;
  const int64_t size = c.options.matrix_size > 0 ? c.options.matrix_size : usual;
  // Zeros would draw less power than real weights, and run faster.
  const auto factor = at::arange(size * size, at::TensorOptions(c.world.device()))
                          .sin()
                          .view({size, size})
                          .to(types.at(type));
  auto product = at::empty_like(factor);
  const auto measure = [&] {
    return rate_of(c, 2 * std::pow(static_cast<double>(size), 3),
                   [&] { at::mm_out(product, factor, factor.t()); });
  };
  if (!c.world.device().is_cuda()) {
    return measure();
  }
  static std::mutex borrowed;  // the switch is the process's, and ranks may be threads
  const std::scoped_lock lock(borrowed);
  const auto restore = c10::make_scope_exit([allowed = at::globalContext().allowTF32CuBLAS()] {
    at::globalContext().setAllowTF32CuBLAS(allowed);
  });
  at::globalContext().setAllowTF32CuBLAS(type == "tf32");
  return measure();
}

// Returns the bytes read and written per second by an in-place addition that no cache holds.
double memory_rate(const Context& c) {
  const int64_t room =
      dist::device_info(c.world.device()).memory_bytes / std::ssize(c.nodes[c.own().node]) / 32;
  const int64_t bytes = std::clamp<int64_t>(room, 16 << 20, c.on_cpu() ? 128 << 20 : 512 << 20);
  const auto sum = at::zeros({bytes / 4}, at::TensorOptions(c.world.device()));
  const auto term = at::ones_like(sum);
  return rate_of(c, 3 * static_cast<double>(bytes), [&] { sum.add_(term); });
}

struct Link {
  int first = 0;
  int second = 0;
  int round = 0;  // the links of one round have no rank in common, and are timed together
  int kind = 0;   // links of one kind are compared with each other by `find_slow`
};

constexpr int kLinkRounds = 3;

// The links from each of `ranks` to the next, and from the last to the first. Their kinds are their
// places in the ring.
std::vector<Link> ring_of(const std::vector<int>& ranks) {
  const auto size = static_cast<int>(ranks.size());
  std::vector<Link> links(size > 2 ? size : std::max(size - 1, 0));
  for (int i = 0; i < std::ssize(links); ++i) {
    links[i] = {ranks[i], ranks[(i + 1) % size], i == size - 1 && i % 2 == 0 ? 2 : i % 2, i};
  }
  return links;
}

// The links in a node differ by design, as where one crosses between sockets or two GPUs have a
// bridge. So each is compared with those at its place in the other nodes, if there are any.
std::vector<Link> links_within_nodes(const Context& c) {
  std::vector<Link> links;
  for (const auto& node : c.nodes) {
    for (Link link : ring_of(node)) {
      if (c.nodes.size() == 1) {
        link.kind = c.on_cpu() ? 0 : link.kind % 2;
      }
      links.push_back(link);
    }
  }
  return links;
}

std::vector<Link> links_between_nodes(const Context& c) {
  std::vector<Link> links;
  for (int place = 0; c.rail(place).size() > 1; ++place) {
    for (Link link : ring_of(c.rail(place))) {
      link.kind = 0;
      links.push_back(link);
    }
  }
  return links;
}

// Sends `bytes` to the peer and receives as many. With no peer it does nothing.
Action trade_with(const dist::Group& world, std::optional<int> peer, int64_t bytes) {
  if (!peer) {
    return [] {};
  }
  const auto sent = at::zeros({bytes / 4}, at::TensorOptions(world.device()));
  return [world, other = *peer, sent, received = sent.clone()] {
    world.exchange({{sent, other}}, {{received, other}}).wait();
  };
}

Largest larger_of_pair(const dist::Group& world, int peer) {
  return [world, peer](double own) {
    const auto theirs = at::empty({1}, at::kDouble);
    world.exchange({{at::tensor(own, at::kDouble), peer}}, {{theirs, peer}}).wait();
    return std::max(own, theirs.item<double>());
  };
}

void time_links_of(Context& c, const std::string& scope, const std::vector<Link>& links) {
  if (links.empty()) {
    return;
  }
  const dist::Group& world = c.world.all();
  std::array<std::optional<int>, kLinkRounds> peers;
  std::vector<int> kinds;
  for (const Link& link : links) {
    if (link.first == world.rank() || link.second == world.rank()) {
      peers[link.round] = link.first + link.second - world.rank();
    }
    const bool shares = c.members[link.first].shares || c.members[link.second].shares;
    kinds.push_back(shares ? kNotJudged : link.kind);
  }
  const double seconds = c.options.stretch_seconds;
  const int64_t bytes = choose_message_bytes(
      [&](int64_t size) { return trade_with(world, peers[0], size); }, world, seconds);

  const auto measure = [&] {
    std::vector<double> own(kLinkRounds);
    for (int round = 0; round < kLinkRounds; ++round) {
      world.barrier();
      if (const auto peer = peers[round]) {
        own[round] = static_cast<double>(bytes) /
                     seconds_per_call(trade_with(world, peer, bytes), world.device(),
                                      larger_of_pair(world, *peer), seconds / 2);
      }
    }
    const std::vector<double> all = gather_rates(world, own);
    std::vector<double> rates(links.size());
    std::ranges::transform(links, rates.begin(), [&](const Link& link) {
      return all[link.first * kLinkRounds + link.round];
    });
    return rates;
  };
  const Rates rates = find_slow(measure, kinds, kSlowShare, seconds);

  c.figures["link_bytes_per_second"][scope] = summarise(c, scope, rates.best);
  for (size_t i = 0; i < links.size(); ++i) {
    c.figures["links"].push_back({{"scope", scope},
                                  {"ranks", {links[i].first, links[i].second}},
                                  {"message_bytes", bytes},
                                  {"bytes_per_second", rates.best[i]}});
  }
  for (const Rates::Slow& slow : rates.slow) {
    c.fail(fmt::format("the link between {} and {} is slow: its bandwidth is {}",
                       c.name(links[slow.index].first), c.name(links[slow.index].second),
                       how_slow(slow)));
  }
}

}  // namespace

void time_ranks(Context& context) {
  Context& c = context;
  std::vector<int> kinds;
  std::vector<int> sharing;
  for (int rank = 0; rank < c.world.size(); ++rank) {
    kinds.push_back(c.members[rank].shares ? kNotJudged : 0);
    if (c.members[rank].shares) {
      sharing.push_back(rank);
    }
  }
  // All ranks measure at once, as they would train.
  std::map<size_t, std::string> slow_ranks;
  const auto time = [&](const std::string& what, const char* unit, const Json::json_pointer& key,
                        const std::function<double()>& own_rate) {
    const Rates rates =
        find_slow([&] { return gather_rates(c.world.all(), {own_rate()}); }, kinds,
                  c.on_cpu() ? kSlowShare : kSlowShareOnGpu, c.options.stretch_seconds);
    if (std::ranges::max(rates.best) == 0) {
      return;
    }
    c.figures[key] = summarise(c, fmt::format("{}, {}", what, unit), rates.best);
    for (size_t rank = 0; rank < rates.best.size(); ++rank) {
      if (rates.best[rank] > 0) {
        c.figures["ranks"][rank][key] = rates.best[rank];
      }
    }
    for (const Rates::Slow& slow : rates.slow) {
      std::string& text = slow_ranks[slow.index];
      text += fmt::format("{}its {} is {}", text.empty() ? "" : ", and ", what, how_slow(slow));
    }
  };

  c.say(heading_row("each rank"));
  c.world.all().barrier();
  for (const std::string type : {"fp64", "fp32", "tf32", "bf16", "fp16"}) {
    time(type + " matrix rate", "GFLOP/s", Json::json_pointer("/matrix_flops_per_second/" + type),
         [&] { return matrix_rate(c, type); });
  }
  time("memory bandwidth", "GB/s", Json::json_pointer("/memory_bytes_per_second"),
       [&] { return memory_rate(c); });
  for (const auto& [rank, text] : slow_ranks) {
    c.fail(fmt::format("{} is slow: {}", c.name(static_cast<int>(rank)), text));
  }
  if (!sharing.empty()) {
    c.skip(fmt::format("judging the speed and the links of {}, where {}", dist::name_ranks(sharing),
                       c.on_cpu() ? "threads outnumber cores" : "ranks share a GPU"));
  }
}

void time_links(Context& context) {
  Context& c = context;
  c.figures["link_bytes_per_second"] = Json::object();
  c.figures["links"] = Json::array();
  if (c.world.size() > 1) {
    c.say(heading_row("each link, GB/s each way"));
  }
  time_links_of(c, "within_node", links_within_nodes(c));
  time_links_of(c, "between_nodes", links_between_nodes(c));
}

}  // namespace vitpar::train::selftest
