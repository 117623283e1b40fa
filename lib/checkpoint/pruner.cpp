// Deletes only the files that a checkpoint's manifest lists, so that a user's own files survive.

#include "pruner.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "manifest.h"
#include "vitpar/checkpoint/checkpoint.h"

namespace vitpar::checkpoint {

std::optional<Pruner::Removable> Pruner::examine(const std::filesystem::path& folder) {
  try {
    const auto manifest = read_manifest(folder);
    const int64_t iteration = manifest.at("iteration");
    const bool is_imported = iteration == 0 && !manifest.contains("optimizer");
    if (is_imported || is_symlink(folder) || folder.filename() != folder_name(iteration)) {
      return std::nullopt;
    }
    Removable found{manifest.value("by_clock", false), {kManifestName}};
    // A companion may be in a subfolder. Descending order puts a folder's files before the folder.
    std::set<std::filesystem::path, std::greater<>> listed;
    for (const auto& file : manifest.at("files").items()) {
      listed.insert(file.key());
    }
    if (manifest.contains("tokenizer") && manifest["tokenizer"].contains("file")) {
      listed.insert(manifest["tokenizer"]["file"].get<std::string>());
    }
    const auto companions = manifest.value("companions", nlohmann::json::object());
    for (const auto& file : companions.items()) {
      std::filesystem::path path;
      for (const auto& part : std::filesystem::path(kCompanionFolder) / file.key()) {
        listed.insert(path /= part);
      }
    }
    for (const auto& path : listed) {
      if (path.is_absolute() || std::ranges::count(path, std::filesystem::path("..")) > 0 ||
          (is_symlink(folder / path) && is_directory(folder / path))) {
        return std::nullopt;  // the path leads out of the checkpoint
      }
      found.files.push_back(path);
    }
    return found;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

// A failure to remove a file does not end the run. Over NFS, a file that is being read stays.
void Pruner::erase(std::filesystem::path folder, const Removable& checkpoint,
                   const std::filesystem::path& hidden) {
  std::error_code error;
  const std::set listed(checkpoint.files.begin(), checkpoint.files.end());
  bool is_all_ours = true;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    is_all_ours = is_all_ours && listed.contains(entry->path().lexically_relative(folder));
  }
  // One rename removes the checkpoint atomically, unless it holds other files, which must stay.
  if (is_all_ours && !error) {
    const auto moved = hidden / fmt::format("pruned-{}", folder.filename().string());
    rename(folder, moved, error);
    folder = error ? folder : moved;
  }
  for (const auto& file : checkpoint.files) {
    remove(folder / file, error);
  }
  remove(folder, error);
}

void Pruner::prune(const SaverOptions& options, const Info& newest,
                   const std::filesystem::path& hidden) {
  if (!newest.by_clock && !options.keep_last) {
    return;
  }
  const auto all = list_checkpoints(options.folder);
  // Only earlier checkpoints are pruned. A folder that was renamed by hand may sort after `newest`.
  const auto own = std::ranges::find(all, options.folder / folder_name(newest.iteration));
  if (own == all.end()) {
    return;
  }
  int64_t kept = std::ranges::count(options.spared, newest.iteration) > 0 ? 0 : 1;
  for (auto path = std::make_reverse_iterator(own); path != all.rend(); ++path) {
    if (std::ranges::count(options.spared, path->filename().string(), folder_name) > 0) {
      continue;
    }
    if (!known_.contains(*path)) {
      known_[*path] = examine(*path);
    }
    if (const auto& old = known_[*path];
        old && (old->by_clock || (!newest.by_clock && ++kept > *options.keep_last))) {
      erase(*path, *old, hidden);
      known_.erase(*path);
    }
  }
}

}  // namespace vitpar::checkpoint
