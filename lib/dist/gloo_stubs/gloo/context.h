#pragma once

// LibTorch contains Gloo but ships none of its headers. ProcessGroupGloo.hpp holds Gloo's types by
// pointer, so these declarations let gloo.cpp construct that back end. No code that uses them is
// ever emitted: the object file refers to no symbol of Gloo's.

#include <chrono>

namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

}  // namespace gloo
