// Lists the values that each choice of a layout may take, and spells a layout as flags.

#include "choices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "config/checks.h"
#include "vitpar/config/values.h"

namespace vitpar::train {
namespace {

// More stages on a rank shorten the bubble by little, and add transfers.
constexpr int64_t kMostStagesPerRank = 8;

}  // namespace

std::string command_line(const Flags& flags) {
  std::vector<std::string> words;
  for (const auto& [name, value] : flags) {
    words.push_back(value == "true"
                        ? "--" + name
                        : fmt::format("--{}{}{}", name, value == "false" ? '=' : ' ', value));
  }
  return fmt::format("{}", fmt::join(words, " "));
}

config::Settings with_layout(config::Settings settings, const Flags& flags) {
  for (const auto& [name, value] : flags) {
    const config::Origin origin = config::is_from_user(settings, name)
                                      ? settings.origins[name]
                                      : config::Origin{config::Origin::derived};
    config::set_value(settings, name, {value}, origin);
  }
  settings.has_chosen_layout = true;
  return settings;
}

Choices::Choices(const config::Settings& settings, const config::Resolved& resolved,
                 const nn::Inventory& model, const Hardware& hardware, bool keeps_given)
    : settings_(settings),
      given_(run_options(settings, resolved).layout),
      keeps_given_(keeps_given),
      global_batch_(resolved.global_batch_size),
      common_batch_(config::common_batch(resolved)),
      ranks_per_node_(hardware.ranks_per_node),
      experts_(model.common_experts()),
      fewest_tokens_(model.fewest_tokens()),
      has_blocks_(!model.stacks.empty()) {
  if (settings.skip_train) {  // an evaluation's batches may have any size
    global_batch_ = common_batch_ = resolved.world_size * resolved.micro_batch_size;
  }
  // A task of the user's own is cut only along the axes for which its modules are made.
  bool has_attention_dropout = false;
  for (const auto& module : model.modules) {
    const nn::Cost& cost = module.cost;
    tensor_multiple_ = std::gcd(tensor_multiple_, cost.key_heads);
    most_heads_ = std::max(most_heads_, cost.heads);
    has_attention_dropout = has_attention_dropout || cost.has_dropout;
  }
  most_tensor_ = tensor_multiple_ > 0 ? tensor_multiple_ : 1;
  for (const auto& stack : model.stacks) {
    layers_ = std::max(layers_, stack.chain.before + stack.layers + stack.chain.after);
  }
  layers_ = model.has_stages ? layers_ : 0;
  // On a GPU, the masks of attention dropout change with the ring's size.
  const bool changes_masks =
      has_attention_dropout && !hardware.is_cpu && !settings.deterministic_mode && !settings.fp64;
  most_ring_ = tensor_multiple_ > 0 && !changes_masks ? fewest_tokens_ : 1;
}

bool Choices::is_given(std::initializer_list<const char*> names) const {
  return std::ranges::any_of(names, [&](const char* name) {
    const auto origin = settings_.origins.find(name);
    return config::is_given(settings_, name) &&
           (origin == settings_.origins.end() || origin->second.kind == config::Origin::user);
  });
}

std::vector<int> Choices::degrees(std::initializer_list<const char*> names, int own, int64_t ranks,
                                  int64_t most) const {
  const bool keeps = is_kept(names);
  std::vector<int> found;
  for (const int64_t degree : config::divisors(ranks)) {
    if (keeps ? degree == own : degree <= most) {
      found.push_back(static_cast<int>(degree));
    }
  }
  return found;
}

std::vector<dist::MeshShape> Choices::meshes(int ranks) const {
  std::vector<dist::MeshShape> found;
  for (dist::MeshShape mesh : dense_meshes(ranks)) {
    const int64_t common =
        std::gcd(ranks / mesh.pipeline / mesh.tensor, std::max<int64_t>(experts_, 1));
    for (const int expert :
         degrees({"expert-model-parallel-size"}, given_.mesh.expert, common, common)) {
      mesh.expert = expert;
      found.push_back(mesh);
    }
  }
  return found;
}

std::vector<dist::MeshShape> Choices::dense_meshes(int ranks) const {
  const dist::MeshShape& own = given_.mesh;
  const bool keeps_tokens = is_kept({"sequence-parallel"});
  std::vector<dist::MeshShape> found;
  for (const int pipeline : degrees({"pipeline-model-parallel-size"}, own.pipeline, ranks,
                                    layers_ > 0 ? layers_ + 2 : 1)) {
    for (const int tensor :
         degrees({"tensor-model-parallel-size"}, own.tensor, ranks / pipeline, most_tensor_)) {
      const int rest = ranks / pipeline / tensor;
      for (const int ulysses :
           degrees({"ulysses-size"}, own.ulysses, rest, ceil_div(most_heads_, tensor))) {
        for (const int ring : degrees({"ring-size", "context-parallel-size"}, own.ring,
                                      rest / ulysses, most_ring_)) {
          for (const bool cuts_tokens : {false, true}) {
            const bool is_open =
                keeps_tokens ? cuts_tokens == own.sequence_parallel : !cuts_tokens || tensor > 1;
            if (is_open && tensor_multiple_ % tensor == 0 &&
                common_batch_ % (rest / ulysses / ring) == 0 &&
                int64_t{ring} * ulysses * (cuts_tokens ? tensor : 1) <= fewest_tokens_) {
              found.push_back({pipeline, ring, ulysses, tensor, cuts_tokens});
            }
          }
        }
      }
    }
  }
  return found;
}

std::vector<int64_t> Choices::micro_batch_sizes(int64_t data_ranks) const {
  std::vector<int64_t> sizes = config::divisors(common_batch_ / data_ranks);
  if (is_kept({"micro-batch-size"})) {
    const int64_t own = settings_.micro_batch_size.value_or(1);
    sizes = settings_.skip_train || std::ranges::count(sizes, own) > 0 ? std::vector{own}
                                                                       : std::vector<int64_t>();
  }
  if (const auto steps = settings_.gradient_accumulation_steps;
      !settings_.skip_train && is_kept({"gradient-accumulation-steps"})) {
    std::erase_if(sizes, [&](int64_t size) { return global_batch_ / data_ranks / size != steps; });
  }
  return sizes;
}

// No flag takes recomputation back.
std::vector<nn::Recompute> Choices::recomputations() const {
  std::vector<nn::Recompute> found{given_.recompute};
  for (const nn::Recompute more : {nn::Recompute::selective, nn::Recompute::full}) {
    if (more > given_.recompute && has_blocks_ && !is_kept({"recompute-granularity"})) {
      found.push_back(more);
    }
  }
  return found;
}

std::vector<Choices::Zero> Choices::zeros(const Layout& layout) const {
  const int replicas = layout.replicas();
  const auto shard = static_cast<int>(settings_.mics_shard_size.value_or(0));
  const auto node = static_cast<int>(ranks_per_node_ / layout.mesh.tensor);
  const int least = settings_.use_distributed_optimizer ? 1 : 0;
  std::vector<Zero> found;
  for (int stage = least; stage <= 3; ++stage) {
    const bool is_open =
        is_kept({"zero-stage"}) ? stage == given_.mesh.zero_stage : stage == least || replicas > 1;
    if (is_open && (stage == 0 || shard == 0 || replicas % shard == 0)) {
      found.push_back({stage, stage > 0 ? shard : 0});
    }
    // Shards within each node keep the traffic of every microbatch off the network.
    if (is_open && stage >= 2 && shard == 0 && node > 1 && node < replicas &&
        replicas % node == 0) {
      found.push_back({stage, node});
    }
  }
  return found;
}

std::vector<Flags> Choices::schedules(int pipeline_ranks) const {
  const config::Settings& s = settings_;
  // No later flag takes back those that imply a schedule.
  if (s.enable_zero_bubble || s.zero_bubble_v_schedule || s.num_layers_per_virtual_pipeline_stage) {
    return {{}};
  }
  const auto flags_for = [](schedule::Kind kind) {
    return Flags{{"pipeline-schedule", std::string(name_of(kind))}};
  };
  const bool keeps = keeps_given_ && s.pipeline_schedule;
  std::vector<Flags> found{keeps ? Flags() : flags_for(given_.schedule)};
  for (const schedule::Kind kind : schedule::all_kinds) {
    if (!keeps && kind != given_.schedule) {
      found.push_back(flags_for(kind));
    }
  }
  if (keeps && given_.schedule != schedule::Kind::interleaved) {
    return found;
  }
  const std::string size_flag = "num-layers-per-virtual-pipeline-stage";
  const Flags interleaving = flags_for(schedule::Kind::interleaved);
  for (int64_t last = 2, stages = 3;
       config::has_option(s, size_flag) && stages <= kMostStagesPerRank; ++stages) {
    const int64_t size = ceil_div(config::chained_layers(s), pipeline_ranks * stages);
    if (const int64_t real = ceil_div(config::chained_layers(s), pipeline_ranks * size);
        real > last) {
      last = real;
      found.emplace_back(interleaving).emplace_back(size_flag, std::to_string(size));
    }
  }
  return found;
}

std::vector<Flags> Choices::balances() const {
  const config::Settings& s = settings_;
  std::vector<Flags> found{{}};
  if (s.enable_layer_redistribution || s.enable_vocab_parallel) {
    return found;
  }
  if (!is_given({"enable-layer-redistribution"})) {
    found.push_back({{"enable-layer-redistribution", "true"}});
  }
  if (config::has_option(s, "enable-vocab-parallel") && !is_given({"enable-vocab-parallel"})) {
    const Flags::value_type spread{"enable-vocab-parallel", "true"};
    found.push_back({spread});
    for (const char* variant : {"disable-backward-fusion", "use-interlaced-schedule"}) {
      if (!is_given({variant})) {
        found.push_back({spread, {variant, "true"}});
      }
    }
  }
  return found;
}

std::vector<Choices::Pipeline> Choices::pipelines(int pipeline_ranks) const {
  if (pipeline_ranks == 1) {
    return {{}};
  }
  config::Settings piped = settings_;
  piped.pipeline_model_parallel_size = pipeline_ranks;
  std::vector<Pipeline> found;
  for (const Flags& order : schedules(pipeline_ranks)) {
    for (Flags flags : balances()) {
      flags.insert(flags.begin(), order.begin(), order.end());
      const config::Settings own = with_layout(piped, flags);
      const Layout layout = run_options(own, config::derive(own, pipeline_ranks)).layout;
      const int64_t spare = layers_ + 2 - int64_t{pipeline_ranks} * layout.stages_per_rank;
      if (spare >= layout.last_stage_layers.value_or(0)) {
        found.push_back({flags, layout});
      }
    }
  }
  return found;
}

Flags Choices::flags_of(const Layout& layout, const Pipeline& pipeline) const {
  const config::Settings& s = settings_;
  const dist::MeshShape& mesh = layout.mesh;
  const dist::MeshShape& own = given_.mesh;
  Flags flags;
  // A default is left out, unless it has to override something.
  const auto add = [&](const char* name, auto value, auto present, auto usual) {
    if (value != usual || present != usual) {
      flags.emplace_back(name, fmt::to_string(value));
    }
  };
  add("tensor-model-parallel-size", mesh.tensor, own.tensor, 1);
  add("sequence-parallel", mesh.sequence_parallel, own.sequence_parallel, false);
  add("ulysses-size", mesh.ulysses, own.ulysses, 1);
  add(s.context_parallel_size ? "context-parallel-size" : "ring-size", mesh.ring, own.ring, 1);
  add("expert-model-parallel-size", mesh.expert, own.expert, 1);
  add("pipeline-model-parallel-size", mesh.pipeline, own.pipeline, 1);
  flags.insert(flags.end(), pipeline.flags.begin(), pipeline.flags.end());
  add("zero-stage", mesh.zero_stage.value_or(0), own.zero_stage.value_or(0), 0);
  add("mics-shard-size", mesh.shard, 0, 0);
  if (layout.recompute != nn::Recompute::none) {
    flags.emplace_back("recompute-granularity",
                       layout.recompute == nn::Recompute::full ? "full" : "selective");
  }
  add("micro-batch-size", layout.micro_batch_size, 0, 0);
  if (s.gradient_accumulation_steps && !s.skip_train) {
    add("gradient-accumulation-steps", layout.microbatches, 0, 0);
  }
  // Without it, the global batch would follow from the layout.
  if (!s.global_batch_size && s.step_batch_size_schedule.empty() && !s.skip_train) {
    add("global-batch-size", global_batch_, 0, 0);
  }
  return flags;
}

}  // namespace vitpar::train
