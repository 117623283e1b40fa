// Runs the search for a recipe, and has all ranks of a job take rank 0's choice.

#include "layout_choice.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "dist/texts.h"
#include "estimate/describe_time.h"
#include "io/json_fields.h"
#include "io/units.h"
#include "process/machine.h"

namespace vitpar::train {
namespace {

// Returns the flags, or the error, and the lines to print.
nlohmann::json choose_alone(const Recipe& recipe, const Setup& setup, const dist::World& world,
                            const std::function<Hardware()>& find) {
  try {
    const Hardware hardware = find();
    const Candidate chosen =
        RecipeSearch(recipe, setup, hardware, world.all().backend()).best(1)[0];
    std::vector notes{describe_choice(chosen.flags)};
    if (!setup.settings.skip_train) {
      notes.push_back(fmt::format("predicted for {}: {} per iteration", describe_hardware(hardware),
                                  io::in_seconds(chosen.time.total())));
    }
    for (const std::string& what : assumed_figures(hardware, world.size())) {
      notes.push_back("not measured: " + what);
    }
    return {{"flags", chosen.flags}, {"notes", notes}};
  } catch (const InputError& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace

Hardware with_given_memory(Hardware hardware, const config::Settings& settings) {
  if (settings.device_memory_gib) {
    hardware.device_bytes = *settings.device_memory_gib * 0x1p30;
  }
  return hardware;
}

Hardware hardware_for(const config::Settings& settings, bool is_cpu, int64_t ranks,
                      int64_t ranks_per_node) {
  const Hardware found = settings.hardware ? find_hardware(*settings.hardware, settings.tf32)
                                           : typical_hardware(is_cpu, settings.tf32);
  const int64_t usual = found.is_cpu && !settings.hardware ? ranks : found.ranks_per_node;
  const int64_t node =
      settings.ranks_per_node.value_or(ranks_per_node > 0 ? ranks_per_node : usual);
  // A small job on a CPU has more of the node for each rank.
  return with_given_memory(
      found.with_ranks_per_node(found.is_cpu ? std::min(node, ranks) : node, settings.threads),
      settings);
}

RecipeSearch::RecipeSearch(const Recipe& recipe, const Setup& setup, const Hardware& hardware,
                           const std::string& backend)
    : ranks_(static_cast<int>(setup.start.resolved.world_size)),
      device_bytes_(hardware.device_bytes),
      rule_(update_rule(recipe, setup)),
      search_(setup.start.settings, setup.start.resolved,
              [&](nn::Recompute recompute) { return inventory_of(recipe, setup, recompute); },
              hardware, {rule_.get(), backend}) {}

std::string RecipeSearch::describe_shortage() const {
  const auto fewest = search_.fewest_ranks(ranks_);
  return fmt::format(
      "no layout of {} rank{} fits in {}, which is {:.0f}% of each rank's {}; {}", ranks_,
      ranks_ == 1 ? "" : "s", io::in_bytes(kUsableMemoryShare * device_bytes_),
      100 * kUsableMemoryShare, io::in_bytes(device_bytes_),
      fewest ? fmt::format("at least {} such ranks are needed", *fewest)
             : "nor would more ranks do, with this model and the layout's flags that are given");
}

std::vector<Candidate> RecipeSearch::best(int count) const {
  std::vector<Candidate> found = search_.best(ranks_, count);
  if (found.empty()) {
    throw InputError(describe_shortage());
  }
  return found;
}

std::string RecipeSearch::describe_fewer(const Candidate& first) const {
  const auto fewer = search_.best_of_fewer(ranks_);
  return fewer && fewer->time.total() < first.time.total()
             ? fmt::format("{} ranks would be faster than {}, with {} per iteration",
                           fewer->layout.ranks, ranks_, io::in_seconds(fewer->time.total()))
             : "";
}

std::string RecipeSearch::describe_nearest() const {
  const auto found = search_.nearest(ranks_);
  return found ? fmt::format("the nearest layout that fits needs about {} per rank: {}",
                             io::in_bytes(found->memory.total()), command_line(found->flags))
               : "";
}

std::string describe_choice(const Flags& flags) {
  return "--auto-layout chose " + command_line(flags);
}

void set_layout(Setup& setup, const Flags& flags) {
  setup.start.set_layout(with_layout(setup.start.settings, flags));
  setup.settings = with_layout(setup.settings, flags);
  setup.info.settings = config::values_of(setup.settings);
}

std::optional<Flags> choose_layout(const Recipe& recipe, Setup& setup, const dist::World& world,
                                   int ranks_per_node) {
  const config::Settings& s = setup.settings;
  if (!s.awaits_layout()) {
    return std::nullopt;
  }
  const dist::Group& all = world.all();
  // Before the measurement, whose freed tensors would count against a limit on the process.
  const auto least_memory = at::tensor(
      -memory_for_rank(world.device(), ranks_per_node > 0 ? ranks_per_node : world.size()),
      at::kDouble);
  all.all_reduce(least_memory, dist::Reduce::max).wait();
  // Only rank 0's --hardware counts.
  std::optional<Hardware> measured;
  if (dist::broadcast_text(all, s.hardware ? "given" : "", 0).empty()) {
    measured = measure_hardware(world, compute_type(s), s.tf32);
  }
  const auto find = [&] {
    Hardware found = measured
                         ? *measured
                         : hardware_for(s, world.device().is_cpu(), world.size(), ranks_per_node);
    found.ranks_per_node = s.ranks_per_node.value_or(found.ranks_per_node);
    found.device_bytes = -least_memory.item<double>();
    return with_given_memory(found, s);
  };
  const auto choice = nlohmann::json::parse(dist::broadcast_text(
      all, world.rank() > 0 ? "" : io::dump_json(choose_alone(recipe, setup, world, find)), 0));
  if (choice.contains("error")) {
    throw InputError(choice["error"].get<std::string>());
  }
  auto flags = choice["flags"].get<Flags>();
  set_layout(setup, flags);
  setup.notes.insert(setup.notes.end(), choice["notes"].begin(), choice["notes"].end());
  return flags;
}

}  // namespace vitpar::train
