// Keeps each parameter's records on its tensor, draws its initial values and routes its gradient.

#include "vitpar/dist/parameter.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>

#include "vitpar/core/error.h"
#include "vitpar/core/random.h"

namespace vitpar::dist {
namespace {

// What we know of a parameter rides in the tensor's one slot for a hook after accumulation. So it
// needs no registry, dies with the tensor and survives `Module::to`.
struct Annotation : torch::autograd::PostAccumulateGradHook {
  void operator()(const at::Tensor& parameter) override {
    if (earlier_hook) {
      (*earlier_hook)(parameter);
    }
  }

  std::unique_ptr<PostAccumulateGradHook> earlier_hook;  // which had the slot before
  std::vector<Piece> pieces;
  std::string tie;
  int stage = 0;
  std::weak_ptr<detail::GradientSink> sink;
  std::weak_ptr<ShardedWeights> holder;
};

Annotation* find_annotation(const at::Tensor& tensor) {
  if (torch::autograd::impl::get_autograd_meta(tensor) == nullptr) {
    return nullptr;
  }
  return dynamic_cast<Annotation*>(torch::autograd::impl::post_acc_grad_hooks(tensor).get());
}

Annotation& annotate(const at::Tensor& tensor) {
  if (auto* known = find_annotation(tensor)) {
    return *known;
  }
  auto annotation = std::make_unique<Annotation>();
  Annotation& result = *annotation;
  if (torch::autograd::impl::get_autograd_meta(tensor) != nullptr) {
    result.earlier_hook = std::move(torch::autograd::impl::post_acc_grad_hooks(tensor));
  }
  torch::autograd::impl::set_post_acc_grad_hooks(tensor, std::move(annotation));
  return result;
}

Record with_box(Record record) {
  for (size_t dim = record.box.size(); dim < record.shape.size(); ++dim) {
    record.box.push_back({0, record.shape[dim]});
  }
  return record;
}

// The record's box, in fp32 on the host. A vector counts as a matrix of one row.
at::Tensor initial_values(const Record& record, uint64_t seed) {
  const Span rows = record.box.size() == 2 ? record.box.front() : Span{0, 1};
  const Span columns = record.box.back();
  auto values = at::empty({rows.size(), columns.size()}, at::kFloat);
  const Random random(seed, record.name);
  auto* out = values.data_ptr<float>();
  at::parallel_for(0, rows.size(), 16, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t first = (rows.begin + row) * record.shape.back() + columns.begin;
      random.normal(0, first, columns.size(), record.init.std, out + row * columns.size());
    }
  });
  return values.add_(record.init.mean);
}

thread_local bool is_in_accumulating_pass = false;  // see `detail::NestedBackward`
thread_local int partial_backward_id = -1;

// `backward()` runs every node, and lists none. `autograd::grad` lists those that it needs.
bool runs_every_node() {
  const auto* nodes = torch::autograd::get_current_graph_task_exec_info();
  return is_in_accumulating_pass || nodes == nullptr || nodes->empty();
}

}  // namespace

at::Tensor make_parameter(const std::vector<Record>& records, uint64_t seed,
                          const at::TensorOptions& options, int64_t row_multiple) {
  require(!records.empty() && row_multiple > 0,
          "make_parameter: needs a record and a positive row multiple");
  std::vector<Piece> held;
  std::vector<int64_t> shape;
  int64_t rows = 0;
  for (const auto& given : records) {
    const Record record = with_box(given);
    require((record.shape.size() == 1 || record.shape.size() == 2) &&
                record.box.size() == record.shape.size(),
            "make_parameter: ", record.name,
            " must be a vector or a matrix; a single number has the shape {1}");
    std::vector<int64_t> extent;
    for (size_t dim = 0; dim < record.shape.size(); ++dim) {
      const Span span = record.box[dim];
      require(0 <= span.begin && span.begin <= span.end && span.end <= record.shape[dim],
              "make_parameter: the box of ", record.name, " is not inside its shape ",
              at::IntArrayRef(record.shape));
      extent.push_back(span.size());
    }
    held.push_back({record, {rows, rows + extent.front()}});
    rows += std::exchange(extent.front(), 0);
    require((shape.empty() || shape == extent) && record.placement == records.front().placement,
            "make_parameter: ", record.name, " differs from ", records.front().name,
            " in the width of its rows or in its placement");
    shape = extent;
  }
  shape.front() = round_up(rows, row_multiple);

  require(static_cast<double>(shape.front()) * static_cast<double>(shape.back()) < 0x1p56 ||
              shape.size() == 1,
          "make_parameter: ", records.front().name, " of shape ", at::IntArrayRef(shape),
          " is too large");
  auto parameter = at::empty(shape, options);
  if (!parameter.is_meta()) {
    parameter.slice(0, rows).zero_();  // the padding
    for (const auto& piece : held) {
      const auto part = piece.of(parameter);
      if (const Init& init = piece.record.init; init.std == 0) {
        part.fill_(static_cast<float>(init.mean));
      } else {
        part.copy_(initial_values(piece.record, seed).view_as(part));
      }
    }
  }
  parameter.set_requires_grad(true);
  annotate(parameter).pieces = std::move(held);
  return parameter;
}

