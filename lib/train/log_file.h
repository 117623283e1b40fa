#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace vitpar::train {

// A file that grows by whole records, which others may read meanwhile.
class LogFile {
 public:
  // Makes the folders on the way. If the file holds something, `make_room` is called first. Errors
  // name `flag`, and here they are InputErrors.
  LogFile(
      std::string flag, std::filesystem::path path, const std::function<void()>& make_room = [] {});

  void write(std::string_view record);

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::string flag_;
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, Close> file_;
};

// Renames metrics.jsonl to metrics.1.jsonl, or to the first such name that is free.
std::filesystem::path move_to_numbered_name(const std::filesystem::path& path);

}  // namespace vitpar::train
