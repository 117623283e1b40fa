// Hooks a reducer into autograd, and ends each step with one all-reduce of the loss and the norm.

#include "vitpar/optim/gradients.h"

#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <cmath>

#include "dist/texts.h"
#include "lay_out.h"
#include "reducer.h"
#include "ties.h"

namespace vitpar::optim {

class Gradients::State : public std::enable_shared_from_this<State> {
 public:
  State(const NamedParameters& parameters, const dist::Mesh& mesh, const GradientOptions& options,
        int zero_stage, bool overlap_weight_gather)
      : mesh_(mesh), clip_(options.clip) {
    require(options.clip >= 0 && options.bucket_elements.value_or(1) > 0,
            "Gradients: the clip must not be negative and a bucket needs an element");
    require(zero_stage >= 0 && zero_stage <= 3, "there is no ZeRO stage ", zero_stage,
            "; they are 0 to 3");
    if (options.loss_scale) {
      scale_.emplace(*options.loss_scale);
    }
    zero_stage = mesh.state_groups(/*sharded=*/true).shards.size() > 1 ? zero_stage : 0;
    const int64_t bucket_elements = options.bucket_elements.value_or(
        default_bucket_elements(mesh.world().backend(), mesh.replicas().size(), zero_stage));
    auto buckets = lay_out(parameters, mesh, bucket_elements, zero_stage, overlap_weight_gather);
    const auto first_frozen =
        std::ranges::find_if(buckets, [](const Bucket& bucket) { return bucket.slots.empty(); });
    frozen.assign(first_frozen, buckets.end());
    buckets.erase(first_frozen, buckets.end());
    reducer = (zero_stage < 2 ? Reducer::whole : Reducer::sharded)(std::move(buckets), mesh);
    for (const auto& item : parameters) {
      if (item.value().defined()) {
        given_.push_back({item.key(), item.value(), item.value().requires_grad()});
      }
    }
    std::vector<Ties::Copy> tied;
    for (const Bucket& bucket : reducer->buckets) {
      if (bucket.tied) {
        tied.push_back({bucket.slots[0].parameter, bucket.gradient});
      }
    }
    ties_ = Ties(tied, mesh.pipeline());
  }

  // Autograd runs a parameter's accumulator once in each backward that reaches it, after all its
  // uses, even if those added to the sink themselves and handed it nothing.
  void watch(Reducer::Place place) {
    const Slot& slot = reducer->buckets[place.bucket].slots[place.slot];
    const size_t index = watched_.size();
    // Only this object holds the sink, so it is alive whenever that is called.
    const auto sink =
        std::make_shared<dist::detail::GradientSink>([this, place, index](dist::Use use) {
          require_open(index);
          ++watched_[index].awaited;
          watched_[index].reached = true;
          return [self = shared_from_this(), index,
                  deliver = reducer->announce(place, use)](const dist::Contribution& add) {
            --self->watched_[index].awaited;
            deliver(add);
          };
        });
    dist::detail::set_gradient_sink(slot.parameter, sink);
    const auto accumulator = torch::autograd::impl::grad_accumulator(slot.parameter);
    accumulator->add_post_hook(std::make_unique<torch::autograd::utils::LambdaPostHook>(
        [self = weak_from_this(), place, index](const Tensors& outputs, const Tensors& inputs) {
          if (const auto state = self.lock()) {
            state->require_open(index);
            // A recomputation lists all its parameters, and hands nothing to those it did not use.
            state->watched_[index].reached |= inputs[0].defined();
            state->reducer->after_backward(place);
          }
          return outputs;
        }));
    watched_.push_back({slot.name, slot.parameter, sink, accumulator});
  }

  void clear(int64_t backward_passes) {
    require(backward_passes >= 0, "clear: there cannot be ", backward_passes, " backward passes");
    for (const auto& [name, parameter, trainable] : given_) {
      require(parameter.requires_grad() == trainable, name, " was ",
              trainable ? "frozen" : "unfrozen", " after the optimizer was made; make a new one");
    }
    take_current_stream();
    reducer->clear(backward_passes);
    reducer->placement_check.begin_step();
    for (Watched& watched : watched_) {
      watched.reached = false;
    }
    open_ = true;
  }

