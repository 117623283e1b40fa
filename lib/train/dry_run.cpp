// Sets a run up without its ranks, and prints what it would need, take and best be laid out as.

#include "dry_run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>

#include "estimate/describe.h"
#include "estimate/describe_time.h"
#include "io/files.h"
#include "io/units.h"
#include "layout_choice.h"
#include "process/machine.h"
#include "results.h"
#include "vitpar/config/patterns.h"
#include "vitpar/dist/launchers.h"

namespace vitpar::train {
namespace {

Start plan_start(const config::Settings& s, const dist::Place& place,
                 std::vector<std::string>& unchecked) {
  const int64_t fewest = std::min<int64_t>(config::least_world_size(s), 1 << 20);
  const auto ranks = static_cast<int>(
      s.world_size.value_or(s.nproc.value_or(place.size > 1 ? place.size : fewest)));
  const auto source = s.pretrained_checkpoint ? s.pretrained_checkpoint : s.load;
  if (!source || io::names_data(*source) || (s.load && io::names_data(*s.load)) ||
      source == s.save) {
    return find_start(s, ranks);
  }
  unchecked.push_back(fmt::format("the checkpoint, since {} is not here", *source));
  return {.settings = s,
          .resolved = config::resolve(s, ranks),
          .awaits_epoch_size = s.train_epochs && !s.skip_train};
}

Setup plan_setup(const Recipe& recipe, const Start& start, std::vector<std::string>& unchecked) {
  Setup setup{start, config::pinned(start.settings, start.resolved), start.progress};
  const auto assumed =
      recipe.assume_data ? recipe.assume_data(setup.settings) : std::vector<std::string>();
  unchecked.insert(unchecked.end(), assumed.begin(), assumed.end());
  if (assumed.empty()) {
    setup = set_up(recipe, start);
  }
  if (setup.start.awaits_epoch_size) {
    unchecked.emplace_back("the run's length, since --train-epochs needs the data");
  }
  return setup;
}

std::string backend_of(const config::Settings& s, bool on_cpu) {
  return s.distributed_backend.value_or(on_cpu ? "gloo" : "nccl");
}

void print_lines(std::vector<std::string> lines, const std::vector<std::string>& unchecked,
                 const std::vector<std::string>& last = {}) {
  for (const std::string& what : unchecked) {
    lines.push_back("not checked: " + what);
  }
  lines.insert(lines.end(), last.begin(), last.end());
  std::cout << fmt::format("{}\n", fmt::join(lines, "\n"));
}

void print_search(const Recipe& recipe, const Setup& setup, const Hardware& hardware,
                  const std::vector<std::string>& unchecked) {
  const config::Settings& s = setup.settings;
  const config::Resolved& r = setup.start.resolved;
  require(!s.skip_train, "--search-layouts ranks the steps of training; leave out --skip-train");
  const RecipeSearch search(recipe, setup, hardware, backend_of(s, hardware.is_cpu));
  const auto layouts = search.best(static_cast<int>(s.best_layouts));
  const nn::Inventory model = inventory_of(recipe, setup);
  const Workload work(model, r, hardware, compute_type(s));
  const std::string title = fmt::format(
      "{} with {:.0f} parameters in {}, {} samples of {} tokens per iteration, on {} rank{}",
      recipe.name, model.parameters(), precision_name(compute_type(s)), r.global_batch_size,
      model.tokens, r.world_size, r.world_size == 1 ? "" : "s");
  if (s.layouts_svg) {
    try {
      io::write_file(
          *s.layouts_svg,
          draw_layouts(layouts, fmt::format("{}: {}", title, describe_hardware(hardware)),
                       hardware.device_bytes));
    } catch (const Error& error) {
      throw InputError(fmt::format("--layouts-svg: {}", error.what()));
    }
  }
  for (const Candidate& found : layouts) {
    const config::Settings own = with_layout(s, found.flags);
    write_prediction(own, config::derive(own, static_cast<int>(r.world_size), r.standing), model,
                     hardware, found);
  }
  std::vector<std::string> lines = r.notes;
  lines.insert(lines.end(), setup.notes.begin(), setup.notes.end());
  lines.push_back(title);
  lines.push_back(fmt::format(
      "the fastest layouts that fit in {} of each rank's {}, predicted for {}{}:",
      io::in_bytes(kUsableMemoryShare * hardware.device_bytes), io::in_bytes(hardware.device_bytes),
      describe_hardware(hardware), s.hardware ? "" : " (--hardware names another)"));
  lines.push_back(describe_layouts(layouts, work));
  const config::Settings first = with_layout(s, layouts[0].flags);
  auto advice = advise(first, config::derive(first, static_cast<int>(r.world_size), r.standing),
                       model, {.memory = {layouts[0].memory}}, hardware);
  if (const std::string fewer = search.describe_fewer(layouts[0]); !fewer.empty()) {
    advice.push_back("advice: " + fewer);
  }
  print_lines(lines, unchecked, advice);
}

void print_dry_run(const Recipe& recipe, Setup setup, const Hardware& hardware,
                   std::vector<std::string> unchecked) {
  const config::Settings& s = setup.settings;
  const config::Resolved& r = setup.start.resolved;
  const bool predicts = (s.hardware || s.auto_layout) && !s.skip_train;
  const std::string backend = backend_of(s, hardware.is_cpu);
  if (s.awaits_layout()) {
    const Flags flags = RecipeSearch(recipe, setup, hardware, backend).best(1)[0].flags;
    set_layout(setup, flags);
    setup.notes.push_back(describe_choice(flags));
  }
  if (const auto saving = saver_options(setup.start)) {
    checkpoint::refuse_another_run(*saving);
  }
  if (s.save || s.metrics_file || s.tensorboard_dir || s.results_file) {
    unchecked.emplace_back("that the outputs can be written");
  }
  const nn::Inventory model = inventory_of(recipe, setup);
  const RunOptions run = run_options(s, r);
  const auto rule = update_rule(recipe, setup);
  const Estimate needs = estimate(model, run, {rule.get(), backend});
  const int64_t token_ranks =
      r.ring_size * s.ulysses_size * (s.sequence_parallel ? s.tensor_model_parallel_size : 1);
  const int64_t fewest = model.fewest_tokens();
  require(fewest >= token_ranks, fewest, " tokens cannot be spread over ", token_ranks,
          " sequence-parallel ranks; use fewer of those ranks, or more tokens, as smaller patches "
          "give");

  std::vector<std::string> lines = r.notes;
  lines.insert(lines.end(), setup.notes.begin(), setup.notes.end());
  lines.push_back(describe_run(recipe.name, s, r, needs,
                               setup.dataset ? setup.dataset->size(Split::train) : 0));
  if (s.num_layers) {
    lines.push_back(fmt::format(
        "{} layers of width {}, {} heads{} in {} query groups, MLP width {}{}{}", *s.num_layers,
        *s.hidden_size, *s.num_attention_heads,
        s.kv_channels ? fmt::format(" of size {}", *s.kv_channels) : "", r.num_query_groups,
        r.ffn_hidden_size, s.vocab_size ? fmt::format(", vocabulary {}", *s.vocab_size) : "",
        s.num_classes ? fmt::format(", {} classes", *s.num_classes) : ""));
  }
  if (s.num_experts > 1) {
    const auto marks = config::expert_layers(s);
    const auto shared = s.moe_shared_expert_intermediate_size;
    lines.push_back(
        fmt::format("in {} of the layers, each token takes {} of {} experts of width {}{}",
                    std::count(marks.begin(), marks.end(), true), s.moe_router_topk, s.num_experts,
                    s.moe_ffn_hidden_size.value_or(r.ffn_hidden_size),
                    shared ? fmt::format(", and a shared one of width {}", *shared) : ""));
  }
  if (s.task == "mae") {
    lines.push_back(fmt::format(
        "the encoder sees {} tokens; the decoder has {} layers of width {} and {} heads", fewest,
        s.decoder_num_layers, s.decoder_hidden_size, s.decoder_num_attention_heads));
  }
  if (!s.skip_train) {
    const double full_batches = static_cast<double>(r.batches.samples_before(r.train_iters)) /
                                static_cast<double>(r.global_batch_size);
    lines.push_back(fmt::format("FLOPs: {:.4g} per iteration{}", needs.flops,
                                setup.start.awaits_epoch_size
                                    ? ""
                                    : fmt::format(", {:.4g} in all", needs.flops * full_batches)));
  }
  if (needs.matrix_work.matrices > 0) {
    lines.push_back(describe_matrix_work(s.optimizer, needs, r.world_size));
  }
  const bool piped = needs.memory.size() > 1;
  lines.push_back(piped ? describe_pipeline(run.layout, needs, needs.idle_share)
                        : "no pipeline, so no bubble");
  for (size_t rank = 0; rank < needs.memory.size(); ++rank) {
    lines.push_back(fmt::format("memory per rank{}, {}",
                                piped ? fmt::format(" of pipeline rank {}", rank) : "",
                                describe_memory(needs.memory[rank])));
  }
  if (s.log_flops) {
    lines.push_back(describe_modules(model, r.global_batch_size));
  }
  if (predicts) {
    const StepTime time = predict_step(model, run, hardware, {rule.get(), backend});
    lines.push_back(fmt::format("predicted for {}: {}", describe_hardware(hardware),
                                describe_speed(time, {model, r, hardware, run.dtype})));
    lines.push_back("where the time goes: " + describe_activities(time));
    write_prediction(s, r, model, hardware, {{}, run.layout, time, needs.most_memory()});
  }
  lines.push_back(fmt::format("checks: all {} rules hold", config::rule_names().size()));
  // With no --hardware, advice is for a usual cluster of GPUs.
  const Hardware usual{.ranks_per_node = s.ranks_per_node.value_or(8), .device_bytes = 80 * 0x1p30};
  print_lines(lines, unchecked,
              advise(s, r, model, needs, predicts ? hardware : with_given_memory(usual, s)));
}

}  // namespace

void dry_run(const Recipe& recipe, const config::Settings& settings) {
  const dist::Place place = dist::find_place();
  std::vector<std::string> unchecked;
  Start start = plan_start(settings, place, unchecked);
  if (place.rank > 0) {
    return;
  }
  if (settings.print_config) {
    std::cout << config::to_yaml(config::pinned(start.settings, start.resolved));
    return;
  }
  const int64_t ranks = start.resolved.world_size;
  const int64_t launched =
      settings.nproc.value_or(place.size > 1 ? place.local_size.value_or(0) : 0);
  const Hardware hardware = hardware_for(settings, settings.device == "cpu", ranks, launched);
  if (hardware.is_cpu && settings.device == "auto") {
    start.settings.device = "cpu";  // so that no advice is about GPUs
  }
  const Setup setup = plan_setup(recipe, start, unchecked);
  std::ranges::move(assumed_figures(hardware, ranks), std::back_inserter(unchecked));
  if (settings.search_layouts) {
    print_search(recipe, setup, hardware, unchecked);
  } else {
    print_dry_run(recipe, setup, hardware, unchecked);
  }
}

std::string describe_room(const Recipe& recipe, config::Settings settings,
                          const Shortage& shortage) {
  if (settings.verify_layout) {
    return "";
  }
  if (settings.awaits_layout()) {
    return "a lower --device-memory-gib has --auto-layout choose a layout that needs less";
  }
  settings.dry_run = true;
  std::vector<std::string> unchecked;
  const Setup setup = plan_setup(recipe, find_start(settings, shortage.ranks), unchecked);
  Hardware hardware = hardware_for(settings, shortage.on_cpu, shortage.ranks, shortage.local_ranks);
  const std::string backend = backend_of(settings, shortage.on_cpu);
  const double failed =
      estimate(inventory_of(recipe, setup), run_options(setup.settings, setup.start.resolved),
               {update_rule(recipe, setup).get(), backend})
          .most_memory()
          .total();
  // Even if the layout should have fitted, something else has taken memory, so it must shrink.
  hardware.device_bytes = std::min(shortage.bytes, failed);
  const RecipeSearch search(recipe, setup, hardware, backend);
  std::string nearest = search.describe_nearest();
  if (!nearest.empty() || failed < shortage.bytes) {
    return nearest;
  }
  return fmt::format("{}. Also, {}", search.describe_shortage(), memory_advice(settings));
}

}  // namespace vitpar::train
