// A survey's checks and timings of the collectives: within nodes, between them and over all.

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "io/units.h"
#include "survey.h"
#include "timing.h"

namespace vitpar::train::survey {
namespace {

// A group between nodes spans at most this many, so that its figures do not depend on the job.
constexpr int kMostNodesInGroup = 16;
// An all-to-all connects every rank with every other, which a large job has no memory or time for.
constexpr int kMostRanksAllToAll = 64;

// A way to split the job into groups, which all work at the same time.
struct Scope {
  std::string name;
  dist::Group group;  // this rank's group
  int ranks = 1;      // of the largest group

  bool allows(std::string_view collective) const {
    return collective != "all_to_all" || name != "world" || ranks <= kMostRanksAllToAll;
  }
};

// Returns the scopes that have a group of several ranks.
std::vector<Scope> scopes_of(const Survey& s) {
  const std::vector<int> rail = s.rail(s.own().place);
  const int64_t blocks = ceil_div(std::ssize(rail), kMostNodesInGroup);
  std::vector<int> block;
  for (int64_t i = 0; !std::ranges::binary_search(block, s.world.rank()); ++i) {
    const Span span = split(std::ssize(rail), blocks, i);
    block.assign(rail.begin() + span.begin, rail.begin() + span.end);
  }
  std::vector<Scope> scopes;
  bool has_world = s.world.size() == 1;
  for (const auto& [name, ranks] :
       {std::pair{"within_node", s.nodes[s.own().node]}, {"between_nodes", block}}) {
    const auto group = s.world.group(ranks).named(name);
    if (const auto most = static_cast<int>(largest_in(s.world.all())(group.size())); most > 1) {
      scopes.push_back({name, group, most});
      has_world = has_world || most == s.world.size();
    }
  }
  if (!has_world) {
    scopes.push_back({"world", s.world.all(), s.world.size()});
  }
  return scopes;
}

// Every rank works out the right answers for itself, in whole numbers that each type holds exactly.
class Answers {
 public:
  Answers(dist::Group group, at::ScalarType type) : group_(std::move(group)), type_(type) {}

  bool all_reduce() const {
    const auto places = at::arange(std::max(size_, kElements));
    const auto sum = put(term(rank_, places));
    const auto most = sum.clone();
    group_.all_reduce(sum).wait();
    group_.all_reduce(most, dist::Reduce::max).wait();
    return is(sum, terms(places).sum(0)) && is(most, terms(places).amax(0));
  }

  bool reduce_scatter() const {
    const auto own = unset(part_);
    group_.reduce_scatter(own, put(term(rank_, at::arange(size_ * part_)))).wait();
    return is(own, terms(at::arange(part_) + rank_ * part_).sum(0));
  }

  bool all_gather() const {
    const auto all = unset(size_ * part_);
    group_.all_gather(all, put(label(rank_, part_))).wait();
    const auto places = at::arange(size_ * part_);
    return is(all, mix(places.floor_divide(part_), places.remainder(part_), kLabels));
  }

  bool broadcast() const {
    const int root = group_.size() - 1;
    const auto values = put(label(rank_, kElements));
    group_.broadcast(values, root).wait();
    return is(values, label(root, kElements));
  }

  // The parts differ in size, and some are empty.
  bool all_to_all() const {
    Tensors sent;
    Tensors expected;
    std::vector<int64_t> sent_rows;
    std::vector<int64_t> received_rows;
    for (int64_t peer = 0; peer < size_; ++peer) {
      sent.push_back(label(rank_ * size_ + peer, (2 * rank_ + peer + 1) % 3 * part_));
      expected.push_back(label(peer * size_ + rank_, (2 * peer + rank_ + 1) % 3 * part_));
      sent_rows.push_back(sent.back().numel());
      received_rows.push_back(expected.back().numel());
    }
    const auto whole = at::cat(expected);
    const auto received = unset(whole.numel());
    group_.all_to_all(received, put(at::cat(sent)), received_rows, sent_rows).wait();
    return is(received, whole);
  }

