#pragma once

// Creates an output folder atomically, so that a failed conversion leaves nothing behind.

#include <fmt/format.h>

#include <filesystem>
#include <random>

#include "io/files.h"
#include "vitpar/core/error.h"

namespace vitpar::huggingface {

// Calls `fill` to write a hidden folder, and then renames that folder to `output`.
template <typename Fill>
void write_new_folder(const std::filesystem::path& output, const Fill& fill) {
  auto target = weakly_canonical(absolute(output));
  target = target.has_filename() ? target : target.parent_path();
  require(!exists(target) || (is_directory(target) && is_empty(target)), "--output ",
          output.string(), " exists and is not an empty folder");
  const auto draft =
      target.parent_path() /
      fmt::format(".{}.{}.partial", target.filename().string(), std::random_device()());
  std::error_code error;
  create_directories(draft, error);
  require(!error, "cannot write --output ", output.string(), ": ", error.message());
  try {
    fill(draft);
    io::sync_folder(draft);
    rename(draft, target);
  } catch (...) {
    remove_all(draft, error);
    throw;
  }
}

}  // namespace vitpar::huggingface
