#include "vitpar/optim/gradients.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>
#include <unordered_set>

#include "vitpar/ops/accumulate.h"

namespace vitpar::optim {
namespace {

// Every parameter starts a row of this many elements. The norm is taken by rows and then in fp64,
// so its error does not grow with the model.
constexpr int64_t kRow = 128;

// Whether other tensor ranks hold the same parameter.
bool is_shared(const Slot& slot, const dist::Mesh& mesh) {
  return slot.role != dist::Role::cut && mesh.tensor().size() > 1;
}

// The trainable parameters, each once, last first: that is roughly the order of backward. The
// shared ones, which are small, come after the others.
std::vector<Slot> lay_out(const NamedParameters& parameters, const dist::Mesh& mesh) {
  std::vector<Slot> slots;
  std::unordered_set<const void*> seen;
  std::set<std::string> record_names;
  for (const auto& item : parameters) {
    const auto& parameter = item.value();
    if (!parameter.defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second) {
      continue;
    }
    require(parameter.device() == mesh.device(), "the parameter ", item.key(), " is on ",
            parameter.device(), " but the mesh is on ", mesh.device(), "; move the model first");
    const auto pieces = dist::pieces(item.key(), parameter);
    for (const auto& piece : pieces) {
      require(record_names.insert(piece.record.name).second, "two parameters are called ",
              piece.record.name,
              ", so they would start equal; give each module its own Scope path");
    }
    const dist::Role role = pieces.front().record.role;
    (role == dist::Role::cut ? mesh.replicas() : mesh.stage()).broadcast(parameter, 0).wait();
    if (parameter.requires_grad()) {
      require(parameter.is_floating_point(), "the parameter ", item.key(), " is ",
              parameter.dtype(), "; only real floating-point parameters can be trained");
      slots.push_back({item.key(), parameter, role});
    }
  }
  require(!slots.empty(), "there is no parameter to train");
  std::ranges::reverse(slots);
  std::ranges::stable_partition(slots, [&](const Slot& slot) { return !is_shared(slot, mesh); });
  for (size_t i = 1; i < slots.size(); ++i) {
    slots[i].offset = slots[i - 1].offset + round_up(slots[i - 1].parameter.numel(), kRow);
  }
  return slots;
}

at::Tensor make_flat(const std::vector<Slot>& slots) {
  const bool any_double = std::ranges::any_of(
      slots, [](const Slot& slot) { return slot.parameter.scalar_type() == at::kDouble; });
  const auto& last = slots.back();
  return at::zeros({last.offset + round_up(last.parameter.numel(), kRow)},
                   last.parameter.options().dtype(any_double ? at::kDouble : at::kFloat));
}

}  // namespace

class Gradients::State {
 public:
  State(const NamedParameters& parameters, const dist::Mesh& mesh, const GradientOptions& options)
      : slots(lay_out(parameters, mesh)), flat(make_flat(slots)), mesh_(mesh), options_(options) {
    require(options.clip >= 0 && options.bucket_elements > 0,
            "Gradients: the clip must not be negative and a bucket needs an element");
    for (const auto& item : parameters) {
      if (item.value().defined()) {
        given_.push_back({item.key(), item.value(), item.value().requires_grad()});
      }
    }
    for (size_t i = 0; i < slots.size(); ++i) {
      const int64_t end = i + 1 < slots.size() ? slots[i + 1].offset : flat.numel();
      const bool shared = is_shared(slots[i], mesh);
      if (buckets_.empty() || buckets_.back().elements.size() >= options.bucket_elements ||
          buckets_.back().shared != shared) {
        buckets_.push_back({.elements = {slots[i].offset, end}, .shared = shared});
      }
      // Each tensor rank has this whole gradient, and only the first's goes into the sum. That
      // keeps the copies bit-identical, which equal but separate sums would not on a GPU.
      const bool partial = slots[i].role == dist::Role::residual && mesh.residual().size() > 1;
      if (shared && !partial && mesh.tensor().rank() > 0) {
        buckets_.back().duplicates.push_back(slots[i].of(flat));
      }
      first_shared_ = shared ? first_shared_ : end;
      buckets_.back().elements.end = end;
      ++buckets_.back().members;
      trackers_.push_back({.bucket = buckets_.size() - 1});
    }
  }

