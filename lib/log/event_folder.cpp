// Finds the TensorBoard folder of a run from the names of the event files that are already there.

// A file's name says whose it is: events.out.tfevents.SECONDS.MICROSECONDS.PID.OWNER. TensorBoard
// reads a folder's files in the order of their names.

#include "event_folder.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <optional>
#include <vector>

#include "vitpar/core/error.h"

namespace vitpar::train {
namespace {

constexpr std::string_view kEventsPrefix = "events.out.tfevents.";
constexpr std::string_view kEvaluationOwner = "evaluation-";  // and its iteration

struct StoredEvents {
  std::filesystem::path path;
  std::string stem;                  // the name, up to the owner
  std::optional<std::string> owner;  // empty for a run without a name; none for another program
};

std::string events_owner(std::string run) {
  std::ranges::replace_if(run, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return run.substr(0, 100);
}

std::string events_name(const std::string& stem, const std::string& owner) {
  return owner.empty() ? stem : fmt::format("{}.{}", stem, owner);
}

StoredEvents stored_events(const std::filesystem::path& path) {
  const std::string name = path.filename();
  size_t end = kEventsPrefix.size() - 1;
  for (int number = 0; number < 3; ++number) {
    if (!name.starts_with(kEventsPrefix) || end == name.size()) {
      return {path};
    }
    end = std::min(name.find_first_not_of("0123456789", end + 1), name.size());
    if (end < name.size() && name[end] != '.') {
      return {path};
    }
  }
  return {path, name.substr(0, end), name.substr(std::min(end + 1, name.size()))};
}

// Returns the event files in the folder and in its direct subfolders, oldest first.
std::vector<StoredEvents> events_under(const std::filesystem::path& root) {
  std::vector<StoredEvents> found;
  std::filesystem::recursive_directory_iterator entry(
      root, std::filesystem::directory_options::skip_permission_denied);
  for (; entry != std::filesystem::end(entry); ++entry) {
    if (entry.depth() > 0) {
      entry.disable_recursion_pending();
    }
    if (entry->path().filename().string().find("tfevents") != std::string::npos) {
      found.push_back(stored_events(entry->path()));
    }
  }
  std::ranges::sort(found, {}, &StoredEvents::stem);
  return found;
}

class EventFolders {
 public:
  explicit EventFolders(const std::filesystem::path& root) : root_(root / "") {
    create_directories(root_);
    files_ = events_under(root_);
  }

  std::filesystem::path for_run(const ReporterOptions& options, const std::string& owner) const {
    if (!options.resumed_iteration) {
      return unused("run");
    }
    if (const StoredEvents* own = latest_of(owner)) {
      return folder_of(*own);
    }
    const StoredEvents* parent = latest_of(events_owner(options.resumed_run));
    if (parent == nullptr) {
      // Earlier versions put no name on their files.
      parent = latest_of("");
      if (parent != nullptr && options.run == options.resumed_run &&
          std::ranges::all_of(files_in(folder_of(*parent)),
                              [](const auto& file) { return file.owner == ""; })) {
        return folder_of(*parent);
      }
      return unused("run");
    }
    const auto folder = unused("run");
    for (const StoredEvents& file : files_in(folder_of(*parent))) {
      if (file.owner) {
        copy_file(file.path, folder / events_name(file.stem, owner));
      }
    }
    return folder;
  }

  // Evaluations of one checkpoint after another make a curve of their own.
  std::filesystem::path for_evaluation(int64_t iteration) const {
    for (auto file = files_.rbegin(); file != files_.rend(); ++file) {
      if (const std::string owner = file->owner.value_or(""); owner.starts_with(kEvaluationOwner)) {
        int64_t earlier = iteration;
        std::from_chars(owner.data() + kEvaluationOwner.size(), owner.data() + owner.size(),
                        earlier);
        return earlier < iteration ? folder_of(*file) : unused("evaluation");
      }
    }
    return unused("evaluation");
  }

 private:
  static std::filesystem::path folder_of(const StoredEvents& file) {
    return file.path.parent_path() / "";
  }

  std::vector<StoredEvents> files_in(const std::filesystem::path& folder) const {
    auto files = files_;
    std::erase_if(files, [&](const StoredEvents& file) { return folder_of(file) != folder; });
    return files;
  }

  const StoredEvents* latest_of(const std::string& owner) const {
    const auto found = std::find_if(files_.rbegin(), files_.rend(),
                                    [&](const StoredEvents& file) { return file.owner == owner; });
    return found == files_.rend() ? nullptr : &*found;
  }

  std::filesystem::path unused(std::string_view kind) const {
    if (files_in(root_).empty()) {
      return root_;
    }
    for (int number = 2;; ++number) {
      auto folder = root_ / fmt::format("{}-{}", kind, number);
      if (!exists(symlink_status(folder)) && create_directory(folder)) {
        return folder;
      }
    }
  }

  std::filesystem::path root_;
  std::vector<StoredEvents> files_;
};

}  // namespace

std::filesystem::path place_event_file(const ReporterOptions& options) {
  const std::string owner = options.only_adds
                                ? fmt::format("{}{}", kEvaluationOwner, options.total_iterations)
                                : events_owner(options.run);
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string stem = fmt::format("{}{:.6f}.{}", kEventsPrefix, now.count(), getpid());
  try {
    const EventFolders folders(options.tensorboard_dir);
    return (options.only_adds ? folders.for_evaluation(options.total_iterations)
                              : folders.for_run(options, owner)) /
           events_name(stem, owner);
  } catch (const std::filesystem::filesystem_error& error) {
    throw InputError(fmt::format("cannot write --tensorboard-dir {}: {}",
                                 options.tensorboard_dir.string(), error.code().message()));
  }
}

}  // namespace vitpar::train
