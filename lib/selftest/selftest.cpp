// Runs the self-test's parts, records what they find, and writes the results as YAML.

#include "vitpar/selftest/selftest.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "context.h"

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

// A CPU trains in bf16 even without instructions for it.
void time_operations(Context& context) {
  std::vector<std::string> types;
  for (const std::string type : {"fp64", "fp32", "tf32", "bf16", "fp16"}) {
    const auto has_it = [&](const survey::Member& member) {
      return std::ranges::count(member.types, type) > 0;
    };
    if (std::ranges::all_of(context.members, has_it) || (type == "bf16" && context.on_cpu())) {
      types.push_back(type);
    }
  }
  survey::time_operations(context, types);
}

}  // namespace
}  // namespace selftest

SelfTest::SelfTest(const dist::Job& job, const dist::World& world, const SelfTestOptions& options)
    : context_(std::make_unique<selftest::Context>(
          survey::Survey{world, options.stretch_seconds, options.matrix_size}, job,
          options.observer)) {
  require(options.stretch_seconds > 0 && options.matrix_size >= 0,
          "SelfTest: stretch_seconds must be above 0, and matrix_size at least 0");
  require(job.rank == world.rank() && job.size == world.size(), "SelfTest: the job's rank ",
          job.rank, " of ", job.size, " is not the world's ", world.rank(), " of ", world.size());
  survey::list_machines(*context_, job.address);
}

SelfTest::~SelfTest() = default;

void SelfTest::run(Part part) {
  const std::array<std::function<void(selftest::Context&)>, kParts.size()> functions{
      selftest::check_kernels,  survey::check_collectives, selftest::check_layouts,
      survey::time_ranks,       survey::time_collectives,  survey::time_links,
      selftest::time_operations};
  try {
    functions.at(static_cast<size_t>(part))(*context_);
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
