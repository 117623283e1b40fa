#pragma once

#include <map>
#include <sstream>

#include "texts.h"

namespace vitpar::train {

using NumberedTexts = std::map<int64_t, std::string>;

// The union of all the ranks' texts, on every rank. For each number it has the lowest rank's.
inline NumberedTexts share_texts(const dist::Group& group, const NumberedTexts& own) {
  if (group.size() == 1) {
    return own;
  }
  const auto pack = [](const NumberedTexts& texts) {
    std::string bytes;
    for (const auto& [number, text] : texts) {
      bytes += concat(number, ' ', text.c_str(), '\0');
    }
    return bytes;
  };
  NumberedTexts all;
  const auto unpack = [&](const std::string& bytes) {
    std::istringstream stream(bytes);
    std::string text;
    for (int64_t number = 0; std::getline((stream >> number).ignore(), text, '\0');) {
      all.emplace(number, text);
    }
  };
  for (const std::string& bytes : gather_texts(group, pack(own))) {
    unpack(bytes);
  }
  std::string bytes = pack(all);
  const auto size = at::tensor(std::ssize(bytes), at::kLong);
  group.broadcast(size, 0).wait();
  bytes.resize(size.item<int64_t>());
  if (!bytes.empty()) {
    group.broadcast(at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte), 0).wait();
  }
  unpack(bytes);
  return all;
}

}  // namespace vitpar::train
