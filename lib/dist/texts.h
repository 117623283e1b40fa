#pragma once

// Collectives on strings, and on their checksums.

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "vitpar/dist/group.h"

namespace vitpar::dist {

inline bool is_same_everywhere(int64_t own, const Group& ranks) {
  const auto extremes = at::tensor({own, -own});
  ranks.all_reduce(extremes, Reduce::max).wait();
  return extremes.sum().item<int64_t>() == 0;
}

// Returns every rank's text on rank 0, and an empty list on the other ranks.
inline std::vector<std::string> gather_texts(const Group& group, std::string own) {
  const auto sizes = at::empty({group.size()}, at::kLong);
  group.all_gather(sizes, at::tensor(std::ssize(own), at::kLong)).wait();
  const auto bytes_of = [](std::string& text) {
    return at::from_blob(text.data(), {std::ssize(text)}, at::kByte);
  };
  std::vector<std::string> texts(group.rank() == 0 ? group.size() : 0);
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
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

// Returns rank `root`'s text on every rank.
inline std::string broadcast_text(const Group& group, std::string text, int root = 0) {
  const auto size = at::tensor(std::ssize(text), at::kLong);
  group.broadcast(size, root).wait();
  text.resize(size.item<int64_t>());
  if (!text.empty()) {
    group.broadcast(at::from_blob(text.data(), {std::ssize(text)}, at::kByte), root).wait();
  }
  return text;
}

using NumberedTexts = std::map<int64_t, std::string>;

// Returns the union of all ranks' texts on every rank. Where several ranks have a text for one
// number, the lowest rank's is kept.
inline NumberedTexts share_texts(const Group& group, const NumberedTexts& own) {
  if (group.size() == 1) {
    return own;
  }
  const auto pack = [](const NumberedTexts& texts) {
    std::string bytes;
    for (const auto& [number, text] : texts) {
      bytes += fmt::format("{} {}{}", number, text.c_str(), '\0');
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

}  // namespace vitpar::dist
