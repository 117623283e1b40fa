// Finds the mapped data files in /proc/self/maps, polls their size and time, and handles SIGBUS.

#include "mapped_files.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>
#include <sstream>

#include "vitpar/core/error.h"

namespace vitpar::train {
namespace {

// A data blend may have thousands of files, so each call checks only this many, in turn.
constexpr size_t kMappingsPerLook = 64;

// For the signal handler. A program has one trainer at a time.
std::atomic<MappedFiles*> guarded_mappings = nullptr;
uintptr_t guarded_page_bytes = 0;

bool is_same_instant(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

}  // namespace

std::string MappedFiles::list() {
  std::ostringstream text;
  text << std::ifstream("/proc/self/maps").rdbuf();
  return text.str();
}

MappedFiles::MappedFiles(const std::string& before) {
  std::set<std::string> known;
  std::istringstream earlier(before);
  for (std::string line; std::getline(earlier, line);) {
    known.insert(line);
  }
  std::set<std::string> libraries;
  std::istringstream lines(list());
  for (std::string line; std::getline(lines, line);) {
    Mapping mapping;
    char dash = 0;
    std::string access;
    std::istringstream(line) >> std::hex >> mapping.begin >> dash >> mapping.end >> access;
    mapping.path = line.substr(std::min(line.find('/'), line.size()));
    if (access.find('x') != std::string::npos) {
      libraries.insert(mapping.path);
    } else if (access.starts_with("r--") && !mapping.path.empty() && !known.contains(line)) {
      ::stat(mapping.path.c_str(), &mapping.status);
      mappings_.push_back(mapping);
    }
  }
  std::erase_if(mappings_, [&](const Mapping& one) { return libraries.contains(one.path); });
  guarded_mappings = this;
}

MappedFiles::~MappedFiles() {
  MappedFiles* self = this;
  guarded_mappings.compare_exchange_strong(self, nullptr);
}

bool MappedFiles::has_changed(Mapping& mapping) {
  struct stat now{};
  struct stat& known = mapping.status;
  if (::stat(mapping.path.c_str(), &now) != 0 || now.st_ino != known.st_ino) {
    return false;
  }
  // `touch`, with which users keep a scratch folder from being purged, makes both times equal.
  if (is_same_instant(now.st_mtim, now.st_atim)) {
    known.st_mtim = now.st_mtim;
  }
  return now.st_size != known.st_size || !is_same_instant(now.st_mtim, known.st_mtim);
}

std::optional<std::string> MappedFiles::find_change() {
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; !change_ && i < std::min(mappings_.size(), kMappingsPerLook); ++i) {
    if (Mapping& mapping = mappings_[next_++ % mappings_.size()]; has_changed(mapping)) {
      change_ = mapping.path + " was rewritten or cut short while the run was reading it";
    }
  }
  if (const Mapping* lost = lost_; lost != nullptr && !change_) {
    change_ = lost->path + " was cut short, or its disk failed, while the run was reading it";
  }
  return change_;
}

void MappedFiles::survive_bus_errors() {
  guarded_page_bytes = sysconf(_SC_PAGESIZE);
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int number, siginfo_t* fault, void* /*context*/) {
    if (fault->si_code != BUS_ADRERR) {
      std::signal(number, SIG_DFL);
      raise(number);
      return;
    }
    const auto address = reinterpret_cast<uintptr_t>(fault->si_addr);
    MappedFiles* files = guarded_mappings;
    for (size_t i = 0; files != nullptr && i < files->mappings_.size(); ++i) {
      if (const Mapping& mapping = files->mappings_[i];
          mapping.begin <= address && address < mapping.end) {
        files->lost_ = &mapping;
        const uintptr_t within = address % guarded_page_bytes;
        if (mmap(static_cast<char*>(fault->si_addr) - within, mapping.end - address + within,
                 PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
          return;
        }
      }
    }
    constexpr std::string_view kText =
        "error: a mapped file was cut short, or its disk or /dev/shm failed, while it was in use\n";
    _exit(write(STDERR_FILENO, kText.data(), kText.size()) > 0 && files == nullptr ? 2 : 1);
  };
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace vitpar::train
