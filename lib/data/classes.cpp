#include <algorithm>

#include "vitpar/data/images.h"

namespace vitpar::data {

std::vector<int64_t> match_classes(const std::vector<std::string>& names,
                                   const std::vector<std::string>& known, bool /*may_be_renamed*/) {
  std::vector<int64_t> numbers;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(known, name);
    numbers.push_back(found == known.end() ? -1 : found - known.begin());
  }
  return numbers;
}

}  // namespace vitpar::data
