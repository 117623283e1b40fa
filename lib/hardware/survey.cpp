// How the ranks of a survey share what they find, and record it.

#include "survey.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "io/json_fields.h"

namespace vitpar::train::survey {

std::vector<Json> share(const dist::Group& group, const Json& own) {
  std::string text = io::dump_json(own);
  const auto longest = at::tensor(std::ssize(text), at::kLong);
  group.all_reduce(longest, dist::Reduce::max).wait();
  const auto width = longest.item<int64_t>();
  text.resize(width, ' ');
  const auto texts = at::empty({group.size(), width}, at::kByte);
  group.all_gather(texts, at::from_blob(text.data(), {width}, at::kByte)).wait();
  std::vector<Json> values;
  values.reserve(group.size());
  for (int rank = 0; rank < group.size(); ++rank) {
    const uint8_t* begin = texts.const_data_ptr<uint8_t>() + rank * width;
    values.push_back(Json::parse(begin, begin + width, nullptr, /*allow_exceptions=*/false));
    if (values.back().is_discarded()) {
      throw Error(fmt::format("all_gather has garbled what rank {} of its group sent", rank));
    }
  }
  return values;
}

std::vector<int> Survey::rail(int place) const {
  std::vector<int> ranks;
  for (const auto& node : nodes) {
    if (place < std::ssize(node)) {
      ranks.push_back(node[place]);
    }
  }
  std::ranges::sort(ranks);
  return ranks;
}

std::string Survey::name(int rank) const {
  return fmt::format("rank {} (on {})", rank, members[rank].host);
}

void Survey::skip(const std::string& what) {
  skipped.push_back(what);
  say("  skipped: " + what);
}

void Survey::fail(const std::string& cause) {
  failures.push_back(cause);
  say("  FAILED: " + cause);
}

bool Survey::pool_problems(const std::vector<std::string>& own_problems) {
  const auto all = share(world.all(), own_problems);
  std::map<std::string, std::vector<int>> holders;
  for (int rank = 0; rank < world.size(); ++rank) {
    for (const Json& problem : all[rank]) {
      holders[problem.get<std::string>()].push_back(rank);
    }
  }
  for (const auto& [problem, ranks] : holders) {
    fail(fmt::format("{}: {}", ranks.size() == 1 ? name(ranks[0]) : dist::name_ranks(ranks),
                     problem));
  }
  return holders.empty();
}

}  // namespace vitpar::train::survey
