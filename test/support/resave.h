#pragma once

#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/saver.h"

namespace vitpar::test {

// Saves a checkpoint's weights into the new folder `to`, with what `change` makes of its `Info`.
template <typename Change>
void resave(const std::filesystem::path& from, const std::filesystem::path& to,
            const Change& change) {
  const checkpoint::Checkpoint source(from);
  std::vector<checkpoint::Slice> slices;
  for (const auto& [name, entry] : source.tensors()) {
    if (!name.starts_with("optimizer/")) {
      slices.push_back(
          {name, entry.shape, std::vector<int64_t>(entry.shape.size()), source.read(name)});
    }
  }
  checkpoint::Info info = source.info();
  info.optimizer.reset();
  change(info);
  checkpoint::Saver saver({to}, dist::Group());
  saver.save(slices, info);
  saver.wait();
}

}  // namespace vitpar::test
