#pragma once

#include <string>
#include <vector>

#include "support/check.h"
#include "vitpar/core/error.h"

namespace vitpar::data::checks {

// The message of the InputError that `action` throws, or "accepted".
template <typename Action>
std::string refusal(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

inline auto says(const std::string& words) { return Catch::Matchers::ContainsSubstring(words); }

template <typename T>
std::vector<T> elements_of(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.contiguous();
  return {dense.data_ptr<T>(), dense.data_ptr<T>() + dense.numel()};
}

}  // namespace vitpar::data::checks
