// Runs a layout and one rank, in fp64 and then in the run's precision, and brings their results
// together on rank 0.

#include "vitpar/train/verify.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>

#include "comparison.h"
#include "layout_choice.h"
#include "process/machine.h"
#include "vitpar/config/values.h"
#include "vitpar/train/trainer.h"
#include "vitpar/translate/muon.h"
#include "vitpar/translate/run.h"

namespace vitpar::train {
namespace {

constexpr const char* kHowToShrink =
    "shrink it with --num-layers, --hidden-size, --ffn-hidden-size, --vocab-size or "
    "--micro-batch-size, and keep the layout's flags";

bool has_overflowed(const Outcome& outcome) {
  return std::ranges::any_of(outcome.steps, &StepRecord::skipped);
}

Outcome run_steps(const Recipe& recipe, const config::Settings& settings,
                  const dist::World& world) {
  Trainer trainer(recipe, settings, world, {.overlap_weight_gather = true});
  Outcome outcome{.steps = {trainer.step()}, .parts = trainer.optimizer().parts()};
  const double clip = settings.clip_grad;
  const double unclip = clip > 0 ? std::max((outcome.steps[0].grad_norm + 1e-6) / clip, 1.0) : 1;
  for (auto& part : outcome.parts) {
    part.gradient = part.gradient.to(at::kCPU, at::kDouble) * unclip;
    part.state.clear();
  }
  const int64_t steps =
      std::min(settings.verify_layout.value_or(1), trainer.resolved().train_iters);
  while (std::ssize(outcome.steps) < steps && !has_overflowed(outcome)) {
    outcome.steps.push_back(trainer.step());
  }
  for (auto& part : outcome.parts) {
    part.weights = part.weights.to(at::kCPU, at::kDouble);
  }
  return outcome;
}

// The microbatch does not grow, since a rank's memory depends on it. In fp64 it shrinks, which
// shows a loss that depends on which samples share a microbatch.
config::Settings on_one_rank(config::Settings s, const config::Resolved& resolved) {
  if (s.step_batch_size_schedule.empty()) {
    s.global_batch_size = resolved.global_batch_size;
  }
  int64_t size =
      s.fp64 ? std::max<int64_t>(resolved.micro_batch_size / 2, 1) : resolved.micro_batch_size;
  while (resolved.micro_batch_size % size != 0) {
    --size;
  }
  s.micro_batch_size = size;
  s.pipeline_model_parallel_size = s.tensor_model_parallel_size = s.ulysses_size = 1;
  s.expert_model_parallel_size = 1;
  (s.context_parallel_size ? *s.context_parallel_size : s.ring_size) = 1;
  s.gradient_accumulation_steps.reset();
  s.recompute_granularity.reset();
  s.mics_shard_size.reset();
  return s;
}

void require_room(double parameters) {
  // The weights and gradients of three runs, and their differences.
  const double needed = 8 * sizeof(double) * parameters;
  const double installed =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  require(
      needed < installed,
      fmt::format(
          "--verify-layout runs the whole model on one rank in fp64, which takes over {:.0f} GiB, "
          "and this machine has {:.0f}; {}",
          needed / 0x1p30, installed / 0x1p30, kHowToShrink));
}

// Rank `sender`'s parts, on rank 0.
std::vector<optim::Part> fetch_parts(const std::vector<optim::Part>& own, int sender,
                                     const dist::Group& world) {
  const auto pass = [&](const at::Tensor& tensor) {
    const std::vector<dist::Transfer> transfer{{tensor, sender - world.rank()}};
    if (tensor.numel() > 0) {
      (world.rank() == 0 ? world.exchange({}, transfer) : world.exchange(transfer, {})).wait();
    }
    return tensor;
  };
  nlohmann::json list = nlohmann::json::array();
  for (const auto& part : own) {
    auto& bounds = list.emplace_back(
        nlohmann::json::array({part.record.name, part.elements.begin, part.elements.end}));
    for (const Span span : part.record.box) {
      bounds.insert(bounds.end(), {span.begin, span.end});
    }
  }
  std::string text = list.dump();
  text.resize(pass(at::tensor(std::ssize(text), at::kLong)).item<int64_t>());
  pass(at::from_blob(text.data(), {std::ssize(text)}, at::kByte));

  std::vector<optim::Part> parts;
  for (const auto& entry : nlohmann::json::parse(text)) {
    optim::Part part{.record = {.name = entry[0]}, .elements = {entry[1], entry[2]}};
    for (size_t i = 3; i < entry.size(); i += 2) {
      part.record.box.push_back({entry[i], entry[i + 1]});
    }
    for (const auto values : {&optim::Part::weights, &optim::Part::gradient}) {
      part.*values = pass(world.rank() == 0 ? at::empty({part.elements.size()}, at::kDouble)
                                            : own[parts.size()].*values);
    }
    parts.push_back(std::move(part));
  }
  return parts;
}

bool holds_anywhere(bool own, const dist::World& world) {
  const auto count = at::tensor(own ? 1 : 0, at::kInt);
  world.all().all_reduce(count).wait();
  return count.item<int>() > 0;
}

// Muon's Newton-Schulz steps magnify an fp32 gradient's rounding, of up to 2e-6, some 490 times.
double update_epsilon_of(const config::Settings& settings, const config::Resolved& resolved) {
  if (settings.optimizer != "muon") {
    return 0;
  }
  const optim::MuonRule rule(muon_options(settings));
  return rule.matrix_type(run_options(settings, resolved).dtype) == at::kBFloat16 ? 0x1p-7
                                                                                  : 0x1p-10;
}

// Runs and compares one layout, in one precision after another.
class Verifier {
 public:
  Verifier(const Recipe& recipe, const Start& start, const dist::World& world)
      : recipe_(recipe), start_(start), world_(world) {}

