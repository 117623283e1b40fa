// Turns a survey's figures into `Hardware`, whether they come from a file or from this job.

#include "figures.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>

#include "io/files.h"
#include "survey.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::train {
namespace {

// The self-test writes under 1 KiB for each rank.
constexpr size_t kLargestFigures = size_t{32} << 20;

constexpr double kBriefStretchSeconds = 0.04;

class FigureReader {
 public:
  FigureReader(const std::string& text, std::string name) : name_(std::move(name)) {
    try {
      root_ = YAML::Load(text);
    } catch (const YAML::Exception& error) {
      refuse(error.mark, fmt::format("it is not valid YAML ({})", error.msg));
    }
    if (!root_.IsMap() || !std::as_const(root_)["job"]) {
      refuse(YAML::Mark::null_mark(), "it is not a file of vitpar selftest");
    }
  }

  Hardware read(bool tf32) const {
    if (root_["format"] && number(root_, "format") != 1) {
      refuse(root_["format"].Mark(), "its format is not 1, so a later vitpar has written it");
    }
    const YAML::Node rank = rows(root_, "ranks")[0];
    const YAML::Node node = rows(root_, "nodes")[0];
    Hardware found = typical_hardware(word(child(root_, "job"), "device") == "cpu", tf32);
    found.name = name_;
    found.ranks_per_node = count(node, "ranks");
    found.threads = count(rank, "threads");
    found.cores = count(node, "logical_cpus");
    found.device_bytes = number(rank, "device_memory_bytes") /
                         static_cast<double>(found.is_cpu ? found.ranks_per_node : 1);
    found.peak_flops = number_or(rank, "peak_flops_per_second", 0);
    found.memory_bytes_per_second = number(child(root_, "memory_bytes_per_second"), "median");
    found.operation_seconds = number_or(root_, "operation_seconds", found.operation_seconds);
    found.overlap_cost = number_or(root_, "overlap_cost", found.overlap_cost, {0, 1});
    found.speeds[at::kDouble] = speeds({"fp64", "fp32"}, found, at::kDouble);
    found.speeds[at::kFloat] = speeds({tf32 ? "tf32" : "fp32", "fp32"}, found, at::kFloat);
    found.speeds[at::kBFloat16] = speeds({"bf16", "fp16", "fp32"}, found, at::kBFloat16);
    found.speeds[at::kHalf] = speeds({"fp16", "bf16", "fp32"}, found, at::kHalf);
    found.has_assumed_speeds = !root_["operations"];
    read_network("within_node", found.within_node);
    read_network("between_nodes", found.between_nodes);
    return found;
  }

 private:
  struct Range {
    double least, most;
  };
  // Wide enough for any machine, and narrow enough that no prediction overflows.
  static constexpr Range kPositive{1e-12, 1e21};

  [[noreturn]] void refuse(const YAML::Mark& mark, const std::string& cause) const {
    throw InputError(data::printable(
        fmt::format("--hardware {}{}: {}", name_,
                    mark.is_null() ? "" : fmt::format(":{}", mark.line + 1), cause)));
  }

  YAML::Node child(const YAML::Node& map, const char* key) const {
    if (!map.IsMap() || !map[key]) {
      refuse(map.is(root_) ? YAML::Mark::null_mark() : map.Mark(),
             fmt::format("{} is missing; a self-test that has run to its end writes it", key));
    }
    return map[key];
  }

  YAML::Node rows(const YAML::Node& map, const char* key, size_t least = 1) const {
    const YAML::Node list = child(map, key);
    if (!list.IsSequence() || list.size() < least) {
      refuse(list.Mark(),
             fmt::format("{} must be a list{}", key, least > 0 ? " with an item" : ""));
    }
    return list;
  }

  std::string word(const YAML::Node& map, const char* key) const {
    return child(map, key).as<std::string>("");
  }

  double number(const YAML::Node& map, const char* key, Range range = kPositive) const {
    const YAML::Node value = child(map, key);
    const auto found = value.as<double>(NAN);
    if (std::isnan(found) || found < range.least || found > range.most) {
      refuse(value.Mark(), fmt::format("{} must be a number from {:g} to {:g}, not '{}'", key,
                                       range.least, range.most, value.as<std::string>("")));
    }
    return found;
  }

  double number_or(const YAML::Node& map, const char* key, double usual,
                   Range range = kPositive) const {
    return map[key] ? number(map, key, range) : usual;
  }

