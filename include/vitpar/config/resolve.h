#pragma once

// Checks the settings against each other, and derives the numbers that follow from them.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "vitpar/config/batch_schedule.h"
#include "vitpar/config/settings.h"
#include "vitpar/schedule/generate.h"

namespace vitpar::config {

// What a run's checkpoint and its data add to the settings.
struct Standing {
  int64_t iteration = 0;   // the iterations that are done
  int64_t samples = 0;     // those that they have consumed
  int64_t epoch_size = 0;  // of the train data; 0 until they are open
};

// The numbers that follow from the settings and the size of the job.
struct Resolved {
  int64_t world_size = 0;
  int64_t data_parallel_size = 0;
  int64_t ring_size = 0;
  int64_t replicas = 0;  // data x ring x Ulysses ranks
  int zero_stage = 0;

  schedule::Kind schedule = schedule::Kind::one_f_one_b;
  int64_t stages_per_rank = 1;
  std::optional<int64_t> max_pending_backward;
  schedule::Vocabulary vocabulary = schedule::Vocabulary::none;

  int64_t micro_batch_size = 0;
  int64_t global_batch_size = 0;  // the largest, if it changes
  int64_t microbatches = 0;       // in a step of that size, on each data-parallel rank
  Standing standing;
  BatchSchedule batches;  // from where the run stands

  // Under --train-epochs, the lengths that follow from the run's are 0 until the data are open.
  int64_t train_iters = 0;
  int64_t train_samples = 0;  // as asked for, which may be more than the iterations take
  std::optional<int64_t> planned_samples;  // of a resumed run: those with which it began
  int64_t lr_warmup_samples = 0;
  int64_t lr_decay_samples = 0;      // where the decay ends, counted from the start of the run
  int64_t lr_wsd_decay_samples = 0;  // the length of WSD's final decay

  int64_t ffn_hidden_size = 0;
  int64_t num_query_groups = 0;
  int64_t max_position_embeddings = 0;  // 0 for a ViT
  double embedding_dropout = 0;

  // Whole lines, to be printed once: the settings that were given but have no effect in this run,
  // and the preset's values that gave way to a flag.
  std::vector<std::string> notes;
};

// With no checks: a number is 0 where the settings that it needs are missing.
Resolved derive(const Settings& settings, int world_size, const Standing& standing = {});

struct Violation {
  std::string_view rule;  // such as "heads_divide_hidden_size"
  std::string message;    // with the values and a fix
};

// What is wrong with the settings for a job of `world_size` ranks. Throws an InputError for a value
// that is outside its own option's range.
std::vector<Violation> check(const Settings& settings, int world_size,
                             const Standing& standing = {});
std::vector<std::string_view> rule_names();

// The fewest ranks on which the settings' degrees fit.
int64_t least_world_size(const Settings& settings);

// Throws one InputError for all that `check` finds. Afterwards the required options (num_layers,
// hidden_size, num_attention_heads, lr, and seq_length for a GPT) are known to have values.
Resolved resolve(const Settings& settings, int world_size, const Standing& standing = {});

// The settings with the model's sizes and the global batch spelled out, where they were left to
// defaults, and with a preset's values as they gave way.
Settings pinned(Settings settings, const Resolved& resolved);

}  // namespace vitpar::config
