// The table of launchers and their environment variables, and the search for the innermost one.

#include "vitpar/dist/launchers.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <sstream>
#include <vector>

#include "vitpar/core/error.h"
#include "vitpar/dist/job.h"

namespace vitpar::dist {
namespace {

// Environment variables with the same meaning. The first that is set is used.
using Names = std::vector<const char*>;

struct Launcher {
  const char* name;
  Names marks;  // any of these shows that the launcher is an ancestor of this process
  Names rank, size, local_rank, local_size;
  Names key;  // their values, joined, identify the job
};

// Where the process's ancestors do not tell which launcher is innermost, the earlier entry wins.
// Scripts export RANK and WORLD_SIZE to count nodes, so without LOCAL_RANK those come last.
const std::vector<Launcher> kLaunchers{
    {"vitpar launch",
     {kStoreFileVariable},
     {"RANK"},
     {"WORLD_SIZE"},
     {"LOCAL_RANK"},
     {"LOCAL_WORLD_SIZE"}},
    {"torchrun",
     {"TORCHELASTIC_RUN_ID", "LOCAL_RANK"},
     {"RANK"},
     {"WORLD_SIZE"},
     {"LOCAL_RANK"},
     {"LOCAL_WORLD_SIZE"}},
    {"Open MPI",
     {"OMPI_COMM_WORLD_SIZE"},
     {"OMPI_COMM_WORLD_RANK"},
     {"OMPI_COMM_WORLD_SIZE"},
     {"OMPI_COMM_WORLD_LOCAL_RANK"},
     {"OMPI_COMM_WORLD_LOCAL_SIZE"},
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"}},
    {"MPICH",
     {"MPI_LOCALRANKID"},
     {"PMI_RANK", "PMI_ID"},
     {"PMI_SIZE"},
     {"MPI_LOCALRANKID"},
     {"MPI_LOCALNRANKS"}},
    {"PALS",
     {"PALS_RANKID", "PALS_LOCAL_RANKID", "PMI_LOCAL_RANK"},
     {"PALS_RANKID", "PMI_RANK", "PMIX_RANK"},
     {"PMI_SIZE"},
     {"PALS_LOCAL_RANKID", "PMI_LOCAL_RANK"},
     {"PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"},
     {"PALS_APID"}},
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, but is not a job step.
    {"srun",
     {"SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID", "SLURM_STEPID"},
     {"SLURM_PROCID"},
     {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"},
     {"SLURM_LOCALID"},
     {},
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"a PMI launcher", {"PMI_SIZE"}, {"PMI_RANK"}, {"PMI_SIZE"}},
    {"WORLD_SIZE", {"WORLD_SIZE"}, {"RANK"}, {"WORLD_SIZE"}, {"LOCAL_RANK"}, {"LOCAL_WORLD_SIZE"}}};

const char* first_set(const Names& names) {
  const auto found = std::ranges::find_if(names, [](const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0';
  });
  return found == names.end() ? nullptr : *found;
}

std::string variable(const Names& names) {
  const char* name = first_set(names);
  return name == nullptr ? "" : std::getenv(name);
}

std::optional<int> number(const Names& names, int least,
                          int most = std::numeric_limits<int>::max()) {
  const std::string text = variable(names);
  if (text.empty()) {
    return std::nullopt;
  }
  int value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, status] = std::from_chars(text.data(), end, value);
  require(status == std::errc() && stop == end && value >= least && value <= most, "the variable ",
          first_set(names), " is '", text, "'; it must be a whole number from ", least, " to ",
          most);
  return value;
}

// The distinct hosts of PBS_NODEFILE, in order.
std::vector<std::string> pbs_hosts() {
  const std::string path = variable({"PBS_NODEFILE"});
  std::vector<std::string> hosts;
  std::ifstream file(path);
  for (std::string host; file >> host;) {
    if (std::ranges::count(hosts, host) == 0) {
      hosts.push_back(host);
    }
  }
  return hosts;
}

// Reads this node's number of tasks from a list such as "8(x2),4".
std::optional<int> slurm_local_size() {
  std::istringstream list(
      variable({"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"}));
  int node = number({"SLURM_NODEID"}, 0).value_or(0);
  std::optional<int> tasks;
  for (std::string item; node >= 0 && std::getline(list, item, ',');) {
    std::istringstream parts(item);
    int repeats = 1;
    parts >> tasks.emplace();
    if (item.find("(x") != std::string::npos) {
      parts.ignore(2) >> repeats;
    }
    node -= repeats;
  }
  return tasks > 0 ? tasks : std::nullopt;
}

// The nearest ancestor that does not have this process's value of a variable, and so has set it.
struct Setter {
  int generations = 0;
  pid_t process = getppid();
};

Setter setter_of(const char* name) {
  const std::string wanted = fmt::format("{}={}", name, variable({name}));
  for (Setter setter;; ++setter.generations) {
    std::ifstream environment(fmt::format("/proc/{}/environ", setter.process));
    std::string entry;
    while (std::getline(environment, entry, '\0') && entry != wanted) {
    }
    if (!environment) {
      return setter;
    }
    std::ifstream status(fmt::format("/proc/{}/status", setter.process));
    while (status >> entry && entry != "PPid:") {
    }
    if (!(status >> setter.process)) {
      return setter;
    }
  }
}

bool is_present(const Launcher& launcher) {
  // Slurm gives the highest step numbers to batch scripts and interactive shells.
  const bool is_step = variable({"SLURM_STEP_ID", "SLURM_STEPID"}).size() < 10;
  const std::string_view name = launcher.name;
  return first_set(launcher.marks) != nullptr && (name != "srun" || is_step) &&
         (name != "torchrun" || first_set(launcher.size) != nullptr);
}

Place place_under(const Launcher& launcher) {
  const std::string_view name = launcher.name;
  Place place{.launcher = launcher.name,
              .local_rank = number(launcher.local_rank, 0),
              .local_size = name == "srun" ? slurm_local_size() : number(launcher.local_size, 1)};
  auto size = number(launcher.size, 1);
  if (!size && name == "PALS") {
    const auto hosts = static_cast<int>(pbs_hosts().size());
    size = hosts > 0 && place.local_size ? *place.local_size * hosts
                                         : number({"SLURM_STEP_NUM_TASKS"}, 1);
    require(size.has_value(),
            "PALS does not say how many ranks there are; set PMI_SIZE, or make "
            "PBS_NODEFILE readable on every machine");
  }
  require(size.has_value(), first_set(launcher.marks), " is set, but ", launcher.size[0],
          " is not");
  place.size = *size;
  const auto rank = number(launcher.rank, 0, place.size - 1);
  require(rank || place.size == 1, "the job has ", place.size, " ranks, but ", launcher.rank[0],
          " is not set");
  place.rank = rank.value_or(0);
  if (place.local_size) {
    place.local_size = std::min(*place.local_size, place.size);
  }
  for (const char* part : launcher.key) {
    place.key += first_set({part}) != nullptr ? variable({part}) + "/" : "";
  }
  if (name == "MPICH" && place.local_size == place.size) {  // MPICH does not name its jobs
    place.key = fmt::to_string(setter_of("MPI_LOCALRANKID").process);
  }
  return place;
}

}  // namespace

std::string first_host(std::string_view node_list) {
  std::string host;
  for (size_t at = 0; at < node_list.size() && node_list[at] != ','; ++at) {
    if (node_list[at] == '[') {
      const size_t close = node_list.find(']', at);
      require(close != std::string_view::npos, "the node list '", node_list, "' lacks a ]");
      host += node_list.substr(at + 1, node_list.find_first_of("-,]", at) - at - 1);
      at = close;
    } else {
      host += node_list[at];
    }
  }
  return host;
}

Place find_place() {
  std::vector<std::pair<int, const Launcher*>> present;
  for (const Launcher& launcher : kLaunchers) {
    if (is_present(launcher)) {
      const char* rank = first_set(launcher.rank);
      present.emplace_back(
          setter_of(rank != nullptr ? rank : first_set(launcher.marks)).generations, &launcher);
    }
  }
  if (present.empty()) {
    const std::string tasks = variable({"SLURM_NTASKS"});
    return {.note = tasks.empty() || tasks == "1"
                        ? ""
                        : fmt::format("Slurm has given this job {} tasks, but srun has not started "
                                      "this process; it runs alone",
                                      tasks)};
  }
  const Launcher& innermost = first_set({kStoreFileVariable}) != nullptr
                                  ? kLaunchers[0]
                                  : *std::ranges::min(present).second;
  Place place = place_under(innermost);

  // A wrapper may have copied the rank and the size from the launcher around it, and no more.
  for (const auto& [generations, outer] : present) {
    if (!place.local_size && variable(outer->rank) == variable(innermost.rank) &&
        variable(outer->size) == variable(innermost.size)) {
      const Place other = place_under(*outer);
      place.local_rank = place.local_rank ? place.local_rank : other.local_rank;
      place.local_size = other.local_size;
      place.key = other.key;
    }
  }
  if (place.key.empty()) {
    place.key = variable({"SLURM_JOB_ID", "PBS_JOBID"});
  }
  place.port = number({"MASTER_PORT"}, 1, std::numeric_limits<uint16_t>::max());
  place.master = variable({"MASTER_ADDR"});
  if (place.master.empty()) {
    // An MPI launcher's own step leaves out the machine on which it was started.
    place.master = first_host(
        variable({place.launcher == "srun" ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST",
                  "SLURM_JOB_NODELIST", "SLURM_NODELIST"}));
  }
  if (const auto hosts = place.master.empty() ? pbs_hosts() : std::vector<std::string>();
      !hosts.empty()) {
    place.master = hosts.front();
  }
  return place;
}

}  // namespace vitpar::dist