void declare(const at::Tensor& parameter, Record record) {
  record = with_box(std::move(record));
  std::vector<int64_t> extent;
  std::ranges::transform(record.box, std::back_inserter(extent), &Span::size);
  require(parameter.defined() && parameter.sizes() == extent &&
              record.box.size() == record.shape.size(),
          "declare: the parameter ", record.name, " must have the shape of its box, ",
          at::IntArrayRef(extent));
  require(is_cut(record.placement) || extent == record.shape, "declare: this rank holds a part of ",
          record.name, ", so its placement must be `sharded` or `expert`");
  require(!is_declared(parameter), "declare: the parameter ", record.name, " has a record already");
  annotate(parameter).pieces = {{record, {0, extent.empty() ? 1 : extent.front()}}};
}

bool is_declared(const at::Tensor& parameter) {
  const auto* known = find_annotation(parameter);
  return known != nullptr && !known->pieces.empty();
}

std::vector<Piece> pieces(const std::string& name, const at::Tensor& parameter) {
  if (is_declared(parameter)) {
    return find_annotation(parameter)->pieces;
  }
  return {{with_box({.name = name, .shape = parameter.sizes().vec()}),
           {0, parameter.dim() == 0 ? 1 : parameter.size(0)}}};
}

void tie(const at::Tensor& parameter, const std::string& name) {
  require(parameter.defined() && parameter.is_leaf() && !name.empty(),
          "tie: needs a parameter and a name");
  require(annotate(parameter).sink.expired(), "tie: the weight for ", name,
          " has an optimizer already; tie it before making that");
  annotate(parameter).tie = name;
}

std::string tie_of(const at::Tensor& parameter) {
  const auto* known = find_annotation(parameter);
  return known != nullptr ? known->tie : "";
}

void set_stage(const at::Tensor& parameter, int stage) { annotate(parameter).stage = stage; }

int stage_of(const at::Tensor& parameter) {
  const auto* known = find_annotation(parameter);
  return known != nullptr ? known->stage : 0;
}

namespace detail {

void set_sharded_weights(const at::Tensor& parameter,
                         const std::shared_ptr<ShardedWeights>& holder) {
  annotate(parameter).holder = holder;
}

std::shared_ptr<ShardedWeights> sharded_weights_of(const at::Tensor& parameter) {
  const auto* known = find_annotation(parameter);
  return known != nullptr ? known->holder.lock() : nullptr;
}

void set_gradient_sink(const at::Tensor& parameter, const std::shared_ptr<GradientSink>& sink) {
  annotate(parameter).sink = sink;
}

bool has_gradient_sink(const at::Tensor& parameter) {
  const auto* known = find_annotation(parameter);
  return known != nullptr && !known->sink.expired();
}

NestedBackward::NestedBackward()
    : outer_(std::exchange(is_in_accumulating_pass, runs_every_node())) {}
NestedBackward::~NestedBackward() { is_in_accumulating_pass = outer_; }

void mark_partial_backward() { partial_backward_id = torch::autograd::get_current_graph_task_id(); }
bool is_partial_backward() {
  return partial_backward_id == torch::autograd::get_current_graph_task_id();
}

}  // namespace detail

void DeferredWork::run() {
  const at::NoGradGuard no_grad;
  while (!queue_.empty()) {
    const auto work = std::move(queue_.front());
    queue_.pop_front();
    work();
  }
}

at::Tensor contribute(const at::Tensor& parameter, Contribution add, DeferredWork* queue, Use use) {
  const auto* annotation = find_annotation(parameter);
  // The caller of `autograd::grad` wants the gradient returned, and a weight that was itself
  // computed needs its gradient at once, to go on with backward.
  const bool accumulates = runs_every_node();
  const auto sink = annotation != nullptr && accumulates ? annotation->sink.lock() : nullptr;
  const bool later = queue != nullptr && accumulates && parameter.is_leaf();
  at::Tensor for_autograd;
  if (sink && later) {
    queue->push([deliver = (*sink)(use), add = std::move(add)] { deliver(add); });
  } else if (sink) {
    (*sink)(use)(add);
  } else if (later) {
    queue->push([parameter, add = std::move(add)] {
      if (!parameter.grad().defined()) {
        parameter.mutable_grad() = at::zeros_like(parameter);
      }
      add(parameter.grad());
    });
  } else {
    for_autograd = at::zeros_like(parameter);
    add(for_autograd);
  }
  return for_autograd;
}

at::Tensor contribute(const at::Tensor& parameter, const at::Tensor& term) {
  return term.defined() ? contribute(parameter, [&](const at::Tensor& sum) { sum.add_(term); })
                        : term;
}

}  // namespace vitpar::dist
