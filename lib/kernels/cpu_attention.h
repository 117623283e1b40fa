#pragma once

// Flash attention for one CPU thread. It multiplies a block of queries by a tile of keys, which
// stay in the cache, and draws dropout where it is used, in backward too, so no mask is stored.

#include <cmath>
#include <tuple>

#include "cpu_matmul.h"
#include "rows.h"

namespace vitpar::ops::kernels::VITPAR_TARGET {

// With `kInPairs` the matmuls' operands are rounded to bf16, as in a GPU's flash attention, and
// packed in pairs (see cpu_pairs.h).
template <typename T, bool kInPairs>
class HeadAttention {
 public:
  static constexpr int64_t kQueries = 96;
  // A multiple of kQueries, so that under a causal mask every row sees a key of each tile.
  static constexpr int64_t kKeys = 3 * kQueries;

  explicit HeadAttention(const Attention& job) : job_(job), factors_(job.mask, kKeys) {
    const bool backward = job.output_grad.data != nullptr;
    const int64_t keys = round_up(job.keys, kLanes);
    const int64_t turned = ceil_div(job.keys, kKeys) * packed_width_;
    const int64_t queries = std::min(kQueries, job.queries);
    const int64_t packed = kInPairs ? queries : 0;
    const std::array<std::pair<Matrix*, int64_t>, 15> plan{
        {{&k_, keys},
         {&v_, keys},
         {&k_turned_, turned},
         {&q_, queries},
         {&sum_, queries},
         {&scores_, queries},
         {&v_turned_, backward ? turned : 0},
         {&k_grad_, backward ? keys : 0},
         {&v_grad_, backward ? keys : 0},
         {&output_grad_, backward ? queries : 0},
         {&score_grads_, backward ? queries : 0},
         {&packed_keys_, kInPairs ? std::min(kKeys, keys) : 0},
         {&packed_q_, packed},
         {&packed_output_grad_, backward ? packed : 0},
         {&packed_score_grads_, backward ? packed : 0}}};
    int64_t size = 0;
    for (const auto& [matrix, rows] : plan) {
      size += rows * matrix->row;
    }
    memory_ = aligned_floats(size);
    for (float* next = memory_.get(); const auto& [matrix, rows] : plan) {
      matrix->data = std::exchange(next, next + rows * matrix->row);
    }
    if constexpr (!kInPairs) {
      packed_q_ = q_;
      packed_output_grad_ = output_grad_;
      packed_score_grads_ = score_grads_;
    }
  }

  void run(int64_t sample, int64_t head, int64_t part) {
    sample_ = sample;
    head_ = head;
    const bool backward = job_.output_grad.data != nullptr;
    take_keys(job_.k, k_, &k_turned_);
    take_keys(job_.v, v_, backward ? &v_turned_ : nullptr);
    if (backward) {
      std::fill_n(k_grad_.data, job_.keys * width_, 0.0F);
      std::fill_n(v_grad_.data, job_.keys * width_, 0.0F);
    }
    const int64_t blocks = ceil_div(job_.queries, kQueries);
    for (int64_t block = part; block < job_.sharing * blocks; block += job_.parts) {
      const int64_t first = block % blocks * kQueries;
      head_ = head * job_.sharing + block / blocks;
      queries_ = {first, std::min(first + kQueries, job_.queries)};
      take(job_.q, queries_, q_, kInPairs ? 1 : job_.scale);
      Terms::pack_columns(q_, {0, queries_.size()}, width_, packed_q_);
      backward ? block_backward() : block_forward();
    }
    // dK is a weighted sum of the queries. With pairs those are unscaled, so dK is scaled here.
    for (const auto& [from, to, factor] :
         {std::tuple{k_grad_, job_.k_grad, scaled(1.0F)}, {v_grad_, job_.v_grad, 1.0F}}) {
      for (int64_t key = 0; backward && key < job_.keys; ++key) {
        job_.parts == 1
            ? give(from.at(key), row_at<T>(to, sample, head, key), factor)
            : give(from.at(key), row_at<float>(to, part * job_.batch + sample, head, key), factor);
      }
    }
  }

 private:
  using Terms = MatmulTerms<kInPairs>;

  // In fp32 the queries carry the softmax's scale. Scaled queries would be rounded again in bf16,
  // so with pairs this function applies the scale to the scores.
  template <typename Number>
  Number scaled(const Number& score) const {
    return kInPairs ? score * Number(job_.scale) : score;
  }

  void take(const Strided& from, Span tokens, const Matrix& to, float factor = 1) const {
    for (int64_t i = 0; i < tokens.size(); ++i) {
      const auto row = row_at<T>(from, sample_, head_, tokens.begin + i);
      for_columns(job_.head_dim, [&, out = to.at(i)](int64_t j, int64_t n) {
        // Fetch the next head's row: the rows lie too far apart for the hardware's prefetcher.
        __builtin_prefetch(row.data + from.head + j, 0, 2);

        store(out + j, row.get(j, n) * V(factor));
      });
    }
  }

