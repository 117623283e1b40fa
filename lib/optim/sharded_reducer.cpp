// ZeRO 2 and 3: reduce-scatters each backward pass's gradients, and keeps only this rank's shard.

#include <ATen/ATen.h>
#include <torch/csrc/autograd/engine.h>

#include <algorithm>
#include <deque>
#include <map>

#include "reducer.h"
#include "vitpar/ops/matmul.h"
#include "window.h"

namespace vitpar::optim {
namespace {

// A backward that reaches a stage opens a round of that stage's buckets. Each goes out once its
// parameters have been reached, or the backward has ended, and its deferred contributions are in.
// Within a stage they keep one order on every rank; the schedule gives the order between stages.
class ShardedReducer : public Reducer {
 public:
  ShardedReducer(std::vector<Bucket> all, const dist::Mesh& mesh) : Reducer(std::move(all), mesh) {
    int64_t largest = 0;
    for (size_t index = 0; index < buckets.size(); ++index) {
      Bucket& bucket = buckets[index];
      bucket.gradient = zeros_for(bucket, {bucket.packing.own.size()});
      // Several stages reach a tied weight, so it goes by itself.
      Chain& chain = chains_[bucket.tied ? std::pair(true, static_cast<int>(index))
                                         : std::pair(false, bucket.stage)];
      links_.push_back({&chain, chain.buckets.size()});
      chain.buckets.push_back(index);
      largest = std::max(largest, is_own(bucket) ? 0 : whole_bytes(bucket));
    }
    // That is one reduction of the largest bucket over Gloo, and two over NCCL.
    travelling_ = Window(2 * largest);
  }

  void clear(int64_t /*backward_passes*/) override {
    travelling_.wait_for_all();  // of a step that was given up
    for (auto& [key, chain] : chains_) {
      chain.rounds.clear();
    }
    clear_apart();
    for (const Bucket& bucket : buckets) {
      bucket.gradient.zero_();
      for (const Slot& slot : bucket.slots) {
        slot.parameter.mutable_grad().reset();
      }
    }
  }

  Delivery announce(Place place, dist::Use use) override {
    const auto round = open_round(place.bucket);
    Entry& entry = round->entries[links_[place.bucket].position];
    ++entry.awaited;
    entry.use = use;
    return [this, place, round, &entry](const dist::Contribution& add) {
      add(sum_in(entry, place));
      --entry.awaited;
      advance(*links_[place.bucket].chain);
    };
  }

  void after_backward(Place place) override {
    const auto round = open_round(place.bucket);
    Chain& chain = *links_[place.bucket].chain;
    Entry& entry = round->entries[links_[place.bucket].position];
    if (const auto grad = std::exchange(slot_at(place).parameter.mutable_grad(), {});
        grad.defined()) {
      ops::accumulate(sum_in(entry, place), grad);
    }
    ++entry.reached;
    // Not in `announce`, which a recomputation calls from a backward of its own.
    if (!std::exchange(round->will_close, true)) {
      pass_over_unreached(chain, *round);
      torch::autograd::Engine::get_default_engine().queue_callback(
          [this, self = shared_from_this(), round, &chain] {
            round->closed = true;
            advance(chain);
          });
    }
    advance(chain);
  }

  void finish() override {
    for (auto& [key, chain] : chains_) {
      for (const auto& round : chain.rounds) {
        round->closed = true;
      }
      advance(chain);
    }
    travelling_.wait_for_all();
    for (size_t bucket = 0; bucket < buckets.size(); ++bucket) {
      add_apart(bucket, buckets[bucket].gradient);
    }
    sum_all_copies(/*only_sharded=*/false);
  }

 private:
  // One backward's gradient of one bucket.
  struct Entry {
    at::Tensor whole;
    // By slot. A norm's gradient comes in B, and must not make `whole` exist long before W.
    std::map<size_t, at::Tensor> vectors;
    size_t reached = 0;
    int64_t awaited = 0;
    dist::Use use = dist::Use::matmul;
  };

  struct Round {
    std::vector<Entry> entries;
    size_t launched = 0;
    bool will_close = false;
    bool closed = false;
  };

