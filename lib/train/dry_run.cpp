// --dry-run and --print-config, which allocate no model and meet no other rank.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <iostream>

#include "estimate/describe.h"
#include "io/files.h"
#include "job.h"
#include "process/machine.h"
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

void print_dry_run(const Recipe& recipe, const Start& start, std::vector<std::string> unchecked) {
  Setup setup{start, config::pinned(start.settings, start.resolved), start.progress};
  const auto assumed =
      recipe.assume_data ? recipe.assume_data(setup.settings) : std::vector<std::string>();
  unchecked.insert(unchecked.end(), assumed.begin(), assumed.end());
  if (assumed.empty()) {
    setup = set_up(recipe, start);
  }
  const config::Settings& s = setup.settings;
  const config::Resolved& r = setup.start.resolved;
  if (setup.start.awaits_epoch_size) {
    unchecked.emplace_back("the run's length, since --train-epochs needs the data");
  }
  if (const auto saving = saver_options(start)) {
    checkpoint::refuse_another_run(*saving);
  }
  if (s.save || s.metrics_file || s.tensorboard_dir || s.results_file) {
    unchecked.emplace_back("that the outputs can be written");
  }
  const nn::Inventory model = inventory_of(recipe, setup);
  const RunOptions run = run_options(s, r);
  const Estimate needs =
      estimate(model, run,
               {update_rule(recipe, setup).get(),
                s.distributed_backend.value_or(runs_on_cuda(s) ? "nccl" : "gloo")});
  const int64_t token_ranks =
      r.ring_size * s.ulysses_size * (s.sequence_parallel ? s.tensor_model_parallel_size : 1);
  int64_t fewest = model.tokens;
  for (const auto& stack : model.stacks) {
    fewest = std::min(fewest, stack.tokens.value_or(fewest));
  }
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
  if (s.task == "mae") {
    lines.push_back(fmt::format(
        "the encoder sees {} tokens; the decoder has {} layers of width {} and {} heads", fewest,
        s.decoder_num_layers, s.decoder_hidden_size, s.decoder_num_attention_heads));
  }
  const double full_batches = static_cast<double>(r.batches.samples_before(r.train_iters)) /
                              static_cast<double>(r.global_batch_size);
  lines.push_back(fmt::format("FLOPs: {:.4g} per iteration{}", needs.flops,
                              setup.start.awaits_epoch_size
                                  ? ""
                                  : fmt::format(", {:.4g} in all", needs.flops * full_batches)));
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
  lines.push_back(fmt::format("checks: all {} rules hold", config::rule_names().size()));
  for (const std::string& what : unchecked) {
    lines.push_back("not checked: " + what);
  }
  std::ranges::move(advise(s, r, model, needs, {.ranks_per_node = 8, .device_bytes = 80 * 0x1p30}),
                    std::back_inserter(lines));
  std::cout << fmt::format("{}\n", fmt::join(lines, "\n"));
}

}  // namespace

void dry_run(const Recipe& recipe, const config::Settings& settings) {
  const dist::Place place = dist::find_place();
  std::vector<std::string> unchecked;
  const Start start = plan_start(settings, place, unchecked);
  if (place.rank > 0) {
    return;
  }
  if (settings.print_config) {
    std::cout << config::to_yaml(config::pinned(start.settings, start.resolved));
  } else {
    print_dry_run(recipe, start, unchecked);
  }
}

}  // namespace vitpar::train
