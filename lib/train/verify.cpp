#include "vitpar/train/verify.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "vitpar/train/trainer.h"

namespace vitpar::train {
namespace {

constexpr double kScalarPromise = 1e-10;
constexpr double kTensorPromise = 1e-9;
constexpr const char* kHowToShrink =
    "shrink it with --num-layers, --hidden-size, --ffn-hidden-size, --vocab-size or "
    "--micro-batch-size, and "
    "keep the layout's flags";

// One rank's view of a run. The parts are on the host, with the gradients of step 1.
struct Outcome {
  std::vector<StepRecord> steps;
  std::vector<optim::Part> parts;
};

Outcome run_steps(const config::Settings& settings, const dist::World& world) {
  Trainer trainer(settings, world, {.overlap_weight_gather = true});
  Outcome outcome{.steps = {trainer.step()}, .parts = trainer.optimizer().parts()};
  for (auto& part : outcome.parts) {
    part.gradient = part.gradient.to(at::kCPU, at::kDouble, false, /*copy=*/true);
  }
  while (std::ssize(outcome.steps) <
         std::min(settings.verify_layout.value_or(1), trainer.resolved().train_iters)) {
    outcome.steps.push_back(trainer.step());
  }
  for (auto& part : outcome.parts) {
    part.weights = part.weights.cpu();
  }
  return outcome;
}

// The microbatch stays, as the one setting that a rank's memory may depend on.
config::Settings on_one_rank(config::Settings s, const config::Resolved& resolved) {
  s.global_batch_size = resolved.global_batch_size;
  s.micro_batch_size = resolved.micro_batch_size;
  s.pipeline_model_parallel_size = s.tensor_model_parallel_size = s.ulysses_size = 1;
  (s.context_parallel_size ? *s.context_parallel_size : s.ring_size) = 1;
  s.recompute_granularity.reset();
  s.mics_shard_size.reset();
  return s;
}

void require_room(const config::Settings& s, const config::Resolved& resolved) {
  const auto hidden = static_cast<double>(s.hidden_size.value_or(0));
  const double per_layer =
      hidden * (2 * hidden + 2 * static_cast<double>(resolved.ffn_hidden_size));
  const double parameters = static_cast<double>(s.num_layers.value_or(0)) * per_layer +
                            hidden * static_cast<double>(s.vocab_size.value_or(0));
  // Weights, two moments and two gradients.
  const double needed = 5 * sizeof(double) * parameters;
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

struct Worst {
  double difference = 0;
  std::string where;

  void note(double value, const std::string& place) {
    if (!(value <= difference) && !std::isnan(difference)) {
      *this = {value, place};
    }
  }
};

// Collects, element by element, the largest difference of any rank's copy from the reference.
class Comparison {
 public:
  explicit Comparison(const Outcome& reference) : norm_(reference.steps[0].grad_norm) {
    for (const auto& part : reference.parts) {
      // An element that no rank holds stays negative.
      tensors_[part.record.name] = {part, at::full({2, part.weights.numel()}, -1, at::kDouble)};
    }
  }

  void add(const optim::Part& part) {
    const auto& [reference, off] = tensors_.at(part.record.name);
    auto index = at::arange(off.size(1)).view(reference.record.shape);
    for (int64_t dim = 0; dim < index.dim(); ++dim) {
      index = narrow(index, dim, part.record.box[dim]);
    }
    index = narrow(index.flatten(), 0, part.elements);
    const auto own = at::stack({part.gradient - reference.gradient.index({index}),
                                part.weights - reference.weights.index({index})});
    off.index_copy_(1, index, at::maximum(off.index_select(1, index), own.abs()));
  }

  // Of the gradients and of the weights. A key bias's true gradient is zero, and Adam blows its
  // rounding errors up, so those channels are measured against the global norm and absolutely.
  std::array<Worst, 2> worst() const {
    std::array<Worst, 2> found;
    for (const auto& [name, entry] : tensors_) {
      const auto& [reference, differences] = entry;
      const auto off = differences.masked_fill(differences.lt(0), INFINITY);
      const auto zero = reference.gradient.abs().lt(name.ends_with("key.bias") ? 1e-13 * norm_ : 0);
      const auto length = [](const at::Tensor& values, const at::Tensor& mask) {
        return values.masked_select(mask).norm().item<double>();
      };
      for (const int row : {0, 1}) {
        const double distance = length(off[row], ~zero);
        found[row].note(
            distance == 0
                ? 0
                : distance / length(row == 0 ? reference.gradient : reference.weights, ~zero),
            name);
        found[row].note(length(off[row], zero) / (row == 0 && norm_ > 0 ? norm_ : 1), name);
      }
    }
    return found;
  }

 private:
  double norm_;
  std::map<std::string, std::pair<optim::Part, at::Tensor>> tensors_;
};

Verdict judge(const Outcome& outcome, const Outcome& reference, const Comparison& comparison,
              int ranks) {
  Worst loss;
  Worst norm;
  for (size_t i = 0; i < outcome.steps.size(); ++i) {
    const auto relative = [&](double StepRecord::* member) {
      const double distance = std::abs(outcome.steps[i].*member - reference.steps[i].*member);
      return distance == 0 ? 0 : distance / std::abs(reference.steps[i].*member);
    };
    loss.note(relative(&StepRecord::loss), concat("iteration ", i + 1));
    norm.note(relative(&StepRecord::grad_norm), concat("iteration ", i + 1));
  }
  const auto [gradients, weights] = comparison.worst();
  Verdict verdict{true, fmt::format("the largest relative differences between {} ranks and one, "
                                    "over {} iterations in fp64:\n",
                                    ranks, outcome.steps.size())};
  for (const auto& [name, worst, promise] : {std::tuple{"loss", loss, kScalarPromise},
                                             {"gradient norm", norm, kScalarPromise},
                                             {"first gradients", gradients, kTensorPromise},
                                             {"last weights", weights, kTensorPromise}}) {
    const bool kept = worst.difference <= promise;
    verdict.kept = verdict.kept && kept;
    verdict.report += fmt::format("  {:16} {:.1e} ({} {:.0e}){}{}\n", name, worst.difference,
                                  kept ? "within" : "BEYOND", promise,
                                  worst.where.empty() ? "" : " in ", worst.where);
  }
  return verdict;
}

}  // namespace

config::Settings exact_settings(config::Settings settings) {
  settings.bf16 = settings.fp16 = false;
  settings.fp64 = settings.deterministic_mode = true;
  settings.save.reset();
  settings.save_interval = settings.keep_last = std::nullopt;
  settings.extra_save_iters = {};
  settings.finetune = settings.load && checkpoint::find_checkpoint(*settings.load);
  settings.load = settings.finetune ? settings.load : std::nullopt;
  return settings;
}

Verdict verify_layout(const config::Settings& settings, const dist::World& world) {
  const Start start = find_start(exact_settings(settings), world.size());
  const auto& exact = start.settings;
  const auto& resolved = start.resolved;
  require_room(exact, resolved);
  Outcome reference;
  Outcome outcome;
  try {
    if (world.rank() == 0) {
      reference =
          run_steps(on_one_rank(exact, resolved), dist::World({}, {.device = world.device()}));
    }
    outcome = run_steps(exact, world);
  } catch (const c10::OutOfMemoryError&) {
    throw InputError(
        concat("--verify-layout ran out of memory with the whole model on one rank in fp64; ",
               kHowToShrink));
  }

  Verdict verdict;
  if (world.rank() == 0) {
    Comparison comparison(reference);
    for (int rank = 0; rank < world.size(); ++rank) {
      for (const auto& part : rank == 0 ? outcome.parts : fetch_parts({}, rank, world.all())) {
        comparison.add(part);
      }
    }
    verdict = judge(outcome, reference, comparison, world.size());
  } else {
    fetch_parts(outcome.parts, world.rank(), world.all());
  }
  const auto kept = at::tensor(verdict.kept ? 1 : 0, at::kInt);
  world.all().all_reduce(kept).wait();
  verdict.kept = kept.item<int>() > 0;
  return verdict;
}

}  // namespace vitpar::train