  bool exchange() const {
    const int next = (group_.rank() + 1) % group_.size();
    const int previous = (group_.rank() + group_.size() - 1) % group_.size();
    const auto received = unset(kElements);
    group_.exchange({{put(label(rank_, kElements)), next}}, {{received, previous}}).wait();
    return is(received, label(previous, kElements));
  }

 private:
  static constexpr int64_t kElements = 16'411;  // a prime, so that no algorithm's chunks are even
  static constexpr int64_t kLabels = 251;       // bf16 counts to 256
  static constexpr int64_t kTerms = 8;          // of each sum, however many ranks there are

  static at::Tensor mix(const at::Tensor& ranks, const at::Tensor& places, int64_t most) {
    return (7 * ranks + places).remainder(most) + 1;
  }
  static at::Tensor label(int64_t rank, int64_t count) {
    return mix(at::tensor(rank), at::arange(count), kLabels);
  }

  // A rank's term is 0 except at every `stride_`th place.
  at::Tensor term(int64_t rank, const at::Tensor& places) const {
    return mix(at::tensor(rank), places, kLabels / kTerms) *
           places.remainder(stride_).eq(rank % stride_);
  }
  // [kTerms, places]: all the terms that are not 0.
  at::Tensor terms(const at::Tensor& places) const {
    const auto ranks = places.remainder(stride_) + stride_ * at::arange(kTerms).unsqueeze(1);
    return mix(ranks, places, kLabels / kTerms) * ranks.lt(size_);
  }

  at::Tensor put(const at::Tensor& values) const { return values.to(group_.device(), type_); }
  at::Tensor unset(int64_t count) const { return put(at::full({count}, -1)); }
  static bool is(const at::Tensor& found, const at::Tensor& expected) {
    return at::equal(found.to(at::kCPU, at::kDouble), expected.to(at::kDouble));
  }

