// --dry-run and --print-config, which build no model and meet no other rank.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <iostream>

#include "../data/files.h"
#include "commands.h"
#include "describe.h"
#include "translate.h"
#include "vitpar/dist/launchers.h"

namespace vitpar::train {
namespace {

Start plan_start(const config::Settings& s, const dist::Place& place,
                 std::vector<std::string>& unchecked) {
  const int64_t fewest = std::min<int64_t>(config::least_world_size(s), 1 << 20);
  const auto ranks = static_cast<int>(
      s.world_size.value_or(s.nproc.value_or(place.size > 1 ? place.size : fewest)));
  const auto source = s.pretrained_checkpoint ? s.pretrained_checkpoint : s.load;
  if (!source || data::names_data(*source) || (s.load && data::names_data(*s.load)) ||
      source == s.save) {
    return find_start(s, ranks);
  }
  unchecked.push_back(concat("the checkpoint, since ", *source, " is not here"));
  return {s, config::resolve(s, ranks)};
}

// Empty if all of it is here.
std::string absent_tokenizer(const config::Settings& s) {
  for (const auto& file : {s.vocab_file, s.merge_file, s.tokenizer_model}) {
    if (file && !data::names_data(*file)) {
      return concat("the tokenizer, since ", *file, " is not here");
    }
  }
  const bool needs_file = s.tokenizer_type && s.tokenizer_type != "Byte";
  return needs_file && !s.vocab_file && !s.tokenizer_model ? "the tokenizer, since no file is named"
                                                           : "";
}

std::string absent_data(const config::Settings& s) {
  bool is_named = s.mock_data || s.shapes_data;
  for (const auto& words : {s.data_path, s.train_data_path, s.valid_data_path, s.test_data_path}) {
    for (const std::string& word : words) {
      double weight = 0;
      const char* end = word.data() + word.size();
      if (std::from_chars(word.data(), end, weight).ptr != end && !data::names_data(word)) {
        return concat("the data, since ", word, " is not here");
      }
      is_named = true;
    }
  }
  return is_named ? "" : "the data, since none is named";
}

// Fills in the usual sizes, and returns them as flags.
std::string assume_sizes(config::Settings& s) {
  std::string flags;
  const auto assume = [&](const char* flag, std::optional<int64_t>& size, int64_t usual) {
    flags += size ? "" : concat(" --", flag, " ", usual);
    size = size.value_or(usual);
  };
  if (s.program == config::Program::gpt) {
    assume("vocab-size", s.vocab_size, 50257);
  } else {
    assume("img-h", s.img_h, s.img_w.value_or(round_up(224, s.patch_dim)));
    assume("img-w", s.img_w, *s.img_h);
    assume("num-channels", s.num_channels, 3);
    assume("num-classes", s.num_classes, 1000);
  }
  return flags;
}

// Returns the settings with the data's sizes.
config::Settings look_at_data(Start& start, Circumstances& around,
                              std::vector<std::string>& unchecked) {
  config::Settings s = config::pinned(start.settings, start.resolved);
  const std::string tokenizer = absent_tokenizer(s);
  const std::string data = absent_data(s);
  if (tokenizer.empty() && data.empty()) {
    const Input input = open_input(start);
    start.resolved.notes.insert(start.resolved.notes.end(), input.notes.begin(), input.notes.end());
    around.epoch_size = input.epoch_size();
    return input.settings;
  }
  if (!tokenizer.empty()) {
    unchecked.push_back(tokenizer);
  } else if (s.tokenizer_type && !s.vocab_size) {
    s.vocab_size = open_tokenizer(s)->info().vocab_size;
  }
  unchecked.push_back(data.empty() ? "the data, for want of the tokenizer" : data);
  if (const std::string flags = assume_sizes(s); !flags.empty()) {
    unchecked.push_back("the sizes that the data decide; the figures assume" + flags);
  }
  return s;
}

void print_dry_run(Start start, std::vector<std::string> unchecked) {
  Circumstances around{.ranks_per_node = 8, .device_bytes = 80 * 0x1p30};
  const config::Resolved& r = start.resolved;
  const config::Settings s = look_at_data(start, around, unchecked);
  if (const auto saving = saver_options(start)) {
    checkpoint::refuse_another_run(*saving);
  }
  if (s.save || s.metrics_file || s.tensorboard_dir || s.results_file) {
    unchecked.emplace_back("that the outputs can be written");
  }
  const Estimate needs = estimate(s, r);
  const int64_t token_ranks =
      r.ring_size * s.ulysses_size * (s.sequence_parallel ? s.tensor_model_parallel_size : 1);
  require(needs.tokens >= token_ranks, needs.tokens, " tokens cannot be spread over ", token_ranks,
          " sequence-parallel ranks; use smaller patches or fewer ranks");

  std::vector<std::string> lines = r.notes;
  lines.push_back(describe_run(s, r, needs, around.epoch_size));
  lines.push_back(fmt::format(
      "{} layers of width {}, {} heads in {} query groups, MLP width {}, {}", *s.num_layers,
      *s.hidden_size, *s.num_attention_heads, r.num_query_groups, r.ffn_hidden_size,
      s.vocab_size ? concat("vocabulary ", *s.vocab_size) : concat(*s.num_classes, " classes")));
  lines.push_back(fmt::format("FLOPs: {:.4g} per iteration, {:.4g} in all", needs.flops,
                              needs.flops * static_cast<double>(r.train_iters)));
  const bool piped = needs.memory.size() > 1;
  lines.push_back(piped ? describe_pipeline(r, needs, needs.idle_share)
                        : "no pipeline, so no bubble");
  for (size_t rank = 0; rank < needs.memory.size(); ++rank) {
    lines.push_back(concat("memory per rank", piped ? concat(" of pipeline rank ", rank) : "", ", ",
                           describe_memory(needs.memory[rank])));
  }
  if (s.log_flops) {
    lines.push_back(describe_modules(s, r, needs));
  }
  lines.push_back(concat("checks: all ", config::rule_names().size(), " rules hold"));
  for (const std::string& what : unchecked) {
    lines.push_back("not checked: " + what);
  }
  std::ranges::move(advise(s, r, needs, around), std::back_inserter(lines));
  std::cout << fmt::format("{}\n", fmt::join(lines, "\n"));
}

}  // namespace

void dry_run_command(const config::Settings& settings) {
  const dist::Place place = dist::find_place();
  std::vector<std::string> unchecked;
  const Start start = plan_start(settings, place, unchecked);
  if (place.rank > 0) {
    return;
  }
  if (settings.print_config) {
    std::cout << config::to_yaml(config::pinned(start.settings, start.resolved));
  } else {
    print_dry_run(start, unchecked);
  }
}

}  // namespace vitpar::train
