#include "support/run.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "support/process.h"
#include "support/ranks.h"
#include "vitpar/config/command.h"

namespace vitpar::test {
namespace {

// This rank's parts, in whole tensors that are NaN elsewhere.
TensorMap place_parts(const optim::Optimizer& optimizer, at::Tensor optim::Part::* values,
                      double scale = 1) {
  TensorMap tensors;
  for (const auto& part : optimizer.parts()) {
    auto box = tensors[part.record.name] = at::full(part.record.shape, NAN, at::kDouble);
    for (int64_t dim = 0; dim < box.dim(); ++dim) {
      box = narrow(box, dim, part.record.box[dim]);
    }
    const auto flat = box.flatten().clone();
    narrow(flat, 0, part.elements).copy_(part.*values).mul_(scale);
    box.copy_(flat.view_as(box));
  }
  return tensors;
}

TensorMap assemble(const std::vector<Run>& ranks, TensorMap Run::* member) {
  TensorMap whole;
  for (const auto& rank : ranks) {
    for (const auto& [name, held] : rank.*member) {
      auto& known = whole.try_emplace(name, held).first->second;
      require(!(known - held).abs().gt(0).any().item<bool>(), "replicas of ", name, " differ");
      known = at::where(known.isnan(), held, known);
    }
  }
  for (const auto& [name, tensor] : whole) {
    require(!tensor.isnan().any().item<bool>(), "no rank holds a part of ", name);
  }
  return whole;
}

Run record_rank(const config::Settings& settings, const dist::World& world) {
  BuiltInTrainer trainer(settings, world, {.overlap_weight_gather = true});
  const auto& optimizer = trainer.optimizer();
  Run run{.initial = place_parts(optimizer, &optim::Part::weights)};
  const int64_t last =
      std::min(trainer.resolved().train_iters, settings.exit_interval.value_or(INT64_MAX));
  for (int64_t step = 0; trainer.progress().iteration < last; ++step) {
    const double norm = run.steps.emplace_back(trainer.step()).grad_norm;
    if (step == 0 && !run.steps.back().skipped) {
      const double clip = settings.clip_grad;
      const double unclip = clip > 0 ? std::max((norm + 1e-6) / clip, 1.0) : 1;
      run.gradients = place_parts(optimizer, &optim::Part::gradient, unclip);
    }
  }
  if (trainer.saver() != nullptr) {
    trainer.save();
    trainer.saver()->wait();
  }
  run.final = place_parts(optimizer, &optim::Part::weights);
  if (settings.eval_iters != 0 && trainer.dataset().size(data::Split::valid) > 0) {
    run.evaluation = trainer.evaluate(data::Split::valid);
  }
  return run;
}

}  // namespace

std::vector<std::string> words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::map<std::string, int> count_operations(const std::string& flags, int ranks) {
  const auto settings = config::parse(config::Program::gpt, words(flags)).settings;
  Trace trace;
  run_ranks(ranks, [&](const dist::World& world) { BuiltInTrainer(settings, world).step(); },
            {.trace = &trace});
  std::map<std::string, int> counts;
  for (const auto& operation : trace[0]) {
    ++counts[operation.group + " " + operation.name];
  }
  return counts;
}

Run record_run(config::Program program, const std::vector<std::string>& flags, int ranks) {
  const auto settings = config::parse(program, flags).settings;
  const auto runs =
      on_ranks(ranks, [&](const dist::World& world) { return record_rank(settings, world); });
  const auto are_same = [](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b));
  };
  for (const auto& run : runs) {
    require(std::ranges::equal(run.steps, runs[0].steps,
                               [&](const auto& a, const auto& b) {
                                 return are_same(a.loss, b.loss) &&
                                        (a.skipped || a.grad_norm == b.grad_norm);
                               }) &&
                are_same(run.evaluation.loss, runs[0].evaluation.loss),
            "the ranks report different losses or norms");
  }
  return {runs[0].steps, runs[0].evaluation, assemble(runs, &Run::initial),
          assemble(runs, &Run::gradients), assemble(runs, &Run::final)};
}

Run record_program(config::Program program, const std::vector<std::string>& flags, int ranks) {
  auto command = words(concat("--metrics-file metrics.jsonl --threads 1 --nproc ", ranks));
  command.insert(command.begin(),
                 test::program(program == config::Program::gpt ? "pretrain_gpt" : "pretrain_vit"));
  command.insert(command.end(), flags.begin(), flags.end());
  Process process(command);
  const int status = process.wait();
  require(status == 0, "the program ended with ", status, ": ", process.errors());

  Run run;
  for (const auto& row : process.metrics()) {
    train::Metrics metrics;
    for (const auto& [name, value] : row.items()) {
      metrics[name] = value.is_number() ? value.get<double>() : NAN;
    }
    if (row["split"] == "train") {
      run.steps.push_back({.loss = metrics.at("loss"),
                           .grad_norm = metrics.at("grad_norm"),
                           .skipped = row["skipped"],
                           .metrics = metrics});
    } else if (row["split"] == "valid") {
      run.evaluation = {.loss = metrics.at("loss"), .metrics = metrics, .targets = row["targets"]};
    }
  }
  const checkpoint::Checkpoint saved(config::parse(program, flags).settings.save.value());
  for (const auto& [name, entry] : saved.tensors()) {
    const std::string trained = checkpoint::state_name("trained_weights", name);
    run.final[name] =
        saved.read(saved.tensors().contains(trained) ? trained : name).to(at::kDouble);
  }
  return run;
}

}  // namespace vitpar::test
