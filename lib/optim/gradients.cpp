#include "vitpar/optim/gradients.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <cmath>

#include "slots.h"
#include "ties.h"
#include "vitpar/ops/accumulate.h"

namespace vitpar::optim {

class Gradients::State {
 public:
  State(const NamedParameters& parameters, const dist::Mesh& mesh, const GradientOptions& options)
      : slots(lay_out(parameters, mesh)),
        flat(make_flat(slots, mesh.device())),
        mesh_(mesh),
        options_(options) {
    require(options.clip >= 0 && options.bucket_elements > 0,
            "Gradients: the clip must not be negative and a bucket needs an element");
    for (const auto& item : parameters) {
      if (item.value().defined()) {
        given_.push_back({item.key(), item.value(), item.value().requires_grad()});
      }
    }
    std::vector<Ties::Copy> tied;
    for (const Slot& slot : slots) {
      if (slot.tied) {
        tied.push_back({slot.parameter, slot.of(flat)});
      }
    }
    ties_ = Ties(tied, mesh.pipeline());
    for (size_t i = 0; i < slots.size(); ++i) {
      slots[i].repeat = slots[i].tied && !ties_.is_first(slots[i].parameter);
      const int64_t end = i + 1 < slots.size() ? slots[i + 1].offset : flat.numel();
      const bool shared = is_shared(slots[i], mesh);
      if (buckets_.empty() || buckets_.back().elements.size() >= options.bucket_elements ||
          buckets_.back().shared != shared || slots[i].tied) {
        buckets_.push_back(
            {.elements = {slots[i].offset, end}, .shared = shared, .repeat = slots[i].repeat});
      }
      // Each tensor rank has this whole gradient, and only the first's goes into the sum. That
      // keeps the copies bit-identical, which equal but separate sums would not on a GPU.
      const bool partial = slots[i].role == dist::Role::residual && mesh.residual().size() > 1;
      if (shared && !partial && mesh.tensor().rank() > 0) {
        buckets_.back().duplicates.push_back(slots[i].of(flat));
      }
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
      if (const auto& apart = trackers_[i].sink->apart; apart.defined()) {
        apart.zero_();
      }
      point_grad_at_sum(i);
    }
  }

  StepResult finish(const at::Tensor& loss, std::optional<int64_t> count) {
    require(open_, "this step is finished already; start the next with clear() or zero_grad()");
    for (size_t i = 0; i < slots.size(); ++i) {
      require(trackers_[i].sink->deferred == 0, "the gradient of ", slots[i].name,
              " is still deferred; run the queue before the step");
    }
    open_ = false;
    for (const auto& tracker : trackers_) {
      if (tracker.sink->apart.defined()) {
        tracker.sink->sum.add_(tracker.sink->apart);
      }
    }
    while (launched_ < buckets_.size()) {
      launch_next();
    }
    wait_for_buckets();
    ties_.add_up();

    const auto [result, divisor] = measure(loss, count);
    if (!std::isfinite(result.loss) || !std::isfinite(result.grad_norm)) {
      throw Error(concat("the loss is ", result.loss, " and the gradient norm ", result.grad_norm,
                         "; the weights were not updated. A lower learning rate may help"));
    }
    const double clip = options_.clip > 0 ? options_.clip / (result.grad_norm + 1e-6) : 1;
    if (const double scale = std::min(clip, 1.0) / divisor; scale != 1) {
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
    bool repeat = false;  // as in `Slot`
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
    require(
        slots[i].tied || tracker.passes <= expected_passes_, "backward reached ", slots[i].name,
        " ", tracker.passes, " times in a step that was started for ", expected_passes_,
        "; pass the number of backward passes to clear() or zero_grad(), and `dist::tie` a weight "
        "that two stages share");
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
    if (slots[i].tied || tracker.passes < expected_passes_ || tracker.sink->deferred > 0) {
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
  at::Tensor own_squares() const {
    Tensors norms{at::zeros({1}, flat.options())};
    for (const auto& bucket : buckets_) {
      const auto& holders = bucket.shared ? mesh_.stage() : mesh_.replicas();
      const int64_t count = bucket.elements.size() / kRow;
      const auto rows = narrow(flat, 0, bucket.elements).view({count, kRow});
      if (!bucket.repeat) {
        const Span share = split(count, holders.size(), holders.rank());
        norms.push_back(at::linalg_vector_norm(narrow(rows, 0, share), 2, 1));
      }
    }
    return at::cat(norms).to(at::kDouble).square().sum();
  }

  // One all-reduce gives every rank the same bits. Also returns what the result was divided by.
  std::pair<StepResult, double> measure(const at::Tensor& loss,
                                        std::optional<int64_t> count) const {
    require(!loss.defined() || loss.numel() == 1, "the loss must be one number");
    const auto squares = own_squares();
    const bool reports = mesh_.tensor().rank() == 0;
    const auto own_loss = loss.defined() && reports
                              ? loss.detach().reshape({}).to(squares.options())
                              : at::zeros_like(squares);
    const auto totals =
        at::stack({own_loss, squares, at::full_like(squares, reports ? count.value_or(0) : 0)});
    mesh_.world().all_reduce(totals).wait();
    const auto host = totals.cpu();
    const double divisor = std::max(host[2].item<double>(), 1.0);
    return {{host[0].item<double>() / divisor, std::sqrt(host[1].item<double>()) / divisor},
            divisor};
  }

  dist::Mesh mesh_;
  GradientOptions options_;
  std::vector<Given> given_;
  std::vector<Bucket> buckets_;
  std::vector<Tracker> trackers_;
  Ties ties_;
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
StepResult Gradients::finish(const at::Tensor& loss, std::optional<int64_t> count) {
  return state_->finish(loss, count);
}
const std::vector<Slot>& Gradients::slots() const { return state_->slots; }
const at::Tensor& Gradients::flat() const { return state_->flat; }

}  // namespace vitpar::optim