  // Autograd runs a parameter's accumulator once in each backward that reaches it, after all its
  // uses, even if those added to the sink themselves and handed it nothing.
  void watch(const std::weak_ptr<State>& self) {
    for (size_t i = 0; i < slots.size(); ++i) {
      auto& tracker = trackers_[i];
      tracker.sink = std::make_shared<dist::GradientSink>();
      // Not a view in autograd's eyes: torch::optim's zero_grad would refuse one.
      tracker.sink->sum = slots[i].of(flat).variable_data();
      tracker.sink->on_deferred = [self, i] {
        if (const auto state = self.lock()) {
          state->advance(i);
        }
      };
      dist::set_gradient_sink(slots[i].parameter, tracker.sink);
      tracker.accumulator = torch::autograd::impl::grad_accumulator(slots[i].parameter);
      tracker.accumulator->add_post_hook(std::make_unique<torch::autograd::utils::LambdaPostHook>(
          [self, i](const Tensors& outputs, const Tensors& /*inputs*/) {
            if (const auto state = self.lock()) {
              state->after_backward(i);
            }
            return outputs;
          }));
    }
  }

  void clear(int64_t backward_passes) {
    require(backward_passes >= 0, "clear: there cannot be ", backward_passes, " backward passes");
    for (const auto& [name, parameter, trainable] : given_) {
      require(parameter.requires_grad() == trainable, name, " was ",
              trainable ? "frozen" : "unfrozen", " after the optimizer was made; make a new one");
    }
    wait_for_buckets();  // of a step that was given up
    flat.zero_();
    expected_passes_ = backward_passes;
    launched_ = 0;
    open_ = true;
    for (auto& bucket : buckets_) {
      bucket.complete = 0;
    }
    for (size_t i = 0; i < slots.size(); ++i) {
      trackers_[i].passes = 0;
      point_grad_at_sum(i);
    }
  }

  StepResult finish(const at::Tensor& loss) {
    require(open_, "this step is finished already; start the next with clear() or zero_grad()");
    for (size_t i = 0; i < slots.size(); ++i) {
      require(trackers_[i].sink->deferred == 0, "the gradient of ", slots[i].name,
              " is still deferred; run the queue before the step");
    }
    open_ = false;
    while (launched_ < buckets_.size()) {
      launch_next();
    }
    wait_for_buckets();

    const StepResult result = measure(loss);
    if (!std::isfinite(result.loss) || !std::isfinite(result.grad_norm)) {
      throw Error(concat("the loss is ", result.loss, " and the gradient norm ", result.grad_norm,
                         "; the weights were not updated. A lower learning rate may help"));
    }
    const double scale = options_.clip / (result.grad_norm + 1e-6);
    if (options_.clip > 0 && scale < 1) {
      flat.mul_(scale);
    }
    for (size_t i = 0; options_.fill_narrow_grads && i < slots.size(); ++i) {
      const auto& parameter = slots[i].parameter;
      parameter.mutable_grad() = trackers_[i].sink->sum.to(parameter.scalar_type());
    }
    return result;
  }

  std::vector<Slot> slots;
  at::Tensor flat;

 private:
  struct Given {
    std::string name;
    at::Tensor parameter;
    bool trainable = false;
  };

  struct Bucket {
    Span elements;
    bool shared = false;  // summed over the tensor ranks too
    Tensors duplicates;
    int64_t members = 0;
    int64_t complete = 0;
    dist::Work work;
  };

  struct Tracker {
    size_t bucket = 0;
    int64_t passes = 0;
    std::shared_ptr<dist::GradientSink> sink;
    // The parameter holds its accumulator only weakly, and our hook would go with it.
    decltype(torch::autograd::impl::grad_accumulator(at::Tensor())) accumulator;
  };

