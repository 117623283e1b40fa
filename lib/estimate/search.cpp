// Answers each question about a run's layouts with one search or a few.

#include "vitpar/estimate/search.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>

#include "memory.h"
#include "searcher.h"
#include "vitpar/config/values.h"

namespace vitpar::train {
namespace {

constexpr int kMostRanks = 1 << 20;

bool has_layout(const LayoutSearch::Subject& subject, int ranks, double most_bytes) {
  return !search_for(subject, {.ranks = ranks, .most_bytes = most_bytes, .takes_any = true})
              .empty();
}

}  // namespace

LayoutSearch::LayoutSearch(const config::Settings& settings, const config::Resolved& resolved,
                           const std::function<nn::Inventory(nn::Recompute)>& model,
                           const Hardware& hardware, const EstimateOptions& options)
    : subject_(std::make_unique<Subject>(settings, resolved, run_options(settings, resolved),
                                         hardware, options)) {
  using enum nn::Recompute;
  for (const nn::Recompute recompute : {none, selective, full}) {
    if (recompute >= subject_->run.layout.recompute) {
      const nn::Inventory& own = subject_->models[recompute] = model(recompute);
      subject_->parts.try_emplace(recompute, own, rule_of(options));
    }
  }
  const ModelParts& parts = subject_->parts.begin()->second;
  RunOptions spread = subject_->run;
  spread.layout = {.ranks = static_cast<int>(parts.model().shapes.size()) + 1};
  std::vector<Memory> unused(1);
  subject_->matrices = add_matrix_work(parts, {}, rule_of(options), spread, unused);
}

LayoutSearch::~LayoutSearch() = default;

std::vector<Candidate> LayoutSearch::best(int ranks, int count) const {
  auto found = search_for(*subject_, {ranks, static_cast<size_t>(count), subject_->usable_bytes()});
  if (found.empty() && !has_layout(*subject_, ranks, INFINITY)) {
    // The rules know best what is wrong with the flags as they stand.
    std::vector<std::string> causes;
    for (const config::Violation& violation :
         config::check(with_layout(subject_->settings, {}), ranks, subject_->resolved.standing)) {
      causes.push_back(violation.message);
    }
    const auto fewer = best_of_fewer(ranks);
    throw InputError(fmt::format(
        "no layout of {} rank{} suits this model and these flags{}{}{}", ranks,
        ranks == 1 ? "" : "s",
        fewer ? fmt::format(", but one of {} does", fewer->layout.ranks) : "",
        causes.empty() ? "" : ". With no further flags, ", fmt::join(causes, "; and ")));
  }
  return found;
}

std::optional<Candidate> LayoutSearch::best_of_fewer(int ranks) const {
  const int64_t node = subject_->hardware.ranks_per_node;
  std::optional<Candidate> fastest;
  int64_t last = ranks;
  for (int64_t unit = ranks > node ? node : 2; unit < ranks; unit *= 2) {
    if (const int64_t size = ranks / unit * unit; std::exchange(last, size) > size) {
      auto found = search_for(*subject_, {static_cast<int>(size), 1, subject_->usable_bytes()});
      if (!found.empty() && (!fastest || found[0].time.total() < fastest->time.total())) {
        fastest = std::move(found[0]);
      }
    }
  }
  return fastest;
}

std::optional<int> LayoutSearch::fewest_ranks(int ranks) const {
  const auto node =
      static_cast<int>(std::min<int64_t>(subject_->hardware.ranks_per_node, kMostRanks));
  const auto fits = [&](int size) { return has_layout(*subject_, size, subject_->usable_bytes()); };
  // Most sizes have few layouts or none, so a size that fits is first sought among round ones.
  const auto unit = static_cast<int64_t>(std::lcm(
      std::min<int64_t>(config::least_world_size(subject_->settings), kMostRanks), int64_t{node}));
  int64_t enough = unit;
  while (enough <= kMostRanks && (enough <= ranks || !fits(static_cast<int>(enough)))) {
    enough *= 2;
  }
  if (enough > kMostRanks) {
    return std::nullopt;
  }
  constexpr int kMostTries = 64;
  const auto step = static_cast<int>(
      node * std::bit_ceil<uint64_t>(ceil_div(enough, int64_t{node} * kMostTries)));
  for (int size = ranks + 1; size < enough; ++size) {
    if ((size < node || size % step == 0) && fits(size)) {
      return size;
    }
  }
  return static_cast<int>(enough);
}

std::optional<Candidate> LayoutSearch::nearest(int ranks) const {
  auto found = search_for(
      *subject_, {.ranks = ranks, .most_bytes = subject_->usable_bytes(), .is_near = true});
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

}  // namespace vitpar::train
