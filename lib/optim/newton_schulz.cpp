// The sets of coefficients, and the iteration in its form with the fewest FLOPs.

#include "vitpar/optim/newton_schulz.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <span>

#include "vitpar/core/error.h"
#include "vitpar/ops/matmul.h"

namespace vitpar::optim {
namespace {

struct Coefficients {
  std::vector<NewtonSchulzStep> steps;
  bool repeats_last = false;
};

// The values are those of emerging-optimizers 0.3, which Megatron-LM calls.
const std::map<std::string_view, Coefficients>& coefficient_sets() {
  constexpr NewtonSchulzStep kSimple{3.4445, -4.7750, 2.0315};
  static const std::map<std::string_view, Coefficients> kSets{
      {"simple", {{kSimple}}},
      {"quintic",
       {{{4.0848, -6.8946, 2.9270},
         {3.9505, -6.3029, 2.6377},
         {3.7418, -5.5913, 2.3037},
         {2.8769, -3.1427, 1.2046},
         {2.8366, -3.0525, 1.2012}}}},
      {"aol",
       {{{4.0098, -7.0585, 2.4635},
         {3.4585, -5.5479, 2.5959},
         {2.7573, -3.2939, 1.4254},
         {2.7215, -3.0494, 1.3169}}}},
      {"polar_express",
       {{{8.2051, -22.9019, 16.4607},
         {4.0664, -2.8612, 0.5184},
         {3.9096, -2.8234, 0.5250},
         {3.2856, -2.4153, 0.4853},
         {2.2779, -1.6198, 0.3985},
         {1.8726, -1.2307, 0.3585},
         {1.8564, -1.2132, 0.3568},
         {1.8750, -1.2500, 0.3750}},
        true}},
      {"cans",
       {{{8.4703, -25.1081, 18.6293},
         {4.1828, -3.1087, 0.5806},
         {3.9619, -2.9541, 0.5630},
         {3.2866, -2.4647, 0.5074},
         {2.2737, -1.6447, 0.4162}},
        true}},
      {"deepseekv4",
       {{kSimple, kSimple, kSimple, kSimple, kSimple, kSimple, kSimple, kSimple, {2, -1.5, 0.5}},
        true}}};
  return kSets;
}

using Run = std::span<const NewtonSchulzStep>;

// A step multiplies X by a polynomial of its Gram matrix X Xᵀ, and the next Gram matrix follows
// from the last. So a run of steps can stay among small square matrices, and touch X only at its
// two ends. That saves FLOPs if one side is over 1.5 times the other. The Gram matrix's rounding
// error grows by a² in each step, so a run ends before it has grown 2,000 times. bf16 has no bits
// to spare.
std::vector<Run> runs_of(Run steps, int64_t rows, int64_t columns, at::ScalarType type) {
  const bool is_oblong = 2 * std::max(rows, columns) > 3 * std::min(rows, columns);
  const double most_growth = is_oblong && c10::elementSize(type) > 2 ? 2000 : 0;
  std::vector<Run> runs;
  double growth = 1;
  for (const NewtonSchulzStep& step : steps) {
    growth *= step.a * step.a;
    if (runs.empty() || growth >= most_growth) {
      runs.emplace_back(&step, 1);
      growth = step.a * step.a;
    } else {
      runs.back() = {runs.back().data(), runs.back().size() + 1};
    }
  }
  return runs;
}

// Returns alpha left x right + beta right. The factors are polynomials of one symmetric matrix, so
// they commute, and their product is symmetric too.
at::Tensor symmetric_product(const at::Tensor& left, const at::Tensor& right, double alpha,
                             double beta) {
  return ops::batched_matmul(left, right,
                             {.alpha = alpha, .start = right, .beta = beta, .is_symmetric = true});
}

// The matrices `shift` I + `rest`. The two terms stay apart, since their sum would round `rest`.
struct Polynomial {
  double shift = 0;
  at::Tensor rest;

  Polynomial(const NewtonSchulzStep& step, const at::Tensor& gram)
      : shift(step.a), rest(symmetric_product(gram, gram, step.c, step.b)) {}

  at::Tensor times(const at::Tensor& other) const {
    return symmetric_product(rest, other, 1, shift);
  }
};

at::Tensor take_run(const at::Tensor& x, Run run, double factor) {
  const bool is_tall = x.size(1) > x.size(2);
  auto gram =
      ops::batched_matmul(is_tall ? x.mT() : x, is_tall ? x : x.mT(), {.is_symmetric = true});
  Polynomial last(run.front(), gram);
  Polynomial product = last;
  for (const NewtonSchulzStep& step : run.subspan(1)) {
    gram = last.times(last.times(gram));
    last = Polynomial(step, gram);
    product.rest = last.times(product.rest).add_(last.rest, product.shift);
    product.shift *= last.shift;
  }
  return ops::batched_matmul(is_tall ? x : product.rest, is_tall ? product.rest : x,
                             {.alpha = factor, .start = x, .beta = factor * product.shift});
}

}  // namespace

std::vector<NewtonSchulzStep> newton_schulz_steps(std::string_view set, int64_t count) {
  require(coefficient_sets().contains(set), "there are no Newton-Schulz coefficients called '", set,
          "'; the usual ones are quintic and simple");
  require(count > 0, "the Newton-Schulz iteration needs at least one step, not ", count);
  const auto& [known, repeats_last] = coefficient_sets().at(set);
  std::vector<NewtonSchulzStep> steps(count);
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i] = known[repeats_last ? std::min(i, known.size() - 1) : i % known.size()];
  }
  return steps;
}

at::Tensor orthogonalize(const at::Tensor& matrices, const std::vector<NewtonSchulzStep>& steps,
                         double factor) {
  require(matrices.dim() == 3 && !steps.empty(),
          "orthogonalize: needs [count, rows, columns] and a step; got ", matrices.sizes(), " and ",
          steps.size(), " steps");
  const at::NoGradGuard no_grad;
  const auto norms = at::linalg_vector_norm(matrices, 2, at::IntArrayRef{1, 2}, /*keepdim=*/true);
  auto x = matrices / norms.clamp_min(1e-7);
  const auto runs = runs_of(steps, x.size(1), x.size(2), x.scalar_type());
  for (const Run& run : runs) {
    x = take_run(x, run, &run == &runs.back() ? factor : 1);
  }
  return x;
}

double orthogonalize_flops(int64_t rows, int64_t columns, at::ScalarType type,
                           const std::vector<NewtonSchulzStep>& steps) {
  const auto small = static_cast<double>(std::min(rows, columns));
  const auto large = static_cast<double>(std::max(rows, columns));
  double flops = 0;
  for (const Run& run : runs_of(steps, rows, columns, type)) {
    flops += 2 * small * small * (2 * large + small * static_cast<double>(4 * run.size() - 3));
  }
  return flops;
}

}  // namespace vitpar::optim