  Verdict in_fp64() {
    truth_ = run_alone(start_.settings);
    return compare(run_steps(recipe_, start_.settings, world_), truth_, "fp64", 0);
  }

  // After `in_fp64`. `asked` are the settings as the user gave them.
  Verdict in_own_precision(const config::Settings& asked) {
    config::Settings own = start_.settings;
    std::string remarks;
    if (world_.device().is_cuda() && own.attention_dropout > 0 && !asked.deterministic_mode) {
      own.attention_dropout = 0;
      truth_ = run_alone(own);
      remarks =
          "  (with --attention-dropout 0: a GPU's fused kernels draw other masks than fp64's)\n";
    }
    Verdict verdict = compare_rounded(own, asked, remarks);
    if (verdict.kept || own.moe_router_topk >= own.num_experts) {
      return verdict;
    }
    // One token that goes elsewhere can break the bounds. With all experts chosen, none can.
    config::set_value(own, "moe-router-topk", {std::to_string(own.num_experts)});
    truth_ = run_alone(own);
    return compare_rounded(
        own, asked,
        fmt::format(
            "{}  (with --moe-router-topk {}: rounding can send a token to another expert, and "
            "with {} the worst was {})\n",
            remarks, own.num_experts, asked.moe_router_topk, verdict.worst));
  }

 private:
  Verdict compare_rounded(config::Settings own, const config::Settings& asked,
                          std::string remarks) const {
    own.fp64 = false;
    own.bf16 = asked.bf16;
    own.fp16 = asked.fp16;
    own.deterministic_mode = asked.deterministic_mode;

    Outcome alone = run_alone(own);
    Outcome outcome = run_steps(recipe_, own, world_);
    // A skipped update cannot be compared with fp64's, which never overflows.
    while (holds_anywhere(has_overflowed(alone) || has_overflowed(outcome), world_)) {
      own.loss_scale = outcome.steps[0].loss_scale / 16;
      if (*own.loss_scale < 1) {
        throw Error("--verify-layout found no loss scale at which fp16 does not overflow");
      }
      alone = run_alone(own);
      outcome = run_steps(recipe_, own, world_);
    }
    if (own.loss_scale != asked.loss_scale) {
      remarks += fmt::format("  (with --loss-scale {:g}: larger ones overflow)\n", *own.loss_scale);
    }
    Verdict verdict =
        compare(outcome, alone, precision_of(own), update_epsilon_of(own, start_.resolved));
    verdict.report += world_.rank() == 0 ? remarks : "";
    return verdict;
  }

