// Combines all the problems with the settings into one error of readable length.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "schema.h"
#include "sources.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::config {
namespace {

// A problem may quote a value of any length, which may hold terminal control characters.
std::string abridged_problem(std::string problem) {
  constexpr size_t kKept = 400;  // at either end
  if (problem.size() > 2 * kKept) {
    problem.replace(kKept, problem.size() - (2 * kKept), " ... ");
  }
  return data::printable(problem);
}

}  // namespace

void throw_if_any(const std::vector<std::string>& problems) {
  std::vector<std::string> listed;
  for (size_t i = 0; i < problems.size() && i < kMostProblems; ++i) {
    listed.push_back(abridged_problem(problems[i]));
  }
  if (listed.size() == 1) {
    throw InputError(listed.front());
  }
  if (!listed.empty()) {
    const bool has_more = problems.size() > listed.size();
    throw InputError(fmt::format(
        "the settings have {}{} problems{}:\n  - {}", has_more ? "more than " : "", listed.size(),
        has_more ? ", of which these are the first" : "", fmt::join(listed, "\n  - ")));
  }
}

}  // namespace vitpar::config