  // Where the types agree, autograd then adds in place.
  void point_grad_at_sum(size_t i) {
    const auto& sum = trackers_[i].sink->sum;
    const auto& parameter = slots[i].parameter;
    parameter.mutable_grad() = parameter.dtype() == sum.dtype() ? sum : at::Tensor();
  }

  void after_backward(size_t i) {
    auto& tracker = trackers_[i];
    require(open_, "backward reached ", slots[i].name,
            " after the step was finished; start the next with clear() or zero_grad()");
    ++tracker.passes;
    require(tracker.passes <= expected_passes_, "backward reached ", slots[i].name, " ",
            tracker.passes, " times in a step that was started for ", expected_passes_,
            "; pass the number of backward passes to clear() or zero_grad()");
    const auto& grad = slots[i].parameter.grad();
    if (grad.defined() && !grad.is_same(tracker.sink->sum)) {
      ops::accumulate(tracker.sink->sum, grad);
      point_grad_at_sum(i);
    }
    advance(i);
  }

  // Buckets go out in one order on every rank, whatever the order in which they complete.
  void advance(size_t i) {
    const auto& tracker = trackers_[i];
    if (tracker.passes < expected_passes_ || tracker.sink->deferred > 0) {
      return;
    }
    ++buckets_[tracker.bucket].complete;
    while (launched_ < buckets_.size() &&
           buckets_[launched_].complete == buckets_[launched_].members) {
      launch_next();
    }
  }

  void launch_next() {
    auto& bucket = buckets_[launched_++];
    for (const auto& duplicate : bucket.duplicates) {
      duplicate.zero_();
    }
    const auto& group = bucket.shared ? mesh_.stage_background() : mesh_.replicas_background();
    bucket.work = group.all_reduce(narrow(flat, 0, bucket.elements));
  }

  void wait_for_buckets() {
    for (auto& bucket : buckets_) {
      bucket.work.wait();
    }
  }

  // The ranks that hold the same elements each square a share of them.
  at::Tensor own_squares(Span elements, const dist::Group& holders) const {
    const auto rows = narrow(flat, 0, elements).view({elements.size() / kRow, kRow});
    const auto share = narrow(rows, 0, split(rows.size(0), holders.size(), holders.rank()));
    return at::linalg_vector_norm(share, 2, 1).to(at::kDouble).square().sum();
  }

  // One all-reduce gives every rank the same bits.
  StepResult measure(const at::Tensor& loss) const {
    const auto squares = own_squares({0, first_shared_}, mesh_.replicas()) +
                         own_squares({first_shared_, flat.numel()}, mesh_.stage());
    require(!loss.defined() || loss.numel() == 1, "the loss must be one number");
    const auto own_loss = loss.defined() && mesh_.tensor().rank() == 0
                              ? loss.detach().reshape({}).to(squares.options())
                              : at::zeros_like(squares);
    const auto totals = at::stack({own_loss, squares});
    mesh_.world().all_reduce(totals).wait();
    const auto host = totals.cpu();
    return {host[0].item<double>(), std::sqrt(host[1].item<double>())};
  }

  dist::Mesh mesh_;
  GradientOptions options_;
  std::vector<Given> given_;
  std::vector<Bucket> buckets_;
  std::vector<Tracker> trackers_;
  int64_t first_shared_ = 0;
  size_t launched_ = 0;
  int64_t expected_passes_ = 0;
  bool open_ = false;
};

Gradients::Gradients(const NamedParameters& parameters, const dist::Mesh& mesh,
                     const GradientOptions& options)
    : state_(std::make_shared<State>(parameters, mesh, options)) {
  state_->watch(state_);
  state_->clear(1);
}

void Gradients::clear(int64_t backward_passes) { state_->clear(backward_passes); }
StepResult Gradients::finish(const at::Tensor& loss) { return state_->finish(loss); }
const std::vector<Slot>& Gradients::slots() const { return state_->slots; }
const at::Tensor& Gradients::flat() const { return state_->flat; }

}  // namespace vitpar::optim
