// A survey's timings of each rank and of the links between neighbours, to find slow ones.

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "figures.h"
#include "survey.h"
#include "timing.h"

namespace vitpar::train::survey {
namespace {

// Below these shares of the median, a rank or link is slow. One other process halves a core's
// speed, which is no fault of the machine. Nothing else runs on a job's GPU.
constexpr double kSlowShare = 0.4;
constexpr double kSlowShareOnGpu = 0.7;

std::string heading_row(const std::string& title) {
  return fmt::format("\n{:28} {:>10} {:>10} {:>10}", title, "least", "median", "most");
}

// Adds a row to the report, in units of 1e9, and returns the least, median and most as JSON.
Json summarise(Survey& s, const std::string& title, std::vector<double> rates) {
  std::erase(rates, 0.0);
  const auto [least, most] = std::ranges::minmax(rates);
  const double median = median_of(rates);
  s.say(fmt::format("  {:26} {:10.2f} {:10.2f} {:10.2f}", title, least / 1e9, median / 1e9,
                    most / 1e9));
  return {{"least", least}, {"median", median}, {"most", most}};
}

std::string how_slow(const Rates::Slow& slow) {
  return fmt::format("at most {:.0f}% of the median in each of {} measurements",
                     std::ceil(100 * slow.share), kRounds);
}

// Each rank goes at its own pace.
double rate_of(const Survey& s, double work, const Action& action) {
  return work / seconds_per_call(action, s.world.device(), std::identity(), s.stretch_seconds);
}

double matrix_rate(const Survey& s, const std::string& type) {
  if (std::ranges::count(s.own().types, type) == 0) {
    return 0;
  }
  const int64_t usual = s.on_cpu() ? 1024 : 4096;
  const int64_t size = s.matrix_size > 0 ? s.matrix_size : usual;
  const auto factor =
      varied({size, size}, at::TensorOptions(s.world.device()).dtype(kTypesByName.at(type)));
  auto product = at::empty_like(factor);
  const MatmulMode mode(s.world.device(), type == "tf32");
  return rate_of(s, 2 * std::pow(static_cast<double>(size), 3),
                 [&] { at::mm_out(product, factor, factor.t()); });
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
std::vector<Link> links_within_nodes(const Survey& s) {
  std::vector<Link> links;
  for (const auto& node : s.nodes) {
    for (Link link : ring_of(node)) {
      if (s.nodes.size() == 1) {
        link.kind = s.on_cpu() ? 0 : link.kind % 2;
      }
      links.push_back(link);
    }
  }
  return links;
}

std::vector<Link> links_between_nodes(const Survey& s) {
  std::vector<Link> links;
  for (int place = 0; s.rail(place).size() > 1; ++place) {
    for (Link link : ring_of(s.rail(place))) {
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

void time_links_of(Survey& s, const std::string& scope, const std::vector<Link>& links) {
  if (links.empty()) {
    return;
  }
  const dist::Group& world = s.world.all();
  std::array<std::optional<int>, kLinkRounds> peers;
  std::vector<int> kinds;
  for (const Link& link : links) {
    if (link.first == world.rank() || link.second == world.rank()) {
      peers[link.round] = link.first + link.second - world.rank();
    }
    const bool shares = s.members[link.first].shares || s.members[link.second].shares;
    kinds.push_back(shares ? kNotJudged : link.kind);
  }
  const double seconds = s.stretch_seconds;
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
    const std::vector<double> all = gather_numbers(world, own);
    std::vector<double> rates(links.size());
    std::ranges::transform(links, rates.begin(), [&](const Link& link) {
      return all[link.first * kLinkRounds + link.round];
    });
    return rates;
  };
  const Rates rates = find_slow(measure, kinds, kSlowShare, seconds);

  s.figures["link_bytes_per_second"][scope] = summarise(s, scope, rates.best);
  for (size_t i = 0; i < links.size(); ++i) {
    s.figures["links"].push_back({{"scope", scope},
                                  {"ranks", {links[i].first, links[i].second}},
                                  {"message_bytes", bytes},
                                  {"bytes_per_second", rates.best[i]}});
  }
  for (const Rates::Slow& slow : rates.slow) {
    s.fail(fmt::format("the link between {} and {} is slow: its bandwidth is {}",
                       s.name(links[slow.index].first), s.name(links[slow.index].second),
                       how_slow(slow)));
  }
}

}  // namespace

double memory_rate(const Survey& survey) {
  const Survey& s = survey;
  const int64_t room =
      dist::device_info(s.world.device()).memory_bytes / std::ssize(s.nodes[s.own().node]) / 32;
  const int64_t bytes = std::clamp<int64_t>(room, 16 << 20, s.on_cpu() ? 128 << 20 : 512 << 20);
  const auto sum = at::zeros({bytes / 4}, at::TensorOptions(s.world.device()));
  const auto term = at::ones_like(sum);
  return rate_of(s, 3 * static_cast<double>(bytes), [&] { sum.add_(term); });
}

void time_ranks(Survey& survey) {
  Survey& s = survey;
  std::vector<int> kinds;
  std::vector<int> sharing;
  for (int rank = 0; rank < s.world.size(); ++rank) {
    kinds.push_back(s.members[rank].shares ? kNotJudged : 0);
    if (s.members[rank].shares) {
      sharing.push_back(rank);
    }
  }
  // All ranks measure at once, as they would train.
  std::map<size_t, std::string> slow_ranks;
  const auto time = [&](const std::string& what, const char* unit, const Json::json_pointer& key,
                        const std::function<double()>& own_rate) {
    const Rates rates =
        find_slow([&] { return gather_numbers(s.world.all(), {own_rate()}); }, kinds,
                  s.on_cpu() ? kSlowShare : kSlowShareOnGpu, s.stretch_seconds);
    if (std::ranges::max(rates.best) == 0) {
      return;
    }
    s.figures[key] = summarise(s, fmt::format("{}, {}", what, unit), rates.best);
    for (size_t rank = 0; rank < rates.best.size(); ++rank) {
      if (rates.best[rank] > 0) {
        s.figures["ranks"][rank][key] = rates.best[rank];
      }
    }
    for (const Rates::Slow& slow : rates.slow) {
      std::string& text = slow_ranks[slow.index];
      text += fmt::format("{}its {} is {}", text.empty() ? "" : ", and ", what, how_slow(slow));
    }
  };

  s.say(heading_row("each rank"));
  s.world.all().barrier();
  for (const std::string type : {"fp64", "fp32", "tf32", "bf16", "fp16"}) {
    time(type + " matrix rate", "GFLOP/s", Json::json_pointer("/matrix_flops_per_second/" + type),
         [&] { return matrix_rate(s, type); });
  }
  time("memory bandwidth", "GB/s", Json::json_pointer("/memory_bytes_per_second"),
       [&] { return memory_rate(s); });
  for (const auto& [rank, text] : slow_ranks) {
    s.fail(fmt::format("{} is slow: {}", s.name(static_cast<int>(rank)), text));
  }
  if (!sharing.empty()) {
    s.skip(fmt::format("judging the speed and the links of {}, where {}", dist::name_ranks(sharing),
                       s.on_cpu() ? "threads outnumber cores" : "ranks share a GPU"));
  }
}

void time_links(Survey& survey) {
  Survey& s = survey;
  s.figures["link_bytes_per_second"] = Json::object();
  s.figures["links"] = Json::array();
  if (s.world.size() > 1) {
    s.say(heading_row("each link, GB/s each way"));
  }
  time_links_of(s, "within_node", links_within_nodes(s));
  time_links_of(s, "between_nodes", links_between_nodes(s));
}

}  // namespace vitpar::train::survey
