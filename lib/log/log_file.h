#pragma once

// A log file that grows by whole records, so that other programs can read it meanwhile.

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace vitpar::train {

class LogFile {
 public:
  // Creates the parent folders. If the file is not empty, `make_room` is called first. Errors name
  // `flag`, and the constructor's are InputErrors.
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
