#include "support/promise.h"

#include <cmath>

#include "support/check.h"
#include "vitpar/config/command.h"

namespace vitpar::test {
namespace {

Run one_rank(config::Program program, const std::string& flags) {
  static std::map<std::string, Run> known;
  if (!known.contains(flags)) {
    known[flags] = record_run(program, words(flags), 1);
  }
  return known[flags];
}

double distance(const at::Tensor& a, const at::Tensor& b) { return (a - b).norm().item<double>(); }
double length(const at::Tensor& a) { return a.norm().item<double>(); }

at::Tensor series(const Run& run, double train::StepRecord::* member) {
  std::vector<double> values;
  values.reserve(run.steps.size());
  for (const auto& step : run.steps) {
    values.push_back(step.*member);
  }
  return at::tensor(values, at::kDouble);
}

// Which channels have a true gradient of zero: those of a key bias, which the softmax cancels
// unless they are rotated, and all of a bias whose terms cancel, as the signs of an L1 loss may.
// Adam blows their rounding errors up to whole steps.
at::Tensor cancelled(const Run& fp64, const std::string& name) {
  const auto& gradient = fp64.gradients.at(name);
  const bool is_key_bias = name.ends_with("key.bias") || name.ends_with("key_norm.bias");
  const double noise = 1e-13 * fp64.steps[0].grad_norm;
  const auto largest = gradient.abs().max().item<double>();
  const bool is_cancelled = name.ends_with("bias") && largest > 0 && largest < noise;
  return gradient.abs().lt(is_key_bias || is_cancelled ? noise : 0);
}

void check_metrics(const train::Metrics& metrics, const train::Metrics& reference,
                   double tolerance) {
  REQUIRE(metrics.size() == reference.size());
  for (const auto& [name, value] : reference) {
    CAPTURE(name);
    CHECK_THAT(metrics.at(name), WithinRel(value, tolerance));
  }
}

// A row of the metrics file has times and counters beside the task's metrics.
void keep_metrics_of(const Run& reference, Run& run) {
  const auto keep = [](const train::Metrics& wanted, train::Metrics& row) {
    std::erase_if(row, [&](const auto& entry) { return !wanted.contains(entry.first); });
  };
  for (size_t step = 0; step < run.steps.size(); ++step) {
    keep(reference.steps[step].metrics, run.steps[step].metrics);
  }
  keep(reference.evaluation.metrics, run.evaluation.metrics);
}

void check_exact(const Run& run, const Run& reference, const Run& fp64, bool is_fp64) {
  const double scalar_tolerance = is_fp64 ? 1e-10 : 1e-4;
  const double tensor_tolerance = is_fp64 ? 1e-9 : 1e-3;
  for (size_t step = 0; step < run.steps.size(); ++step) {
    CAPTURE(step);
    CHECK_THAT(run.steps[step].loss, WithinRel(reference.steps[step].loss, scalar_tolerance));
    CHECK_THAT(run.steps[step].grad_norm,
               WithinRel(reference.steps[step].grad_norm, scalar_tolerance));
    if (is_fp64) {
      check_metrics(run.steps[step].metrics, reference.steps[step].metrics, scalar_tolerance);
    }
  }
  if (std::isnan(reference.evaluation.loss)) {  // all its targets are missing
    CHECK((reference.evaluation.targets == 0 && run.evaluation.targets == 0));
  } else {
    CHECK_THAT(run.evaluation.loss, WithinRel(reference.evaluation.loss, scalar_tolerance));
  }
  if (is_fp64) {
    check_metrics(run.evaluation.metrics, reference.evaluation.metrics, scalar_tolerance);
  }
  for (const auto& [name, gradient] : reference.gradients) {
    CAPTURE(name);
    const auto zero = cancelled(fp64, name);
    const auto zeros = [&](const at::Tensor& tensor) { return tensor.masked_select(zero); };
    const auto rest = [&](const at::Tensor& tensor) { return tensor.masked_select(~zero); };
    const auto& weight = reference.final.at(name);
    if (!run.gradients.empty()) {
      CHECK(error(rest(run.gradients.at(name)), rest(gradient)) <= tensor_tolerance);
      CHECK(distance(zeros(run.gradients.at(name)), zeros(gradient)) <=
            tensor_tolerance * reference.steps[0].grad_norm);
    }
    CHECK(error(rest(run.final.at(name)), rest(weight)) <= tensor_tolerance);
    CHECK((!is_fp64 || distance(zeros(run.final.at(name)), zeros(weight)) <= tensor_tolerance));
  }
}

void check_rounded(const Run& run, const Run& reference, const Run& fp64, double epsilon) {
  const auto check = [&](const at::Tensor& value, const at::Tensor& alone, const at::Tensor& truth,
                         double size) {
    CHECK(distance(value, truth) <= 3 * distance(alone, truth) + epsilon * size);
  };
  for (const auto member : {&train::StepRecord::loss, &train::StepRecord::grad_norm}) {
    const auto truth = series(fp64, member);
    check(series(run, member), series(reference, member), truth, length(truth));
  }
  for (const auto& [name, gradient] : fp64.gradients) {
    CAPTURE(name);
    const auto zero = cancelled(fp64, name);
    const auto check_part = [&](TensorMap Run::* member, const at::Tensor& part,
                                std::optional<double> size) {
      const auto of = [&](const Run& source) {
        return (source.*member).at(name).masked_select(part);
      };
      check(of(run), of(reference), of(fp64), size.value_or(length(of(fp64))));
    };
    if (!run.gradients.empty()) {
      check_part(&Run::gradients, ~zero, {});
      check_part(&Run::gradients, zero, fp64.steps[0].grad_norm);
    }
    check_part(&Run::final, ~zero, {});
  }
}

}  // namespace

void check_promise(config::Program program, const std::string& model, const std::string& precision,
                   int ranks, const std::string& layout, int steps) {
  check_promise(program, model, precision, {{ranks, layout}}, steps);
}

Run check_promise(config::Program program, const std::string& model, const std::string& precision,
                  const std::vector<Layout>& jobs, int steps, Interface interface) {
  CAPTURE(model, precision, jobs.front().ranks, jobs.front().flags, jobs.back().ranks,
          jobs.back().flags);
  // The masks of a GPU's fused attention change with the ring and with documents. They also differ
  // from fp64's, which a 16-bit run is measured against. All other runs take the default kernels.
  const bool needs_exact_masks =
      !device().is_cpu() && std::ranges::any_of(jobs, [&](const Layout& job) {
        const auto s =
            config::parse(program, words(concat(model, " ", precision, " ", job.flags))).settings;
        return s.attention_dropout > 0 &&
               (s.bf16 || s.fp16 || s.reset_attention_mask || s.ring_size > 1 ||
                s.context_parallel_size.value_or(1) > 1);
      });
  // No step of the usual models overflows at this scale.
  const auto common = concat("--initial-loss-scale 1024 ", model, " --train-iters ", steps, " ",
                             needs_exact_masks ? "--deterministic-mode " : "");
  const Run fp64 = one_rank(program, common + "--fp64");
  const Run reference = one_rank(program, common + precision);
  Run run;
  for (const auto& [ranks, layout] : jobs) {
    Run job = (interface == Interface::library ? record_run : record_program)(
        program, words(concat(common, precision, " ", layout)), ranks);
    if (!run.steps.empty()) {
      job.steps.insert(job.steps.begin(), run.steps.begin(), run.steps.end());
      job.initial = run.initial;
      job.gradients = run.gradients;
    }
    run = job;
  }
  REQUIRE(std::ssize(run.steps) == steps);
  REQUIRE(std::ranges::none_of(run.steps, &train::StepRecord::skipped));

  if (interface == Interface::library) {
    REQUIRE(run.gradients.size() == reference.gradients.size());
    REQUIRE(run.initial.size() == reference.initial.size());
    for (const auto& [name, weight] : reference.initial) {
      CAPTURE(name);
      CHECK(at::equal(run.initial.at(name), weight));
    }
  } else {
    keep_metrics_of(reference, run);
  }
  if (precision == "--bf16" || precision == "--fp16") {
    check_rounded(run, reference, fp64, precision == "--bf16" ? 0x1p-7 : 0x1p-10);
  } else if (precision.empty() &&
             config::parse(program, words(model)).settings.optimizer == "muon") {
    check_rounded(run, reference, fp64, 0x1p-10);  // the bound of docs/muon.md
  } else {
    check_exact(run, reference, fp64, precision == "--fp64");
  }
  return run;
}

}  // namespace vitpar::test