  int64_t count(const YAML::Node& map, const char* key) const {
    return std::llround(number(map, key, {1, 1 << 20}));
  }

  // Takes the first of the types that was measured. Where only a square matmul was, the rest is as
  // on a typical machine with that matrix rate.
  Speeds speeds(std::initializer_list<const char*> types, const Hardware& typical,
                at::ScalarType own) const {
    for (const char* type : types) {
      if (const Rate matmul = rate(type, "matmul"); !matmul.by_size.empty()) {
        const auto required = [&](const char* name) {
          Rate found = rate(type, name);
          if (found.by_size.empty()) {
            refuse(root_["operations"].Mark(), fmt::format("there is no {} in {}", name, type));
          }
          return found;
        };
        return {matmul, required("attention"), required("attention_with_dropout"),
                required("elementwise").at(1)};
      }
    }
    Speeds scaled = typical.speeds.at(own);
    const YAML::Node squares = root_["operations"] ? YAML::Node(YAML::NodeType::Map)
                                                   : child(root_, "matrix_flops_per_second");
    const auto* type = std::ranges::find_if(
        types, [&](const char* name) { return squares.IsMap() && squares[name]; });
    if (type != types.end()) {
      const double factor =
          number(squares[*type], "median") / scaled.matmul.at(typical.is_cpu ? 1024 : 4096);
      for (Rate* each : {&scaled.matmul, &scaled.attention, &scaled.attention_with_dropout}) {
        for (auto& [size, per_second] : each->by_size) {
          per_second *= factor;
        }
      }
      scaled.elementwise = 0.7 * typical.memory_bytes_per_second;
    }
    return scaled;
  }

  Rate rate(const char* type, const char* name) const {
    Rate found;
    if (root_["operations"]) {
      for (const YAML::Node& row : rows(root_, "operations")) {
        if (word(row, "type") == type && word(row, "name") == name) {
          found.by_size[number_or(row, "size", 1)] = number(row, "per_second");
        }
      }
    }
    return found;
  }

  void read_network(const char* scope, Network& network) const {
    network.is_assumed = true;
    const double meeting = number_or(root_, "meeting_seconds", 0, {0, kPositive.most});
    for (const YAML::Node& row : rows(root_, "collectives", 0)) {
      const auto* name = std::ranges::find(kCollectiveNames, word(row, "name"));
      if (word(row, "scope") != scope || name == kCollectiveNames.end()) {
        continue;
      }
      const auto kind = static_cast<Collective>(name - kCollectiveNames.begin());
      const double hops = hops_of(kind, number(row, "ranks", {2, 1 << 20}));
      network.links.at(static_cast<size_t>(kind)) = {
          (number(row, "latency_seconds") + meeting) / hops, number(row, "bus_bytes_per_second")};
      network.is_assumed = false;
    }
  }

  std::string name_;
  YAML::Node root_;
};

}  // namespace

Hardware read_hardware(const std::string& path, bool tf32) {
  const io::MappedFile regular(path);  // every rank reads the file, so it cannot be a pipe
  io::TextReader reader(path);
  std::string text;
  while (reader.read(text)) {
    require(text.size() <= kLargestFigures, "--hardware ", path,
            " has over 32 MiB; is it a file of vitpar selftest?");
  }
  return FigureReader(text, path).read(tf32);
}

Hardware measure_hardware(const dist::World& world, at::ScalarType type, bool tf32) {
  survey::Survey brief{world, kBriefStretchSeconds};
  survey::list_machines(brief, "");
  const bool is_tf32 = tf32 && type == at::kFloat && world.device().is_cuda();
  const auto named = std::ranges::find_if(kTypesByName, [&](const auto& entry) {
    return entry.second == type && (entry.first == "tf32") == is_tf32;
  });
  require(named != kTypesByName.end(), "measure_hardware: no model runs in ", type);
  survey::time_operations(brief, {named->first});
  survey::time_collectives(brief);
  const auto rates = survey::share(world.all(), survey::memory_rate(brief));
  brief.figures["memory_bytes_per_second"]["median"] = std::ranges::min(rates);
  // A large job's ranks would take long to parse, and only the first is read.
  for (const char* list : {"ranks", "nodes"}) {
    brief.figures[list] = survey::Json::array({brief.figures[list][0]});
  }
  brief.figures.erase("environment");
  return FigureReader(brief.figures.dump(), "this job's machines").read(is_tf32);
}

}  // namespace vitpar::train