  template <typename Out>
  void give(const float* from, const Row<Out>& to, float factor = 1) const {
    for_columns(job_.head_dim,
                [&](int64_t j, int64_t n) { to.set(j, n, load(from + j) * V(factor)); });
  }

  void take_keys(const Strided& from, const Matrix& to, const Matrix* turned) const {
    take(from, {0, job_.keys}, to);
    const int64_t padded = round_up(job_.keys, kLanes);
    std::fill(to.at(job_.keys), to.at(padded), 0.0F);
    for (int64_t first = 0; turned != nullptr && first < padded; first += kKeys) {
      const int64_t count = std::min(kKeys, padded - first);
      const Matrix packed = kInPairs ? packed_keys_ : to.from(first);
      Terms::pack_columns(to.from(first), {0, count}, width_, packed);
      transpose(count, packed_width_, packed, turned->from(first / kKeys * packed_width_));
    }
    Terms::pack_rows(to, {0, padded}, width_);
  }

  // Returns how many of the tile's keys a row of the block attends to.
  int64_t seen_by(int64_t row) const {
    return job_.causal ? std::min(queries_.begin + row + 1, keys_.end) - keys_.begin : keys_.size();
  }

  // Returns the first key that the band lets a row of the block see.
  int64_t band_start(int64_t row) const {
    const int64_t start = job_.first_query + queries_.begin + row - job_.first_key - job_.band + 1;
    return job_.band == 0 ? 0 : std::max<int64_t>(start, 0);
  }

  bool has_earlier_tiles() const { return keys_.begin > band_start(0); }

  // Computes the scores of each tile that the block sees, and visits the tile. A row that the band
  // hides a whole tile from gathers nonsense there, which its first real score shrinks to zero.
  template <typename Visit>
  void for_tiles(const Visit& visit) {
    const int64_t last = job_.causal ? queries_.end : job_.keys;
    for (int64_t first = band_start(0) / kKeys * kKeys; first < last; first += kKeys) {
      keys_ = {first, std::min(first + kKeys, last)};
      sum_over_channels(packed_q_, k_turned_, scores_);
      for (int64_t i = queries_.size() - 1; i >= 0 && band_start(i) > first; --i) {
        std::fill_n(scores_.at(i), std::min(band_start(i), keys_.end) - first, -FLT_MAX);
      }
      visit();
    }
  }

  // These three are the tile's matmuls, with results of shape [queries, keys], [queries, channels]
  // and [keys, channels].
  void sum_over_channels(const Matrix& queries, const Matrix& turned, const Matrix& out) const {
    multiply<kInPairs>(queries_.size(), keys_.size(), queries,
                       turned.from(keys_.begin / kKeys * packed_width_), out, false,
                       [&](Span rows, int64_t key) {
                         return Span{0, key < seen_by(rows.end - 1) ? job_.head_dim : 0};
                       });
  }
  void sum_over_keys(const Matrix& weights, const Matrix& keys) const {
    multiply<kInPairs>(queries_.size(), width_, weights, keys.from(keys_.begin / Terms::kPerFloat),
                       sum_, has_earlier_tiles(), [&](Span rows, int64_t /*channel*/) {
                         return Span{0, seen_by(rows.end - 1)};
                       });
  }
  void sum_over_queries(const Matrix& weights, const Matrix& queries, const Matrix& out) const {
    multiply<kInPairs>(
        keys_.size(), width_, weights.transposed(), queries, out.from(keys_.begin), true,
        [&](Span keys, int64_t /*channel*/) {
          return Span{
              job_.causal ? std::max<int64_t>(keys_.begin + keys.begin - queries_.begin, 0) : 0,
              queries_.size()};
        });
  }

  // Draws the row's dropout factors, and returns `seen_by(row)`.
  int64_t draw(int64_t row) {
    const int64_t query =
        (job_.first_head + head_) * job_.tokens + job_.first_query + queries_.begin + row;
    factors_.draw(sample_, query * job_.tokens + job_.first_key + keys_.begin, seen_by(row));
    return seen_by(row);
  }

  // A matmul's register block reads a few keys beyond those that its first row sees.
  static void zero_beyond(float* row, int64_t seen) { store(row + round_up(seen, kLanes), V(0)); }
  // Returns how many of the row's columns hold a weight or one of those zeros.
  int64_t columns_of(int64_t row) const { return round_up(seen_by(row), kLanes) + kLanes; }

  void block_forward() {
    std::array<float, kQueries> largest{}, total{};
    for_tiles([&] {
      for (int64_t i = 0; i < queries_.size(); ++i) {
        const float* scores = scores_.at(i);
        V most(has_earlier_tiles() ? largest[i] : -FLT_MAX);
        for_columns(seen_by(i), [&](int64_t j, int64_t n) {
          most = larger(most, first_lanes(load(scores + j), n, -FLT_MAX));
        });
        if (const float before = std::exchange(largest[i], row_largest(most));
            has_earlier_tiles() && before != largest[i]) {
          const float shrink = std::exp(scaled(before - largest[i]));
          total[i] *= shrink;
          give(sum_.at(i), Row<float>(sum_.at(i)), shrink);
        }
      }
      for (int64_t i = 0; i < queries_.size(); ++i) {
        total[i] += exponentiate(i, largest[i]);
        Terms::pack_columns(scores_, {i, i + 1}, columns_of(i), scores_);
      }
      sum_over_keys(scores_, v_);
    });
    for (int64_t i = 0; i < queries_.size(); ++i) {
      give(sum_.at(i), row_at<T>(job_.output, sample_, head_, queries_.begin + i), 1 / total[i]);
      *row_at<float>(job_.logsumexp, sample_, head_, queries_.begin + i).data =
          scaled(largest[i]) + std::log(total[i]);
    }
  }

