// The software and the hardware that a job runs on, and which ranks share what.

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/utsname.h>
#include <torch/version.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <map>

#include "io/units.h"
#include "process/machine.h"
#include "survey.h"

#ifdef VITPAR_WITH_NCCL
// Declared here because its header includes NCCL's, which only the back end is compiled with.
namespace c10d {
std::string getNcclVersion();
}
#endif

namespace vitpar::train::survey {
namespace {

std::string first_line_of(const std::string& path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

// Returns the cores that this thread may run on. Hyperthreads of one core have one name.
std::set<std::string> physical_cores() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) {
      const std::string siblings = first_line_of(
          fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
      cores.insert(siblings.empty() ? fmt::to_string(cpu) : siblings);
    }
  }
  return cores;
}

// Whether the node's ranks put more threads on this rank's cores than there are cores, assuming
// that each rank's threads spread evenly over the cores that it may use.
bool shares_a_core(const dist::Group& node) {
  const auto own = physical_cores();
  double threads = 0;
  for (const Json& rank : share(node, {{"threads", at::get_num_threads()}, {"cores", own}})) {
    const auto cores = rank["cores"].get<std::vector<std::string>>();
    const auto common =
        std::ranges::count_if(cores, [&](const std::string& core) { return own.contains(core); });
    threads += rank["threads"].get<double>() * static_cast<double>(common) /
               static_cast<double>(std::max<size_t>(cores.size(), 1));
  }
  return threads > static_cast<double>(own.size()) + 1e-6;
}

bool shares_a_gpu(const dist::Group& node) {
  const std::string id = dist::device_info(node.device()).id;
  const Json own = id.empty() ? node.device().str() : id;
  const auto all = share(node, own);
  return std::count(all.begin(), all.end(), own) > 1;
}

Json software(const utsname& system) {
  Json versions{
      {"vitpar", VITPAR_VERSION},
      {"libtorch", TORCH_VERSION},
      {"compiler", __VERSION__},
      {"system", fmt::format("{} {} {}", system.sysname, system.release, system.machine)}};
#ifdef VITPAR_WITH_CUDA
  const auto cuda = at::detail::getCUDAHooks().versionCUDART();
  versions["cuda"] = fmt::format("{}.{}", cuda / 1000, cuda % 1000 / 10);
#endif
#ifdef VITPAR_WITH_NCCL
  versions["nccl"] = c10d::getNcclVersion();
#endif
  return versions;
}

// Returns only the variables that steer the back ends and the threads, since users share the file.
Json steering_variables() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    for (const char* prefix : {"NCCL_", "TORCH_NCCL_", "GLOO_", "OMP_", "ATEN_", "CUDA_VISIBLE_",
                               "CUDA_DEVICE_", "CUBLAS_"}) {
      if (const size_t equals = text.find('='); text.starts_with(prefix)) {
        variables[text.substr(0, equals)] = text.substr(equals + 1);
      }
    }
  }
  return variables;
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts));
  return text.data();
}

// Containers on different machines may have one name, so the address counts too.
void find_nodes(Survey& s, const std::string& host, const std::string& address) {
  std::map<std::string, int> numbers;
  for (const Json& rank : share(s.world.all(), {{"host", host}, {"address", address}})) {
    const int node = numbers.try_emplace(rank.dump(), numbers.size()).first->second;
    s.nodes.resize(numbers.size());
    s.nodes[node].push_back(static_cast<int>(s.members.size()));
    s.members.push_back({.host = rank["host"].get<std::string>(),
                         .node = node,
                         .place = static_cast<int>(s.nodes[node].size()) - 1});
  }
}

void describe_hardware(Survey& s) {
  const at::Device device = s.world.device();
  const dist::DeviceInfo info = dist::device_info(device);
  const dist::Group node = s.world.group(s.nodes[s.own().node]).named("node");
  Json own{{"rank", s.world.rank()},
           {"node", s.own().node},
           {"device", device.str()},
           {"device_name", s.on_cpu() ? cpu_info("model name") : info.name},
           {"device_memory_bytes", info.memory_bytes},
           {"threads", at::get_num_threads()},
           {"shares_device", s.on_cpu() ? shares_a_core(node) : shares_a_gpu(node)},
           {"types", matrix_types(device)}};
  if (info.peak_flops > 0) {
    own["peak_flops_per_second"] = info.peak_flops;
  }
  if (s.own().place == 0) {
    own["machine"] = {{"node", s.own().node},
                      {"host", s.own().host},
                      {"ranks", node.size()},
                      {"cpu", cpu_info("model name")},
                      {"cpu_capability", at::get_cpu_capability()},
                      {"logical_cpus", sysconf(_SC_NPROCESSORS_ONLN)},
                      {"memory_bytes", dist::device_info(at::kCPU).memory_bytes},
                      {"nvidia_driver", first_line_of("/sys/module/nvidia/version")}};
  }
  s.figures["nodes"] = Json::array();
  for (Json& rank : share(s.world.all(), own)) {
    Member& member = s.members[rank["rank"].get<int>()];
    member.shares = rank["shares_device"].get<bool>();
    member.types = rank["types"].get<std::vector<std::string>>();
    if (member.place == 0) {
      s.figures["nodes"].push_back(rank["machine"]);
    }
    rank.erase("types");
    rank.erase("machine");
    s.figures["ranks"].push_back(std::move(rank));
  }
}

}  // namespace

void list_machines(Survey& survey, const std::string& address) {
  Survey& s = survey;
  utsname system{};
  uname(&system);
  find_nodes(s, system.nodename, address);
  const std::string backend = s.world.all().backend();
  s.figures = {{"started", utc_now()},
               {"versions", software(system)},
               {"environment", steering_variables()},
               {"job",
                {{"ranks", s.world.size()},
                 {"nodes", s.nodes.size()},
                 {"device", c10::DeviceTypeName(s.world.device().type(), /*lower_case=*/true)},
                 {"backend", backend}}}};
  describe_hardware(s);

  const Json& first = s.figures["ranks"][0];
  s.say(fmt::format("vitpar {} on LibTorch {}: {} rank{} on {} node{}{}", VITPAR_VERSION,
                    TORCH_VERSION, s.world.size(), s.world.size() == 1 ? "" : "s", s.nodes.size(),
                    s.nodes.size() == 1 ? "" : "s", s.world.size() == 1 ? "" : " over " + backend));
  s.say(fmt::format(
      "{}: {} with {}, threads: {}", s.name(0), first["device_name"].get<std::string>(),
      io::in_bytes(first["device_memory_bytes"].get<double>()), first["threads"].get<int>()));
}

}  // namespace vitpar::train::survey
