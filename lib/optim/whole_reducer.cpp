// ZeRO 0 and 1: adds up whole gradients, and reduces each bucket once, during the last backward.

#include <ATen/ATen.h>
#include <torch/csrc/autograd/engine.h>

#include <algorithm>

#include "reducer.h"
#include "vitpar/ops/matmul.h"
#include "window.h"

namespace vitpar::optim {
namespace {

class WholeReducer : public Reducer {
 public:
  WholeReducer(std::vector<Bucket> all, const dist::Mesh& mesh)
      : Reducer(std::move(all), mesh), is_alone_(mesh.stage().size() == 1) {
    for (Bucket& bucket : buckets) {
      Progress& progress = progress_.emplace_back(zeros_for(bucket, {bucket.packing.size}));
      bucket.gradient = narrow(progress.whole, 0, bucket.packing.own);
      for (const Slot& slot : bucket.slots) {
        // Not a view in autograd's eyes: torch::optim's zero_grad would refuse one.
        progress.slots.push_back({bucket.whole_part(slot, progress.whole).variable_data()});
      }
    }
  }

  void clear(int64_t backward_passes) override {
    expected_ = backward_passes;
    launched_ = 0;
    whole_passes_ = 0;
    travelling_.wait_for_all();  // of a step that was given up
    clear_apart();
    for (size_t bucket = 0; bucket < buckets.size(); ++bucket) {
      Progress& progress = progress_[bucket];
      progress.whole.zero_();
      for (size_t slot = 0; slot < progress.slots.size(); ++slot) {
        progress.slots[slot].passes = 0;
        point_grad_at_sum({bucket, slot});
      }
    }
  }

  Delivery announce(Place place, dist::Use use) override {
    ++progress_[place.bucket].awaited;
    return [this, place, sum = sum_for(place.bucket, use, tracker_at(place).sum)](
               const dist::Contribution& add) {
      add(sum);
      --progress_[place.bucket].awaited;
      advance();
    };
  }

  void after_backward(Place place) override {
    Tracker& tracker = tracker_at(place);
    const Slot& slot = slot_at(place);
    ++tracker.passes;
    require(
        buckets[place.bucket].tied || tracker.passes <= expected_, "backward reached ", slot.name,
        " ", tracker.passes, " times in a step that was started for ", expected_,
        "; pass the number of backward passes to clear() or zero_grad(), and `dist::tie` a weight "
        "that two stages share");
    count_pass();
    if (const auto& grad = slot.parameter.grad(); grad.defined() && !grad.is_same(tracker.sum)) {
      ops::accumulate(tracker.sum, grad);
      point_grad_at_sum(place);
    }
    advance();
  }

  void finish() override {
    while (launched_ < buckets.size()) {
      launch_next();
    }
    travelling_.wait_for_all();
    sum_all_copies(/*only_sharded=*/true);
  }

 private:
  struct Tracker {
    at::Tensor sum;
    int64_t passes = 0;
  };

  struct Progress {
    explicit Progress(at::Tensor zeros) : whole(std::move(zeros)) {}

    at::Tensor whole;
    std::vector<Tracker> slots;
    int64_t awaited = 0;  // contributions that are announced but not yet in
  };

  // Ranks may reach different parameters. Each still sends all its buckets before its last backward
  // pass returns, since over NCCL a collective that overtook a bucket on some ranks could hang.
  void count_pass() {
    const int task = torch::autograd::get_current_graph_task_id();
    if (is_alone_ || std::exchange(last_task_, task) == task ||
        dist::detail::is_partial_backward()) {
      return;
    }
    require(whole_passes_ < expected_, "backward was called ", whole_passes_ + 1,
            " times in a step that was started for ", expected_,
            "; pass the number of backward passes to clear() or zero_grad()");
    torch::autograd::Engine::get_default_engine().queue_callback([this, self = shared_from_this()] {
      ++whole_passes_;
      advance();
    });
  }

  Tracker& tracker_at(Place place) { return progress_[place.bucket].slots[place.slot]; }

  // Where the types agree, autograd then adds in place.
  void point_grad_at_sum(Place place) {
    const auto& sum = tracker_at(place).sum;
    const auto& parameter = slot_at(place).parameter;
    parameter.mutable_grad() = parameter.dtype() == sum.dtype() ? sum : at::Tensor();
  }

  // Buckets go out in one order on every rank, whatever the order in which they complete. Nobody
  // knows how often backward will reach a tied weight.
  void advance() {
    const auto is_done = [&](const Tracker& tracker) {
      return std::max(tracker.passes, whole_passes_) >= expected_;
    };
    while (launched_ < buckets.size() && !buckets[launched_].tied &&
           progress_[launched_].awaited == 0 && is_done(progress_[launched_].slots.back()) &&
           std::ranges::all_of(progress_[launched_].slots, is_done)) {
      launch_next();
    }
  }

  void launch_next() {
    const Bucket& bucket = buckets[launched_];
    const Progress& progress = progress_[launched_];
    add_apart(launched_, progress.slots[0].sum);
    if (bucket.shards.size() == 1) {
      travelling_.add(sum_copies(bucket), 0);
    } else {
      const int64_t bytes = scratch_bytes(bucket);
      travelling_.make_room(bytes);
      travelling_.add(bucket.shards.reduce_scatter(bucket.gradient, progress.whole), bytes);
    }
    ++launched_;
  }

  bool is_alone_;
  std::vector<Progress> progress_;
  // It has no room, so reductions that need memory go one at a time, and the others all at once.
  Window travelling_;
  int64_t expected_ = 0;
  int64_t whole_passes_ = 0;  // the backward passes through the whole model that have ended
  int last_task_ = -1;
  size_t launched_ = 0;
};

}  // namespace

std::shared_ptr<Reducer> Reducer::whole(std::vector<Bucket> buckets, const dist::Mesh& mesh) {
  return std::make_shared<WholeReducer>(std::move(buckets), mesh);
}

}  // namespace vitpar::optim
