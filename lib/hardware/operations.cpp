// Times the operations of a training step, as the modules call them, at several sizes.

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "figures.h"
#include "survey.h"
#include "timing.h"
#include "vitpar/nn/transformer.h"

namespace vitpar::train::survey {
namespace {

// Some work, in FLOPs or bytes, and the action that does it.
struct Trial {
  double size = 0;  // by which `Speeds` look up its rate
  double work = 0;
  Action action;
};

// A linear layer's three matmuls.
Trial linear_trial(int64_t width, const at::TensorOptions& options) {
  const int64_t rows = std::max<int64_t>(2 * width, options.device().is_cpu() ? 512 : 16384);
  const auto x = varied({rows, width}, options);
  const auto weight = varied({2 * width, width}, options);
  const auto grad = varied({rows, 2 * width}, options);
  const auto sum = at::zeros_like(weight, accumulation_type(weight.scalar_type()));
  const auto side = static_cast<double>(width);
  return {matmul_size(static_cast<double>(rows), side, 2 * side),
          6 * static_cast<double>(rows * weight.numel()), [=] {
            ops::matmul(x, weight.t());
            ops::matmul(grad, weight);
            ops::accumulate_matmul(sum, grad.t(), x);
          }};
}

// Causal attention, forward and backward.
Trial attention_trial(int64_t head_size, int64_t tokens, double dropout,
                      const at::TensorOptions& options) {
  const bool on_cpu = options.device().is_cpu();
  const int64_t heads = on_cpu ? 2 * at::get_num_threads() : 16;
  const int64_t samples = ceil_div(on_cpu ? 512 : 16384, tokens);
  Tensors qkv(4);
  for (at::Tensor& x : qkv) {
    x = varied({samples, tokens, heads, head_size}, options).transpose(1, 2).requires_grad_();
  }
  const auto grad = qkv.back().detach();
  qkv.pop_back();
  const dist::Mesh alone(dist::World({}, {.device = options.device()}));
  const ops::Microbatch microbatch{{alone, {.tokens = tokens, .causal = true}}, 1, 0};
  const auto keys = static_cast<double>(tokens) / 2;
  return {attention_size(static_cast<double>(head_size), keys),
          12 * keys * static_cast<double>(grad.numel()), [=] {
            const auto output = attention::attend(qkv[0], qkv[1], qkv[2], microbatch,
                                                  {.dropout = dropout, .site = "timed"});
            torch::autograd::grad({output}, qkv, {grad});
          }};
}

// A norm and a GELU, each of which moves two tensors in forward and three in backward.
Trial elementwise_trial(const at::TensorOptions& options) {
  constexpr int64_t kWidth = 1024;
  const int64_t rows = options.device().is_cpu() ? 512 * at::get_num_threads() : 32768;
  const auto x = varied({rows, kWidth}, options).requires_grad_();
  const auto weight = at::ones({kWidth}, options).requires_grad_();
  const auto grad = at::zeros_like(x);  // which backward overwrites
  return {0, 10 * static_cast<double>(x.nbytes()), [=] {
            const auto y =
                ops::activate(ops::Activation::gelu, {ops::layer_norm(x, weight, {}, 1e-5)});
            torch::autograd::grad({y}, {x, weight}, {grad});
          }};
}

// A transformer so small that all its time is the host's. Its work is its modules' passes.
Trial host_trial(at::Device device) {
  constexpr int64_t kWidth = 16, kTokens = 4;
  const auto inventory = std::make_shared<nn::Inventory>();
  const nn::Scope scope{.mesh = dist::Mesh(dist::World({}, {.device = device})),
                        .inventory = inventory};
  const auto model = std::make_shared<nn::Transformer>(
      scope, nn::TransformerOptions{.layers = 4, .hidden = kWidth, .heads = 2});
  const ops::Microbatch microbatch{{scope.mesh, {.tokens = kTokens, .causal = true}}, 1, 0};
  const auto x = varied({1, kTokens, kWidth}, scope.options()).requires_grad_();
  const auto modules = std::ranges::count_if(
      inventory->modules, [](const auto& module) { return module.cost.does_work(); });
  return {0, 2 * static_cast<double>(modules),
          [=] { model->forward(0, x, microbatch).backward(x.detach()); }};
}

// All ranks measure at once, as they would train. Returns the slowest rank's usual time of a call,
// since a step is too long to have the best.
double seconds_of(const Survey& s, const Action& action) {
  return median_of(
      time_stretches(action, s.world.device(), largest_in(s.world.all()), s.stretch_seconds / 4));
}

// Times the trials in turn, but no larger ones after one that was slow, and records their rates.
void time_trials(Survey& s, const std::string& type, const std::string& name, size_t count,
                 const std::function<Trial(size_t)>& make) {
  std::string line = fmt::format("  {:30}", fmt::format("{} {}", type, name));
  double seconds = 0;
  for (size_t i = 0; i < count && seconds < s.stretch_seconds / 4; ++i) {
    const Trial trial = make(i);
    seconds = seconds_of(s, trial.action);
    Json row{{"type", type}, {"name", name}};
    if (trial.size > 0) {
      row["size"] = trial.size;
    }
    row["per_second"] = trial.work / seconds;
    s.figures["operations"].push_back(row);
    line += fmt::format(" {:8.1f}", trial.work / seconds / 1e9);
  }
  s.say(line);
}

// Returns by how much a large all-reduce slows matmuls of about its length that run beside it, as a
// share of the shorter of the two.
double overlap_cost(const Survey& s) {
  const dist::Group& world = s.world.all();
  const auto options = at::TensorOptions(world.device());
  const auto reduction = [&](int64_t bytes) -> Action {
    return [&, sum = at::zeros({bytes / 4}, options)] { world.all_reduce(sum).wait(); };
  };
  const int64_t bytes = choose_message_bytes(reduction, world, s.stretch_seconds / 4);
  const double transfer = seconds_of(s, reduction(bytes));
  const Action multiply = linear_trial(s.on_cpu() ? 64 : 512, options).action;
  const double once = seconds_of(s, multiply);
  const int64_t calls = std::llround(std::ceil(transfer / once));
  const double both = seconds_of(s, [&, sum = at::zeros({bytes / 4}, options)] {
    dist::Work reducing = world.all_reduce(sum);
    for (int64_t call = 0; call < calls; ++call) {
      multiply();
    }
    reducing.wait();
  });
  return std::clamp((both - static_cast<double>(calls) * once) / transfer, 0.0, 1.0);
}

// Returns how much longer a collective takes between matmuls than among its like. The ranks then
// arrive at different times, and a CPU has threads to wake and caches to fill again.
double meeting_seconds(const Survey& s) {
  const auto options = at::TensorOptions(s.world.device());
  const Action multiply = linear_trial(s.on_cpu() ? 192 : 512, options).action;
  const Action meet = [&, sum = at::zeros({1}, options)] { s.world.all().all_reduce(sum).wait(); };
  std::vector<double> excess(3);
  for (double& own : excess) {
    const double both = seconds_of(s, [&] {
      multiply();
      meet();
    });
    own = both - seconds_of(s, multiply) - seconds_of(s, meet);
  }
  return std::max(median_of(excess), 0.0);
}

}  // namespace

void time_operations(Survey& survey, const std::vector<std::string>& types) {
  Survey& s = survey;
  const at::AutoGradMode with_gradients(true);
  // Backward runs on this thread, as it does in the trainer.
  auto& autograd = c10::AutogradState::get_tls_state();
  const auto restore = c10::make_scope_exit([&, before = autograd.get_multithreading_enabled()] {
    autograd.set_multithreading_enabled(before);
  });
  autograd.set_multithreading_enabled(false);
  s.say("\na step's operations, from small to large, GFLOP/s or GB/s");
  const int64_t narrowest = s.on_cpu() ? 32 : 256;
  // Head sizes and tokens.
  using Shapes = std::array<std::pair<int64_t, int64_t>, 3>;
  const Shapes shapes = s.on_cpu() ? Shapes{{{32, 64}, {64, 256}, {64, 1024}}}
                                   : Shapes{{{64, 256}, {64, 1024}, {128, 4096}}};
  for (const std::string& type : types) {
    const auto options = at::TensorOptions(s.world.device()).dtype(kTypesByName.at(type));
    const MatmulMode mode(s.world.device(), type == "tf32");
    time_trials(s, type, "matmul", 6,
                [&](size_t i) { return linear_trial(narrowest << i, options); });
    for (const auto& [name, dropout] :
         {std::pair{"attention", 0.0}, {"attention_with_dropout", 0.1}}) {
      time_trials(s, type, name, shapes.size(), [&, share = dropout](size_t i) {
        return attention_trial(shapes.at(i).first, shapes.at(i).second, share, options);
      });
    }
    time_trials(s, type, "elementwise", 1, [&](size_t) { return elementwise_trial(options); });
  }
  const Trial host = host_trial(s.world.device());
  const double operation = seconds_of(s, host.action) / host.work;
  s.figures["operation_seconds"] = operation;
  s.say(fmt::format("  starting an operation takes {:.1f} us", operation * 1e6));
  if (s.world.size() > 1) {
    const double meeting = meeting_seconds(s);
    s.figures["meeting_seconds"] = meeting;
    s.say(fmt::format("  a collective between matmuls takes {:.1f} us more", meeting * 1e6));
    const double cost = overlap_cost(s);
    s.figures["overlap_cost"] = cost;
    s.say(
        fmt::format("  a transfer slows the matmuls beside it by {:.0f}% of its time", 100 * cost));
  }
}

}  // namespace vitpar::train::survey
