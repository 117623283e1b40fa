// Holds rank 0 of a program at a chosen file, so that a test knows in which phase the job is.
//
// VITPAR_GATE_PATHS is a list with commas. Once the process has opened a path that contains each
// in turn, it makes VITPAR_GATE/reached and waits for VITPAR_GATE/open. If `pipe` or `full` is
// there too, standard output then becomes a closed pipe or a full disk.

#undef _FORTIFY_SOURCE  // which would define `open` inline

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <string_view>

namespace {

bool is_at_gate(std::string_view path) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const char* list = std::getenv("VITPAR_GATE_PATHS");
  const char* rank = std::getenv("RANK");
  static std::string_view awaited = list != nullptr ? list : "";
  const std::string_view next = awaited.substr(0, awaited.find(','));
  if (next.empty() || (rank != nullptr && rank[0] != '0') ||
      path.find(next) == std::string_view::npos) {
    return false;
  }
  awaited.remove_prefix(std::min(next.size() + 1, awaited.size()));
  return awaited.empty();
}

void pass_gate(const char* path) {
  if (!is_at_gate(path)) {
    return;
  }
  const std::string gate = std::getenv("VITPAR_GATE");
  const auto has = [&](const char* name) { return access((gate + name).c_str(), F_OK) == 0; };
  mkdir((gate + "/reached").c_str(), 0700);
  while (has("/reached") && !has("/open")) {
    usleep(2000);
  }
  if (std::array<int, 2> ends{}; has("/pipe") && pipe(ends.data()) == 0) {
    close(ends[0]);
    dup2(ends[1], STDOUT_FILENO);
  } else if (has("/full")) {
    dup2(openat(AT_FDCWD, "/dev/full", O_WRONLY), STDOUT_FILENO);
  }
}

}  // namespace

#pragma GCC visibility push(default)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  pass_gate(path);
  return openat(AT_FDCWD, path, flags, mode);
}

// A file stream calls one of these two.
extern "C" FILE* fopen(const char* path, const char* mode) { return fopen64(path, mode); }

extern "C" FILE* fopen64(const char* path, const char* mode) {
  pass_gate(path);
  return reinterpret_cast<decltype(&fopen64)>(dlsym(RTLD_NEXT, "fopen64"))(path, mode);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#pragma GCC visibility pop