  // Overwrites the row's scores with their exponentials after dropout, and returns their sum before
  // dropout.
  float exponentiate(int64_t row, float largest) {
    float* scores = scores_.at(row);
    const int64_t seen = draw(row);
    V total(0);
    for_columns(seen, [&](int64_t j, int64_t n) {
      const V exponential = first_lanes(exp_of(scaled(load(scores + j) - V(largest))), n);
      total = total + exponential;
      store(scores + j, factors_.apply(exponential, j));
    });
    zero_beyond(scores, seen);
    return row_sum(total);
  }

  void block_backward() {
    take(job_.output_grad, queries_, output_grad_);
    // Each query's probability-weighted mean of the gradients of its probabilities.
    std::array<float, kQueries> means{};
    for (int64_t i = 0; i < queries_.size(); ++i) {
      const auto output = row_at<T>(job_.output, sample_, head_, queries_.begin + i);
      V total(0);
      for_columns(job_.head_dim, [&](int64_t j, int64_t n) {
        total = fma(output.get(j, n), load(output_grad_.at(i, j)), total);
      });
      means[i] = row_sum(total);
    }
    Terms::pack_columns(output_grad_, {0, queries_.size()}, width_, packed_output_grad_);
    Terms::pack_rows(output_grad_, {0, queries_.size()}, width_);
    Terms::pack_rows(q_, {0, queries_.size()}, width_);
    for_tiles([&] {
      sum_over_channels(packed_output_grad_, v_turned_, score_grads_);
      for (int64_t i = 0; i < queries_.size(); ++i) {
        float* scores = scores_.at(i);
        float* grads = score_grads_.at(i);
        const V logsumexp(*row_at<float>(job_.logsumexp, sample_, head_, queries_.begin + i).data),
            mean(means[i]);
        const int64_t seen = draw(i);
        for_columns(seen, [&](int64_t j, int64_t n) {
          const V probability = first_lanes(exp_of(scaled(load(scores + j)) - logsumexp), n);
          const V kept = factors_.apply(probability, j);
          store(scores + j, kept);
          store(grads + j, kept * load(grads + j) - probability * mean);
        });
        zero_beyond(scores, seen);
        zero_beyond(grads, seen);
        Terms::pack_columns(score_grads_, {i, i + 1}, columns_of(i), packed_score_grads_);
        // Rows i - 1 and i are packed into row i / 2, which is no longer needed. The first row's
        // trailing zeros reach past the one extra key that the second row may see.
        if (const Span pair{i / 2 * 2, i + 1}; pair.size() == 2 || pair.end == queries_.size()) {
          Terms::pack_rows(scores_, pair, columns_of(pair.begin));
          Terms::pack_rows(score_grads_, pair, columns_of(pair.begin));
        }
      }
      sum_over_queries(scores_, output_grad_, v_grad_);
      sum_over_queries(score_grads_, q_, k_grad_);
      sum_over_keys(packed_score_grads_, k_);
    });
    for (int64_t i = 0; i < queries_.size(); ++i) {
      give(sum_.at(i), row_at<T>(job_.q_grad, sample_, head_, queries_.begin + i), job_.scale);
    }
  }

  const Attention& job_;
  Factors factors_;
  int64_t width_ = round_up(job_.head_dim, kLanes);
  int64_t packed_width_ = width_ / Terms::kPerFloat;
  // This row stride leaves room for `zero_beyond`, and is an odd number of cache lines, so that the
  // lines of one column do not evict each other.
  int64_t tile_row_ = round_up(std::min(kKeys, job_.keys), 32) + 16;
  std::unique_ptr<float, FreeFloats> memory_;
  Matrix k_{nullptr, width_}, v_ = k_, k_grad_ = k_, v_grad_ = k_;  // [keys, channels]
  Matrix q_ = k_, output_grad_ = k_, sum_ = k_;                     // [a block's queries, channels]
  Matrix k_turned_{nullptr, tile_row_}, v_turned_ = k_turned_;  // [tiles x channels, a tile's keys]
  Matrix scores_ = k_turned_, score_grads_ = k_turned_;  // [a block's queries, a tile's keys]
  // What `pack_columns` writes. Without pairs the last three alias the unpacked matrices.
  Matrix packed_keys_{nullptr, packed_width_};
  Matrix packed_q_ = packed_keys_, packed_output_grad_ = packed_keys_;
  Matrix packed_score_grads_{nullptr, round_up(tile_row_ / 2, kLanes)};
  int64_t sample_ = 0, head_ = 0;  // the head is that of the tensors being read
  Span queries_, keys_;
};

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