  std::pair<StepResult, double> finish(const at::Tensor& loss, const std::optional<Count>& count,
                                       const at::Tensor& tallies, std::optional<bool> veto) {
    require(open_, "this step is finished already; start the next with clear() or zero_grad()");
    if (tallies.defined()) {
      require(tallies.dim() == 1, "the tallies must be a vector; got the shape ", tallies.sizes());
    }
    for (const Watched& watched : watched_) {
      require(watched.awaited == 0, "the gradient of ", watched.name,
              " is still deferred; run the queue before the step");
    }
    open_ = false;
    reducer->finish();
    ties_.add_up();

    const std::string misplaced = reducer->placement_check.finish_step(mesh_.tensor());
    const Flags flags{veto.value_or(false), !misplaced.empty(),
                      !std::ranges::all_of(watched_, &Watched::reached)};
    const auto totals = measure(loss, count.value_or(int64_t{0}), flags, tallies);
    const auto is_raised = [&](Flag flag) { return totals[3 + flag].item<double>() > 0; };
    const auto counted = totals[2].item<double>();
    const double targets = counted > 0 ? counted : 1;
    const double divisor = targets * loss_scale();
    StepResult result{totals[0].item<double>() / targets,
                      std::sqrt(totals[1].item<double>()) / divisor};
    result.count = counted;
    result.tallies = totals.slice(0, 3 + std::ssize(flags));
    if (is_raised(vetoed)) {
      result.skipped = result.vetoed = true;
      return {result, 1};
    }
    if (is_raised(has_misplaced)) {
      refuse_misplaced(misplaced);
    }
    mark_reached(is_raised(has_unreached));
    result.skipped = !std::isfinite(result.loss) || !std::isfinite(result.grad_norm);
    if (scale_) {
      scale_->update(result.skipped);
    } else if (result.skipped) {
      throw NotFinite(
          fmt::format("the loss is {:g} and the gradient norm {:g}; the weights were not updated. "
                      "A lower learning rate may help",
                      result.loss, result.grad_norm));
    }
    const double clip = clip_ > 0 ? clip_ / (result.grad_norm + 1e-6) : 1;
    return {result, result.skipped ? 1 : std::min(clip, 1.0) / divisor};
  }

  double loss_scale() const { return scale_ ? scale_->value() : 1; }
  std::optional<LossScale>& scaler() { return scale_; }

  std::shared_ptr<Reducer> reducer;
  std::vector<Bucket> frozen;

 private:
  // What any one rank can tell all the others in the step's all-reduce.
  enum Flag : uint8_t { vetoed, has_misplaced, has_unreached };
  using Flags = std::array<bool, 3>;

  struct Given {
    std::string name;
    at::Tensor parameter;
    bool trainable = false;
  };

  struct Watched {
    std::string name;
    at::Tensor parameter;
    std::shared_ptr<dist::detail::GradientSink> sink;
    // The parameter holds its accumulator only weakly, and our hook would go with it.
    decltype(torch::autograd::impl::grad_accumulator(at::Tensor())) accumulator;
    int64_t awaited = 0;
    bool reached = false;  // by this rank's backward, in this step
  };

  // Autograd runs an accumulator, and our hook that sends buckets off, on the stream that was
  // current when the accumulator's input was described. It makes that stream wait only for
  // gradients that it carries itself, so not for those that went to a sink.
  void take_current_stream() {
    const at::Device device = mesh_.device();
    const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
    if (std::exchange(stream_, stream) == stream) {
      return;
    }
    for (const Watched& watched : watched_) {
      watched.accumulator->clear_input_metadata();
      watched.accumulator->add_input_metadata(watched.parameter);
    }
  }

  [[noreturn]] void refuse_misplaced(const std::string& own) const {
    const auto names = dist::share_texts(
        mesh_.world(), own.empty() ? dist::NumberedTexts() : dist::NumberedTexts{{0, own}});
    throw InputError(
        fmt::format("the tensor ranks have different gradients for {}, although its placement says "
                    "that each has the whole one. Check that they get the same input. If each rank "
                    "applies it to its own heads or channels, build it in "
                    "`scope.with_placement(dist::Placement::partial)`",
                    names.at(0)));
  }

  // A parameter also counts as reached if the caller has added to its gradient, or if it is tied.
  void mark_reached(bool any_unreached) {
    Tensors marks;
    const auto options = at::TensorOptions(at::kInt).device(mesh_.device());
    for (const Bucket& bucket : reducer->buckets) {
      for (size_t i = 0; any_unreached && i < bucket.slots.size(); ++i) {
        marks.push_back(bucket.tied || watched_[marks.size()].reached
                            ? at::ones({}, options)
                            : bucket.own_part(bucket.slots[i], bucket.gradient).any().to(at::kInt));
      }
    }
    at::Tensor reached;
    if (!marks.empty()) {
      reached = at::stack(marks);
      mesh_.stage().all_reduce(reached).wait();
      reached = reached.cpu();
    }
    for (size_t next = 0; Bucket& bucket : reducer->buckets) {
      for (Slot& slot : bucket.slots) {
        slot.reached = !any_unreached || reached.const_data_ptr<int>()[next++] > 0;
      }
    }
  }

