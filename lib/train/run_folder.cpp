// Tells the files that vitpar has written in --save from those of the user.

#include "run_folder.h"

#include <fmt/format.h>

#include "checkpoint/manifest.h"
#include "io/files.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/config/values.h"

namespace vitpar::train {
namespace {

constexpr const char* kRunSettingsName = "settings.yaml";

bool is_name_taken(const std::filesystem::path& path) { return exists(symlink_status(path)); }

// Nothing for a link, a folder or a large file, none of which vitpar has written.
std::string small_plain_file(const std::filesystem::path& path) {
  return is_regular_file(symlink_status(path)) && file_size(path) < (1U << 24) ? io::read_file(path)
                                                                               : "";
}

// The first line has the checksum of the others, so a file that was edited is its editor's.
std::string signed_settings(std::string_view yaml) {
  return fmt::format("# vitpar replaces this file with each job, unless it is edited. {:08x}\n{}",
                     io::checksum(yaml), yaml);
}

bool holds_signed_settings(const std::filesystem::path& path) {
  const std::string text = small_plain_file(path);
  return text == signed_settings(std::string_view(text).substr(text.find('\n') + 1));
}

}  // namespace

bool RunFolder::is_finished() const {
  const std::string text = small_plain_file(marker());
  // The checkpoints may have been deleted, to start again. Earlier versions signed no settings.
  const auto has_had_a_run = [&] {
    return checkpoint::find_checkpoint(folder_) ||
           holds_signed_settings(folder_ / kRunSettingsName) ||
           small_plain_file(folder_ / kRunSettingsName).starts_with("## ");
  };
  return text.size() > 1 && text.find_first_not_of("0123456789") == text.size() - 1 &&
         text.back() == '\n' && has_had_a_run();
}

void RunFolder::refuse_foreign_marker() const {
  require(!is_name_taken(marker()) || is_finished(), marker().string(),
          " was not written by vitpar, which marks a finished run with that name; rename it, or "
          "--save elsewhere");
}

std::string RunFolder::begin(config::Settings settings) const {
  // Given back as --config, the file must not wave the next change through.
  settings.allow_changed_data = false;
  settings.origins.erase("allow-changed-data");
  if (is_finished()) {
    remove(marker());
  }
  auto path = folder_ / kRunSettingsName;
  for (int number = 1; is_name_taken(path) && !holds_signed_settings(path); ++number) {
    path.replace_filename(fmt::format("settings.{}.yaml", number));
  }
  io::write_file(path, signed_settings(config::to_yaml(settings)));
  return path.filename() == kRunSettingsName
             ? ""
             : fmt::format("{} stays as it is; this job's settings are in {}",
                           (folder_ / kRunSettingsName).string(), path.string());
}

void RunFolder::finish(int64_t iteration) const {
  if (!is_name_taken(marker())) {
    io::write_file(marker(), fmt::format("{}\n", iteration));
  }
}

}  // namespace vitpar::train