  std::string precision_of(const config::Settings& settings) const {
    if (settings.bf16 || settings.fp16) {
      return settings.bf16 ? "bf16" : "fp16";
    }
    return settings.tf32 && std::ranges::count(matrix_types(world_.device()), "tf32") > 0 ? "tf32"
                                                                                          : "fp32";
  }

  // On rank 0; empty elsewhere.
  Outcome run_alone(const config::Settings& settings) const {
    return world_.rank() > 0 ? Outcome{}
                             : run_steps(recipe_, on_one_rank(settings, start_.resolved),
                                         dist::World({}, {.device = world_.device()}));
  }

  Verdict compare(const Outcome& outcome, const Outcome& alone, const std::string& precision,
                  double update_epsilon) const {
    Verdict verdict{.precision = precision};
    if (world_.rank() == 0) {
      Comparison comparison(truth_, alone, precision, update_epsilon);
      for (int rank = 0; rank < world_.size(); ++rank) {
        comparison.add(rank == 0 ? outcome.parts : fetch_parts({}, rank, world_.all()));
      }
      verdict = comparison.verdict(outcome.steps, world_.size());
    } else {
      fetch_parts(outcome.parts, world_.rank(), world_.all());
    }
    verdict.kept = holds_anywhere(verdict.kept, world_);
    return verdict;
  }

  const Recipe& recipe_;
  const Start& start_;
  const dist::World& world_;
  Outcome truth_;  // one rank's run in fp64
};

}  // namespace

config::Settings exact_settings(config::Settings settings) {
  settings.bf16 = settings.fp16 = false;
  settings.fp64 = settings.deterministic_mode = true;
  settings.save.reset();
  settings.save_interval = settings.keep_last = std::nullopt;
  settings.extra_save_iters = settings.iterations_to_skip = {};
  settings.finetune = settings.load && checkpoint::find_checkpoint(*settings.load);
  settings.load = settings.finetune ? settings.load : std::nullopt;
  return settings;
}

Verdict verify_layout(const Recipe& recipe, const config::Settings& given,
                      const dist::World& world) {
  // The run to verify has what it would take from its checkpoint.
  Start asked = find_start(given, world.size());
  std::string choice;
  if (given.awaits_layout()) {
    Setup setup = set_up(recipe, asked, world.device());
    const Flags flags = choose_layout(recipe, setup, world, 0).value_or(Flags());
    choice = world.rank() == 0 ? describe_choice(flags) + "\n" : "";
    asked = setup.start;
  }
  const config::Settings& settings = asked.settings;
  const Start start = find_start(exact_settings(settings), world.size());
  require_room(inventory_of(recipe, set_up(recipe, start)).parameters());
  try {
    Verifier verifier(recipe, start, world);
    Verdict exact = verifier.in_fp64();
    exact.report.insert(0, choice);
    if (!exact.kept || settings.fp64) {
      return exact;
    }
    Verdict own = verifier.in_own_precision(settings);
    own.report.insert(0, exact.report);
    own.share_of_tolerance = std::max(exact.share_of_tolerance, own.share_of_tolerance);
    return own;
  } catch (const c10::OutOfMemoryError&) {
    throw InputError(fmt::format(
        "--verify-layout ran out of memory with the whole model on one rank in fp64; {}",
        kHowToShrink));
  }
}

}  // namespace vitpar::train