  void require_open(size_t index) const {
    require(open_, "backward reached ", watched_[index].name,
            " after the step was finished; start the next with clear() or zero_grad()");
  }

  // The ranks that hold the same elements each square a share of them. The norm is taken by rows
  // and then in fp64, so its error does not grow with the model.
  at::Tensor own_squares() const {
    constexpr int64_t kRow = dist::Packing::kRow;
    Tensors norms{at::zeros({1}, at::TensorOptions(at::kFloat).device(mesh_.device()))};
    for (const Bucket& bucket : reducer->buckets) {
      const auto rows = bucket.gradient.view({bucket.gradient.numel() / kRow, kRow});
      const Span share = split(rows.size(0), bucket.copies.size(), bucket.copies.rank());
      if (!bucket.repeat) {
        norms.push_back(at::linalg_vector_norm(narrow(rows, 0, share), 2, 1));
      }
    }
    return at::cat(norms).to(at::kDouble).square().sum();
  }

  // Returns the job's loss, squared norm, count, flags and tallies, on the host. One all-reduce
  // gives every rank the same bits.
  at::Tensor measure(const at::Tensor& loss, const Count& count, const Flags& flags,
                     const at::Tensor& tallies) const {
    require(!loss.defined() || loss.numel() == 1, "the loss must be one number");
    const auto squares = own_squares();
    const bool reports = mesh_.tensor().rank() == 0;
    const auto reported = [&](const at::Tensor& number) {
      return number.defined() && reports
                 ? upload(number.detach().reshape({}).to(at::kDouble), mesh_.device())
                 : at::zeros_like(squares);
    };
    const auto* whole_count = std::get_if<int64_t>(&count);
    const auto own_count =
        whole_count != nullptr ? at::tensor(*whole_count, at::kLong) : std::get<at::Tensor>(count);
    Tensors all{at::stack({reported(loss), squares, reported(own_count)}),
                upload(at::tensor(std::vector<double>(flags.begin(), flags.end()), at::kDouble),
                       mesh_.device())};
    if (tallies.defined()) {
      all.push_back(upload(tallies.detach().to(at::kDouble), mesh_.device()));
    }
    const auto totals = at::cat(all);
    mesh_.world().all_reduce(totals).wait();
    return totals.cpu();
  }

  dist::Mesh mesh_;
  double clip_;
  std::optional<LossScale> scale_;
  std::vector<Given> given_;
  std::vector<Watched> watched_;
  std::optional<c10::Stream> stream_;  // of the accumulators
  Ties ties_;
  bool open_ = false;
};

Gradients::Gradients(const NamedParameters& parameters, const dist::Mesh& mesh,
                     const GradientOptions& options)
    : Gradients(parameters, mesh, options, 0, false) {
  require_trainable(buckets(), mesh);
}

Gradients::Gradients(const NamedParameters& parameters, const dist::Mesh& mesh,
                     const GradientOptions& options, int zero_stage, bool overlap_weight_gather)
    : state_(
          std::make_shared<State>(parameters, mesh, options, zero_stage, overlap_weight_gather)) {
  for (size_t bucket = 0; bucket < buckets().size(); ++bucket) {
    for (size_t slot = 0; slot < buckets()[bucket].slots.size(); ++slot) {
      state_->watch({bucket, slot});
    }
  }
  state_->clear(1);
}

void Gradients::clear(int64_t backward_passes) { state_->clear(backward_passes); }

std::pair<StepResult, double> Gradients::finish_buckets(const at::Tensor& loss,
                                                        const std::optional<Count>& count,
                                                        const at::Tensor& tallies,
                                                        std::optional<bool> veto) {
  return state_->finish(loss, count, tallies, veto);
}

StepResult Gradients::finish(const at::Tensor& loss, const std::optional<Count>& count,
                             const at::Tensor& tallies, std::optional<bool> veto) {
  const auto [result, factor] = finish_buckets(loss, count, tallies, veto);
  for (const Bucket& bucket : buckets()) {
    if (factor != 1) {
      bucket.gradient.mul_(factor);
    }
    for (const Slot& slot : bucket.slots) {
      // torch::optim passes over a parameter with no gradient.
      const auto sum = bucket.whole_part(slot, bucket.gradient).variable_data();
      slot.parameter.mutable_grad() =
          result.skipped || !slot.reached ? at::Tensor() : sum.to(slot.parameter.scalar_type());
    }
  }
  return result;
}

double Gradients::loss_scale() const { return state_->loss_scale(); }
std::optional<LossScale>& Gradients::scaler() const { return state_->scaler(); }

const std::vector<Bucket>& Gradients::frozen_buckets() const { return state_->frozen; }

const std::vector<Bucket>& Gradients::buckets() const { return state_->reducer->buckets; }

}  // namespace vitpar::optim
