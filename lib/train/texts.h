#pragma once

#include <ATen/ATen.h>

#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "vitpar/dist/group.h"

namespace vitpar::train {

// Every rank's text on rank 0, and nothing elsewhere.
inline std::vector<std::string> gather_texts(const dist::Group& group, std::string own) {
  const auto sizes = at::empty({group.size()}, at::kLong);
  group.all_gather(sizes, at::tensor(std::ssize(own), at::kLong)).wait();
  const auto bytes_of = [](std::string& text) {
    return at::from_blob(text.data(), {std::ssize(text)}, at::kByte);
  };
  std::vector<std::string> texts(group.rank() == 0 ? group.size() : 0);
  std::vector<dist::Transfer> sends;
  std::vector<dist::Transfer> receives;
  if (!own.empty()) {
    sends.push_back({bytes_of(own), 0});
  }
  for (int rank = 0; rank < std::ssize(texts); ++rank) {
    texts[rank].resize(sizes[rank].item<int64_t>());
    if (!texts[rank].empty()) {
      receives.push_back({bytes_of(texts[rank]), rank});
    }
  }
  group.exchange(sends, receives).wait();
  return texts;
}

// Rank 0's text, on every rank.
inline std::string broadcast_text(const dist::Group& group, std::string text) {
  const auto size = at::tensor(std::ssize(text), at::kLong);
  group.broadcast(size, 0).wait();
  text.resize(size.item<int64_t>());
  if (!text.empty()) {
    group.broadcast(at::from_blob(text.data(), {std::ssize(text)}, at::kByte), 0).wait();
  }
  return text;
}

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
  unpack(broadcast_text(group, pack(all)));
  return all;
}

}  // namespace vitpar::train
