// Runs the self-test's parts, records what they find, and writes the results as YAML.

#include "vitpar/selftest/selftest.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "parts.h"

namespace vitpar::train {
namespace selftest {
namespace {

// Every YAML reader must see the same types. So texts are quoted, and a real number always has a
// point and a signed exponent.
void emit(YAML::Emitter& out, const Json& value, bool on_one_line = false) {
  if (value.is_structured() && (on_one_line || value.empty())) {
    out << YAML::Flow;
  }
  if (value.is_object()) {
    out << YAML::BeginMap;
    for (const auto& entry : value.items()) {
      out << YAML::Key << entry.key() << YAML::Value;
      emit(out, entry.value(), on_one_line);
    }
    out << YAML::EndMap;
  } else if (value.is_array()) {
    out << YAML::BeginSeq;
    for (const Json& item : value) {
      emit(out, item, /*on_one_line=*/true);
    }
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    out << YAML::DoubleQuoted << value.get<std::string>();
  } else if (value.is_number_float()) {
    const auto number = value.get<double>();
    out << (std::isfinite(number) ? fmt::format("{:.3e}", number) : std::string(".inf"));
  } else if (value.is_number()) {
    out << value.get<int64_t>();
  } else if (value.is_boolean()) {
    out << value.get<bool>();
  } else {
    out << YAML::Null;
  }
}

}  // namespace

std::vector<Json> share(const dist::Group& group, const Json& own) {
  std::string text = own.dump(-1, ' ', false, Json::error_handler_t::replace);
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

std::vector<int> Context::rail(int place) const {
  std::vector<int> ranks;
  for (const auto& node : nodes) {
    if (place < std::ssize(node)) {
      ranks.push_back(node[place]);
    }
  }
  std::ranges::sort(ranks);
  return ranks;
}

std::string Context::name(int rank) const {
  return fmt::format("rank {} (on {})", rank, members[rank].host);
}

void Context::skip(const std::string& what) {
  skipped.push_back(what);
  say("  skipped: " + what);
}

void Context::fail(const std::string& cause) {
  failures.push_back(cause);
  say("  FAILED: " + cause);
}

bool Context::pool_problems(const std::vector<std::string>& own_problems) {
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

}  // namespace selftest

SelfTest::SelfTest(const dist::Job& job, const dist::World& world, const SelfTestOptions& options)
    : context_(std::make_unique<selftest::Context>(job, world, options)) {
  require(options.stretch_seconds > 0 && options.matrix_size >= 0,
          "SelfTest: stretch_seconds must be above 0, and matrix_size at least 0");
  require(job.rank == world.rank() && job.size == world.size(), "SelfTest: the job's rank ",
          job.rank, " of ", job.size, " is not the world's ", world.rank(), " of ", world.size());
  selftest::survey(*context_);
}

SelfTest::~SelfTest() = default;

void SelfTest::run(Part part) {
  constexpr std::array kFunctions{selftest::check_kernels,    selftest::check_collectives,
                                  selftest::check_layouts,    selftest::time_ranks,
                                  selftest::time_collectives, selftest::time_links};
  static_assert(kFunctions.size() == kParts.size());
  try {
    kFunctions.at(static_cast<size_t>(part))(*context_);
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    context_->failures.push_back(fmt::format("{} could not go on: {}",
                                             context_->name(context_->world.rank()),
                                             cause.substr(0, cause.find('\n'))));
    throw;
  }
  context_->done.insert(part);
}

std::string SelfTest::take_report() { return std::exchange(context_->report, {}); }

const std::vector<std::string>& SelfTest::failures() const { return context_->failures; }

std::string SelfTest::yaml() const {
  const char* unless_failed = context_->done.size() == kParts.size() ? "passed" : "incomplete";
  selftest::Json all{{"format", 1},
                     {"result", failures().empty() ? unless_failed : "failed"},
                     {"failures", failures()},
                     {"skipped", context_->skipped}};
  all.update(context_->figures);
  YAML::Emitter out;
  selftest::emit(out, all);
  return fmt::format("{}\n", out.c_str());
}

}  // namespace vitpar::train
