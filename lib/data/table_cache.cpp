// One process builds a table under a file lock, and every process then memory-maps the file.

#include "table_cache.h"

#include <fmt/format.h>

#include <chrono>
#include <optional>
#include <thread>

#include "io/files.h"
#include "token_file.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// A smaller table is built in less time than a shared file system takes to find it.
constexpr int64_t kSmallestCachedTable = 1 << 22;
// After this time, the process that holds the lock is assumed to have stalled.
constexpr std::chrono::minutes kBuilderPatience{30};

std::vector<std::filesystem::path> default_cache_folders(const std::string& data_path) {
  std::vector folders{std::filesystem::absolute(data_path).parent_path() / "vitpar-cache"};
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache != '\0') {
    folders.push_back(std::filesystem::path(cache) / "vitpar");
  } else if (const char* home = std::getenv("HOME")) {
    folders.push_back(std::filesystem::path(home) / ".cache/vitpar");
  }
  return folders;
}

// A file is its key, as text, and then the words.
std::optional<Table> map_table(const std::filesystem::path& path, const std::string& header,
                               int64_t size) {
  std::error_code absent;
  if (std::filesystem::file_size(path, absent) != header.size() + 4 * size) {
    return std::nullopt;
  }
  try {
    const auto file = std::make_shared<io::MappedFile>(path);
    if (!file->bytes().starts_with(header)) {
      return std::nullopt;
    }
    const auto* words = reinterpret_cast<const uint32_t*>(file->bytes().data() + header.size());
    return Table{file, {words, static_cast<size_t>(size)}, path};
  } catch (const InputError&) {
    return std::nullopt;  // unreadable, such as another user's file
  }
}

std::shared_ptr<std::vector<uint32_t>> new_table_words(int64_t size) {
  try {
    return std::make_shared<std::vector<uint32_t>>(size);
  } catch (const std::bad_alloc&) {
    throw InputError(
        fmt::format("the order of this run's samples takes {:.1f} GiB, which is more than this "
                    "process may have; shorten the run, or give it more memory",
                    static_cast<double>(size) / 0x1p28));
  }
}

}  // namespace

Table TableCache::get(const std::string& key, int64_t size,
                      const std::function<void(std::span<uint32_t>)>& build) const {
  Table built;
  const auto in_memory = [&] {
    if (!built.owner) {
      const auto words = new_table_words(size);
      build(*words);
      built = {words, *words};
    }
    return built;
  };
  if (folder.empty() && size < kSmallestCachedTable) {
    return in_memory();
  }
  std::string header = fmt::format("vitpar sample table 1\n{}\n", key);
  header.resize(round_up(std::ssize(header), 64), '\n');
  const std::string name = fmt::format("{:016x}.table", fingerprint_of(header));
  const auto folders = folder.empty() ? default_cache_folders(data_path)
                                      : std::vector<std::filesystem::path>{folder};
  for (const auto& place : folders) {
    if (const auto table = map_table(place / name, header, size)) {
      return *table;
    }
  }
  for (const auto& place : folders) {
    try {
      std::filesystem::create_directories(place);
      const io::FileLock lock(place / (name + ".lock"));
      const auto deadline = std::chrono::steady_clock::now() + kBuilderPatience;
      while (lock.try_lock() == io::FileLock::State::busy &&
             std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
      }
      if (const auto table = map_table(place / name, header, size)) {
        return *table;
      }
      io::OutputFile file(place / name);
      file.write(header);
      file.write(io::bytes_of(in_memory().words));
      file.commit();
      return map_table(place / name, header, size).value_or(built);
    } catch (const std::runtime_error& cause) {
      require(folder.empty(), "--data-cache-path ", folder, ": ", cause.what());
    }
  }
  return in_memory();
}

}  // namespace vitpar::data