  struct Chain {
    std::vector<size_t> buckets;
    std::deque<std::shared_ptr<Round>> rounds;
  };

  struct Link {
    Chain* chain;
    size_t position;
  };

  // Experts that no other rank of the shard group holds need no reduction, and no second buffer.
  static bool is_own(const Bucket& bucket) { return bucket.shards.size() == 1; }

  std::shared_ptr<Round> open_round(size_t bucket) {
    Chain& chain = *links_[bucket].chain;
    if (!chain.rounds.empty() && links_[bucket].position < chain.rounds.back()->launched) {
      chain.rounds.back()->closed = true;  // a backward within backward has come to it too late
    }
    if (chain.rounds.empty() || chain.rounds.back()->closed) {
      chain.rounds.push_back(
          std::make_shared<Round>(Round{std::vector<Entry>(chain.buckets.size())}));
    }
    return chain.rounds.back();
  }

  // A rank that waited for a parameter outside its graph would hold back all later buckets, while
  // the ranks that did reach it wait for those before they gather the next block.
  void pass_over_unreached(const Chain& chain, Round& round) const {
    const auto& graph = *torch::autograd::get_current_graph_task_nodes_in_graph();
    for (size_t position = 0; position < chain.buckets.size(); ++position) {
      for (const Slot& slot : buckets[chain.buckets[position]].slots) {
        const auto accumulator = torch::autograd::impl::try_get_grad_accumulator(slot.parameter);
        round.entries[position].reached += graph.contains(accumulator.get()) ? 0 : 1;
      }
    }
  }

  static const at::Tensor& whole_of(Entry& entry, const Bucket& bucket) {
    if (!entry.whole.defined()) {
      entry.whole = zeros_for(bucket, {bucket.packing.size});
    }
    return entry.whole;
  }

  at::Tensor sum_in(Entry& entry, Place place) const {
    const Bucket& bucket = buckets[place.bucket];
    const Slot& slot = slot_at(place);
    if (is_own(bucket)) {
      return bucket.whole_part(slot, bucket.gradient);
    }
    if (slot.parameter.dim() > 1) {
      return bucket.whole_part(slot, whole_of(entry, bucket));
    }
    at::Tensor& sum = entry.vectors[place.slot];
    return sum = sum.defined() ? sum : zeros_for(bucket, slot.parameter.sizes());
  }

  void advance(Chain& chain) {
    for (; !chain.rounds.empty(); chain.rounds.pop_front()) {
      Round& round = *chain.rounds.front();
      for (; round.launched < chain.buckets.size(); ++round.launched) {
        const size_t bucket = chain.buckets[round.launched];
        Entry& entry = round.entries[round.launched];
        if (entry.awaited > 0 || (!round.closed && entry.reached < buckets[bucket].slots.size())) {
          return;
        }
        launch(bucket, std::exchange(entry, {}));
      }
      if (!round.closed) {
        return;
      }
    }
  }

  // It travels while the next ones are computed.
  void launch(size_t index, Entry entry) {
    const Bucket& bucket = buckets[index];
    if (is_own(bucket)) {
      return;
    }
    const int64_t bytes = whole_bytes(bucket) + scratch_bytes(bucket);
    travelling_.make_room(bytes);
    const auto& whole = whole_of(entry, bucket);
    for (const auto& [slot, sum] : entry.vectors) {
      bucket.whole_part(bucket.slots[slot], whole).copy_(sum);
    }
    const auto own = narrow(whole, 0, bucket.packing.own);
    dist::Work reduction([work = bucket.shards.reduce_scatter(own, whole), own,
                          total = sum_for(index, entry.use, bucket.gradient)]() mutable {
      work.wait();
      total.add_(own);
    });
    travelling_.add(std::move(reduction), bytes);
  }

  std::map<std::pair<bool, int>, Chain> chains_;
  std::vector<Link> links_;  // by bucket
  Window travelling_;
};

}  // namespace

std::shared_ptr<Reducer> Reducer::sharded(std::vector<Bucket> buckets, const dist::Mesh& mesh) {
  return std::make_shared<ShardedReducer>(std::move(buckets), mesh);
}

}  // namespace vitpar::optim
