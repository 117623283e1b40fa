// Names that are not in the schema: Megatron-LM's other flags, and misspellings.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "schema.h"
#include "sources.h"

namespace vitpar::config {
namespace {

// These choose among Megatron-LM's kernels, buffers and timers, or ask for what vitpar always does.
const std::set<std::string> kTuningFlags{"accumulate-allreduce-grads-in-fp32",
                                         "allow-padding-num-layers",
                                         "async-save",
                                         "attention-backend",
                                         "attention-softmax-in-fp32",
                                         "ckpt-format",
                                         "cross-entropy-loss-fusion",
                                         "data-impl",
                                         "distribute-saved-activations",
                                         "empty-unused-memory-level",
                                         "enable-optimizer-post-validation",
                                         "exit-signal-handler",
                                         "local-rank",
                                         "log-memory-to-tensorboard",
                                         "log-timers-to-tensorboard",
                                         "log-validation-ppl-to-tensorboard",
                                         "no-async-tensor-model-parallel-allreduce",
                                         "no-barrier-with-level-1-timing",
                                         "no-bias-dropout-fusion",
                                         "no-bias-gelu-fusion",
                                         "no-bias-swiglu-fusion",
                                         "no-create-attention-mask-in-dataloader",
                                         "no-gradient-accumulation-fusion",
                                         "no-load-rng",
                                         "no-masked-softmax-fusion",
                                         "no-overlap-p2p-communication",
                                         "no-persist-layer-norm",
                                         "no-rope-fusion",
                                         "no-save-rng",
                                         "overlap-grad-reduce",
                                         "overlap-param-gather",
                                         "recompute-method",
                                         "recompute-num-layers",
                                         "tensorboard-log-interval",
                                         "tensorboard-queue-size",
                                         "timing-log-level",
                                         "tp-comm-overlap",
                                         "transformer-impl",
                                         "use-cpu-initialization",
                                         "use-flash-attn",
                                         "use-flash-attn-v2",
                                         "use-legacy-models",
                                         "use-mcore-models",
                                         "use-pytorch-profiler"};

// The option that a flag stands for, and its value if the flag is a switch.
const std::map<std::string, std::pair<std::string, std::string>> kOtherNames{
    {"ds-sequence-parallel-size", {"ulysses-size", ""}},
    {"encoder-num-layers", {"num-layers", ""}},
    {"encoder-seq-length", {"seq-length", ""}},
    {"layernorm-epsilon", {"norm-epsilon", ""}},
    {"openai-gelu", {"activation", "gelu-tanh"}},
    {"recompute-activations", {"recompute-granularity", "selective"}},
    {"use-rotary-position-embeddings", {"position-embedding-type", "rope"}}};

struct Unsupported {
  std::vector<std::string_view> names;
  std::string_view advice;
  std::string_view harmless = "false";  // the value with which it asks for nothing
};

const std::vector<Unsupported> kUnsupportedFlags{
    {{"batch-size"}, "use --micro-batch-size or --global-batch-size"},
    {{"warmup"}, "use --lr-warmup-fraction"},
    {{"model-parallel-size"}, "use --tensor-model-parallel-size"},
    {{"checkpoint-activations"}, "use --recompute-granularity full"},
    {{"rampup-batch-size"}, "resume from a checkpoint with a larger --global-batch-size instead"},
    {{"num-experts", "expert-model-parallel-size"}, "there is no mixture of experts", "1"},
    {{"optimizer"}, "the optimizer is AdamW", "adam"},
    {{"dataloader-type"}, "samples come in the order of the type single", "single"},
    {{"weight-decay-incr-style", "start-weight-decay", "end-weight-decay"},
     "the weight decay is constant",
     "constant"},
    {{"kv-channels"}, "a head has --hidden-size / --num-attention-heads channels"},
    {{"squared-relu"}, "see --activation and --swiglu"},
    {{"rotary-interleaved"}, "rope pairs the two halves of a head"},
    {{"no-position-embedding"}, "--position-embedding-type rope alone adds no table"},
    {{"add-qkv-bias"}, "attention has all its biases or none; see --disable-bias-mlp"},
    {{"apply-layernorm-1p", "apply-residual-connection-post-layernorm", "qk-layernorm"},
     "blocks are pre-norm, with plain norms"},
    {{"fp16-lm-cross-entropy", "fp32-residual-connection", "fp8-format"},
     "losses are in fp32, and activations in the type of --bf16 or --fp16"},
    {{"hierarchical-context-parallel-sizes", "cp-comm-type"}, "use --ulysses-size and --ring-size"},
    {{"no-load-optim", "no-save-optim"}, "checkpoints are whole; --finetune takes only weights"},
    {{"deepspeed", "deepspeed-config", "deepspeed_config"}, "see --zero-stage and --config"},
    {{"wandb-project", "wandb-exp-name"}, "examples/follow_wandb.py uploads a --metrics-file"}};

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t substituted = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({substituted, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string refusal(const Entry& entry, Program program) {
  if (const Option* option = find_option(entry.name)) {
    return fmt::format("{} is a flag of {}, not of {}", entry.typed,
                       fmt::join(option->program_names(), " and "), program_name(program));
  }
  std::vector<std::string> names{"help", "version"};
  for (const Option& option : all_options()) {
    if (option.is_for(program)) {
      names.push_back(option.name);
    }
  }
  const bool is_flag = entry.place.empty();
  const std::string last = entry.name.substr(entry.name.rfind('.') + 1);
  const std::string nearest =
      nearest_name(last.substr(std::min(last.find_first_not_of('-'), last.size())), names);
  return concat(
      "unknown ", is_flag ? "flag " : "key ", entry.typed,
      nearest.empty() ? "; --help lists the flags"
                      : concat("; did you mean ", is_flag ? "--" : "", nearest, "?"),
      !is_flag && is_neox_key(entry.name) ? " (GPT-NeoX's files go to --neox-config)" : "");
}

}  // namespace

std::string nearest_name(std::string_view typed, std::vector<std::string> names) {
  typed = typed.substr(0, 100);
  std::erase_if(names, [&](std::string_view name) {
    const bool abbreviated = typed.size() >= 3 && name.find(typed) != std::string_view::npos;
    return !abbreviated && edit_distance(typed, name) > (typed.size() + 2) / 3;
  });
  const auto nearest = std::ranges::min_element(
      names, {}, [&](std::string_view name) { return edit_distance(typed, name); });
  return nearest == names.end() ? "" : *nearest;
}

std::optional<Entry> in_own_terms(Entry entry, Settings& layer) {
  const bool is_off = entry.words.size() == 1 && read_switch(entry.words[0]) == false;
  if (option_named("num-layers").is_for(layer.program)) {
    if (kTuningFlags.contains(entry.name)) {
      layer.ignored.push_back(entry.typed);
      return std::nullopt;
    }
    for (const auto& [names, advice, harmless] : kUnsupportedFlags) {
      if (std::ranges::count(names, entry.name) > 0) {
        require(harmless == "false" ? is_off : entry.words == std::vector{std::string(harmless)},
                entry.at_place(concat(entry.typed, " is not supported; ", advice)));
        return std::nullopt;
      }
    }
    if (const auto other = kOtherNames.find(entry.name); other != kOtherNames.end()) {
      const auto& [name, value] = other->second;
      if (!value.empty() && is_off) {
        return std::nullopt;
      }
      entry.name = name;
      entry.words = value.empty() ? entry.words : std::vector{value};
    }
  }
  const Option* option = find_option(entry.name);
  if (option == nullptr || !option->is_for(layer.program)) {
    throw InputError(entry.at_place(refusal(entry, layer.program)));
  }
  entry.name = option->name;
  return entry;
}

}  // namespace vitpar::config
