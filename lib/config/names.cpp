// Handles names that are not in the schema: Megatron-LM's other flags, and misspellings.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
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
                                         "auto-detect-ckpt-format",
                                         "calculate-per-token-loss",
                                         "ckpt-format",
                                         "cross-entropy-fusion-impl",
                                         "cross-entropy-loss-fusion",
                                         "data-impl",
                                         "dist-ckpt-strictness",
                                         "distribute-saved-activations",
                                         "empty-unused-memory-level",
                                         "enable-optimizer-post-validation",
                                         "exit-signal-handler",
                                         "local-rank",
                                         "log-memory-to-tensorboard",
                                         "log-num-zeros-in-grad",
                                         "log-params-norm",
                                         "log-progress",
                                         "log-timers-to-tensorboard",
                                         "log-validation-ppl-to-tensorboard",
                                         "log-world-size-to-tensorboard",
                                         "manual-gc",
                                         "manual-gc-interval",
                                         "no-async-tensor-model-parallel-allreduce",
                                         "no-barrier-with-level-1-timing",
                                         "no-bias-dropout-fusion",
                                         "no-bias-gelu-fusion",
                                         "no-bias-swiglu-fusion",
                                         "no-create-attention-mask-in-dataloader",
                                         "no-gradient-accumulation-fusion",
                                         "no-load-rng",
                                         "no-masked-softmax-fusion",
                                         "no-mmap-bin-files",
                                         "no-one-logger",
                                         "no-overlap-p2p-communication",
                                         "no-persist-layer-norm",
                                         "no-rope-fusion",
                                         "no-save-rng",
                                         "num-dataset-builder-threads",
                                         "overlap-grad-reduce",
                                         "overlap-param-gather",
                                         "recompute-method",
                                         "recompute-num-layers",
                                         "tensorboard-log-interval",
                                         "tensorboard-queue-size",
                                         "timing-log-level",
                                         "timing-log-option",
                                         "tp-comm-overlap",
                                         "transformer-impl",
                                         "use-checkpoint-args",
                                         "use-cpu-initialization",
                                         "use-dist-ckpt",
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
  std::string_view harmless = "false";  // the value that is accepted, since it changes nothing
};

const std::vector<Unsupported> kUnsupportedFlags{
    {{"batch-size"}, "use --micro-batch-size or --global-batch-size"},
    {{"learning-rate", "max-lr"}, "use --lr"},
    {{"epochs", "num-epochs", "num-train-epochs", "max-steps", "max-iters", "steps"},
     "use --train-iters or --train-samples"},
    {{"dropout"}, "use --hidden-dropout and --attention-dropout"},
    {{"patch-size"}, "use --patch-dim"},
    {{"resume", "resume-from-checkpoint"}, "use --load DIR"},
    {{"output-dir", "out-dir", "save-dir"}, "use --save DIR"},
    {{"fp32"}, "a run is in fp32 unless it has --bf16, --fp16 or --fp64"},
    {{"full-validation"}, "use --eval-iters -1"},
    {{"non-persistent-save-interval"}, "see --save-interval-mins"},
    {{"window-size"}, "attention has no sliding window"},
    {{"use-rope-scaling", "rotary-seq-len-interpolation-factor"}, "rope is not scaled"},
    {{"warmup"}, "use --lr-warmup-fraction"},
    {{"model-parallel-size"}, "use --tensor-model-parallel-size"},
    {{"checkpoint-activations"}, "use --recompute-granularity full"},
    {{"rampup-batch-size"}, "resume from a checkpoint with a larger --global-batch-size instead"},
    {{"num-experts", "expert-model-parallel-size"}, "there is no mixture of experts", "1"},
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

std::string refusal(const Entry& entry, const Settings& layer) {
  if (const Option* option = find_option(entry.name)) {
    return fmt::format("{} is a flag of {}, not of {}", entry.typed,
                       fmt::join(option->program_names(), " and "), info_of(layer).name);
  }
  std::vector<std::string> names{"help", "version"};
  for (const Option& option : options_of(layer)) {
    if (option.is_for(layer.program)) {
      names.push_back(option.name);
    }
  }
  const bool is_flag = entry.place.empty();
  const auto nearest = nearest_names(entry.name.substr(entry.name.rfind('.') + 1), names);
  const std::string dashes = is_flag ? "--" : "";
  const bool is_nested = !is_flag && entry.name.find('.') != std::string::npos;
  return fmt::format(
      "unknown {}{}{}{}{}", is_flag ? "flag " : "key ", entry.typed,
      nearest.empty()
          ? "; --help lists the flags"
          : fmt::format("; did you mean {}{}?", dashes, fmt::join(nearest, " or " + dashes)),
      is_nested ? " (keys are not nested)" : "",
      !is_flag && is_neox_key(entry.name) ? " (GPT-NeoX's files go to --neox-config)" : "");
}

}  // namespace

std::optional<Entry> in_own_terms(Entry entry, Settings& layer) {
  const bool is_off =
      entry.is_null || (entry.words.size() == 1 && read_switch(entry.words[0]) == false);
  if (option_named("lr").is_for(layer.program) && !layer.own.contains(entry.name)) {
    if (kTuningFlags.contains(entry.name)) {
      layer.ignored.push_back(entry.typed);
      return std::nullopt;
    }
    for (const auto& [names, advice, harmless] : kUnsupportedFlags) {
      if (std::ranges::count(names, entry.name) > 0) {
        require(entry.is_null || harmless == "false"
                    ? is_off
                    : entry.words == std::vector{std::string(harmless)},
                entry.at_place(fmt::format("{} is not supported; {}", entry.typed, advice)));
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
  const Option* option = find_option(entry.name, options_of(layer));
  if (option == nullptr || !option->is_for(layer.program)) {
    throw InputError(entry.at_place(refusal(entry, layer)));
  }
  entry.name = option->name;
  return entry;
}

}  // namespace vitpar::config
