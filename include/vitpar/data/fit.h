#pragma once

#include <cstdint>

namespace vitpar::data {

// How an image of another size gets the model's.
struct Fit {
  enum Mode : uint8_t { crop, squash };

  Mode mode = crop;
};

}  // namespace vitpar::data
