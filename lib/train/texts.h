#pragma once

#include <ATen/ATen.h>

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

}  // namespace vitpar::train