  dist::Group group_;
  at::ScalarType type_;
  int64_t rank_ = group_.rank();
  int64_t size_ = group_.size();
  int64_t part_ = ceil_div(kElements, size_);
  int64_t stride_ = ceil_div(size_, kTerms);
};

// Two tensors of [ranks, elements] for a collective to be timed on.
struct Buffers {
  dist::Group group;
  at::Tensor input, output;
  at::Tensor input_part = input[0];
  at::Tensor output_part = output[0];
};

// How a collective is checked and timed.
struct Exercise {
  const char* name;
  bool (Answers::*is_right)() const;
  dist::Work (*start)(const Buffers&);
  // How many times the message, less a rank's own part, crosses each link of a ring. 0 means that
  // the whole message crosses once.
  int laps = 0;
};

const std::array kCollectives{
    Exercise{"all_reduce", &Answers::all_reduce,
             [](const Buffers& b) { return b.group.all_reduce(b.output); }, 2},
    Exercise{"reduce_scatter", &Answers::reduce_scatter,
             [](const Buffers& b) { return b.group.reduce_scatter(b.output_part, b.input); }, 1},
    Exercise{"all_gather", &Answers::all_gather,
             [](const Buffers& b) { return b.group.all_gather(b.output, b.input_part); }, 1},
    Exercise{"all_to_all", &Answers::all_to_all,
             [](const Buffers& b) {
               const std::vector<int64_t> rows(b.group.size(), 1);
               return b.group.all_to_all(b.output, b.input, rows, rows);
             },
             1},
    Exercise{"broadcast", &Answers::broadcast,
             [](const Buffers& b) { return b.group.broadcast(b.output, 0); }},
    Exercise{"exchange", &Answers::exchange, [](const Buffers& b) {
               const int size = b.group.size();
               return b.group.exchange({{b.input, (b.group.rank() + 1) % size}},
                                       {{b.output, (b.group.rank() + size - 1) % size}});
             }}};

// The slowest group sets a job's pace, so its times are the ones reported.
Json time_collective(const Survey& s, const Scope& scope, const Exercise& collective) {
  const dist::Group& group = scope.group;
  const auto prepare = [&](int64_t bytes) -> Action {
    const int64_t part = std::max<int64_t>(bytes / 4 / group.size(), 1);
    const auto zeros = at::zeros({group.size(), part}, at::TensorOptions(group.device()));
    return [buffers = Buffers{group, zeros, zeros.clone()}, &collective] {
      collective.start(buffers).wait();
    };
  };
  const auto seconds_for = [&](int64_t bytes) {
    const double own = group.size() == 1
                           ? 0
                           : seconds_per_call(prepare(bytes), group.device(), largest_in(group),
                                              s.stretch_seconds / 4);
    return largest_in(s.world.all())(own);
  };
  const double latency = seconds_for(0);
  const int64_t bytes = choose_message_bytes(prepare, s.world.all(), s.stretch_seconds);
  const double rate = static_cast<double>(bytes) / seconds_for(bytes);
  const double on_link = collective.laps == 0 ? 1 : collective.laps * (1 - 1.0 / scope.ranks);
  return {{"scope", scope.name},
          {"name", collective.name},
          {"ranks", scope.ranks},
          {"latency_seconds", latency},
          {"message_bytes", bytes},
          {"bytes_per_second", rate},
          {"bus_bytes_per_second", rate * on_link}};
}

}  // namespace

void check_collectives(Survey& survey) {
  Survey& s = survey;
  s.say("\ncollectives against their references");
  if (s.world.size() == 1) {
    s.skip("the collectives and the links, since there is one rank");
    return;
  }
  const std::vector<Scope> scopes = scopes_of(s);
  std::vector<std::string> problems;
  for (const Scope& scope : scopes) {
    for (const Exercise& collective : kCollectives) {
      if (!scope.allows(collective.name)) {
        s.skip(fmt::format("{} over the world, since it has more than {} ranks", collective.name,
                           kMostRanksAllToAll));
        continue;
      }
      std::vector<at::ScalarType> wrong;
      for (const auto type : {at::kFloat, at::kBFloat16, at::kHalf, at::kDouble, at::kLong}) {
        if (!(Answers(scope.group, type).*collective.is_right)()) {
          wrong.push_back(type);
        }
      }
      if (!wrong.empty()) {
        problems.push_back(fmt::format("{} in the {} group gives wrong values of type {}",
                                       collective.name, scope.name, c10::Join(", ", wrong)));
      }
    }
  }
  if (s.pool_problems(problems)) {
    std::vector<std::string> names(kCollectives.size());
    std::ranges::transform(kCollectives, names.begin(), &Exercise::name);
    s.say(fmt::format("  ok: {}", fmt::join(names, ", ")));
  }
  if (s.nodes.size() == 1) {
    s.skip("all that is between nodes, since there is one node");
  } else if (std::ssize(s.nodes) == s.world.size()) {
    s.skip("all that is within a node, since each has one rank");
  }
}

void time_collectives(Survey& survey) {
  Survey& s = survey;
  s.figures["collectives"] = Json::array();
  for (const Scope& scope : scopes_of(s)) {
    s.say(fmt::format("\n{:28} {:>12} {:>12} {:>10} {:>10}",
                      fmt::format("{}, {} ranks", scope.name, scope.ranks), "latency, us",
                      "message", "GB/s", "bus GB/s"));
    for (const Exercise& collective : kCollectives) {
      if (scope.allows(collective.name)) {
        const Json row = time_collective(s, scope, collective);
        s.say(fmt::format("  {:26} {:12.1f} {:>12} {:10.2f} {:10.2f}", collective.name,
                          row["latency_seconds"].get<double>() * 1e6,
                          io::in_bytes(row["message_bytes"].get<double>()),
                          row["bytes_per_second"].get<double>() / 1e9,
                          row["bus_bytes_per_second"].get<double>() / 1e9));
        s.figures["collectives"].push_back(row);
      }
    }
  }
}

}  // namespace vitpar::train::survey
