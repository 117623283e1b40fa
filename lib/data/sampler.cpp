// Builds the sample tables with NumPy's shuffle and summation, so that the order is Megatron-LM's.

#include "sampler.h"

#include <fmt/format.h>
#include <fmt/ostream.h>
#include <fmt/ranges.h>

#include <bit>
#include <numeric>
#include <random>
#include <ranges>

#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// A lap's table holds its document order, then its sample order, then the position in the lap at
// which every kMarkStep-th document starts, in two words.
constexpr int64_t kMarkStep = 16;
constexpr int64_t kLargestTable = (int64_t{1} << 32) - 2;
constexpr int64_t kLookAhead = 32;  // memory accesses in flight

// NumPy's RandomState.shuffle.
void shuffle_as_numpy(std::span<uint32_t> items, std::mt19937& random) {
  std::array<uint32_t, kLookAhead> partners{};
  for (int64_t last = std::ssize(items) - 1; last > 0; last -= kLookAhead) {
    const int64_t count = std::min(kLookAhead, last);
    for (int64_t i = 0; i < count; ++i) {
      const auto limit = static_cast<uint32_t>(last - i);
      do {
        partners[i] = random() & (UINT32_MAX >> std::countl_zero(limit));
      } while (partners[i] > limit);
      __builtin_prefetch(&items[partners[i]]);
    }
    for (int64_t i = 0; i < count; ++i) {
      std::swap(items[last - i], items[partners[i]]);
    }
  }
}

// NumPy's pairwise sum. The last bit of a share can decide a tie between sources.
double sum_as_numpy(std::span<const double> values) {
  if (values.size() > 128) {
    const size_t half = values.size() / 16 * 8;
    return sum_as_numpy(values.first(half)) + sum_as_numpy(values.subspan(half));
  }
  std::array<double, 8> lanes{};
  const size_t whole = values.size() / 8 * 8;
  for (size_t i = 0; i < whole; ++i) {
    lanes[i % 8] += values[i];
  }
  return std::accumulate(values.begin() + static_cast<int64_t>(whole), values.end(),
                         ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) +
                             ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7])));
}

void require_table_size(double words) {
  require(words <= static_cast<double>(kLargestTable),
          fmt::format("the sample tables of this run would have {:.3g} entries, and the limit is "
                      "2^32; they list each document once for each pass over the data, so shorten "
                      "the run, give more data, or join very short documents",
                      words));
}

void require_sound(bool condition, const Table& table) {
  require(condition, "the cached sample table ", table.path, " is damaged; delete it");
}

}  // namespace

Corpus::Corpus(std::shared_ptr<const TokenFile> file, const SplitWeights& weights, Split split)
    : file_(std::move(file)), documents_{0, 1}, positions_(weights.range(split, file_->tokens())) {
  if (file_->documents() > 1) {
    documents_ = weights.range(split, file_->documents());
    positions_ = {file_->start(documents_.begin), file_->start(documents_.end)};
  }
}

std::string Corpus::key() const {
  return fmt::format("lengths {} documents {} tokens {}", file_->shape_fingerprint(),
                     fmt::streamed(documents_), fmt::streamed(positions_));
}

Sampler::Sampler(Corpus corpus, const Options& options)
    : corpus_(std::move(corpus)), options_(options) {
  const int64_t tokens = corpus_.positions().size();
  const int64_t length = options.seq_length;
  if (options.planned) {
    require_table_size(static_cast<double>(*options.planned));
    epochs_ = ceil_div(*options.planned * length + 1, tokens);
  }
  require_table_size(static_cast<double>(epochs_) * static_cast<double>(corpus_.documents()));
  early_documents_ = documents_ = epochs_ * corpus_.documents();
  early_samples_ = samples_ = (epochs_ * tokens - 1) / length;
  // If the run needs under 80% of the last epoch, that epoch is shuffled separately and comes last,
  // so that no document is seen much more often than another.
  const int64_t early = ((epochs_ - 1) * tokens - 1) / length;
  if (epochs_ > 1 && options.planned.value_or(0) - early <
                         static_cast<int64_t>(0.8 * static_cast<double>(corpus_.samples(length)))) {
    early_documents_ -= corpus_.documents();
    early_samples_ = early;
  }
}

int64_t Sampler::lap_words() const {
  return documents_ + samples_ + 2 * ceil_div(documents_, kMarkStep);
}

void Sampler::prepare(int64_t count, const TableCache& cache) {
  const int64_t laps = ceil_div(count, samples_);
  require_table_size(static_cast<double>(laps) * static_cast<double>(lap_words()));
  const auto key = fmt::format("{} sequence {} epochs {} early {} seed {} laps {}", corpus_.key(),
                               options_.seq_length, epochs_, early_documents_, options_.seed, laps);
  table_ = cache.get(key, laps * lap_words(), [&](std::span<uint32_t> words) {
    for (int64_t lap = 0; lap < laps; ++lap) {
      build_lap(words.subspan(lap * lap_words(), lap_words()), options_.seed + lap);
    }
  });
}

void Sampler::build_lap(std::span<uint32_t> words, uint64_t seed) const {
  // NumPy takes seeds of 32 bits only.
  std::mt19937 random(static_cast<uint32_t>(seed ^ scramble(seed >> 32)));
  const auto documents = words.first(documents_);
  for (int64_t epoch = 0; epoch < epochs_; ++epoch) {
    const auto part = documents.subspan(epoch * corpus_.documents(), corpus_.documents());
    std::iota(part.begin(), part.end(), 0U);
  }
  const auto samples = words.subspan(documents_, samples_);
  std::iota(samples.begin(), samples.end(), 0U);
  for (const auto part : {documents.first(early_documents_), documents.subspan(early_documents_),
                          samples.first(early_samples_), samples.subspan(early_samples_)}) {
    shuffle_as_numpy(part, random);
  }

  // A dense copy of the document lengths, because they are read in random order.
  std::vector<uint32_t> lengths(corpus_.documents());
  for (size_t i = 0; i < lengths.size(); ++i) {
    lengths[i] = static_cast<uint32_t>(corpus_.positions(static_cast<int64_t>(i)).size());
  }
  const auto marks = words.subspan(documents_ + samples_);
  uint64_t position = 0;
  for (int64_t i = 0; i < documents_; ++i) {
    if (i % kMarkStep == 0) {
      marks[i / kMarkStep * 2] = static_cast<uint32_t>(position);
      marks[i / kMarkStep * 2 + 1] = static_cast<uint32_t>(position >> 32);
    }
    __builtin_prefetch(&lengths[documents[std::min(i + kLookAhead, documents_ - 1)]]);
    position += lengths[documents[i]];
  }
}

std::vector<Span> Sampler::positions(int64_t sample) const {
  const auto words = table_.words.subspan(sample / samples_ * lap_words(), lap_words());
  const auto marks = words.subspan(documents_ + samples_);
  const auto mark = [&](int64_t i) {
    return static_cast<int64_t>((uint64_t{marks[2 * i + 1]} << 32) | marks[2 * i]);
  };
  const int64_t begin = words[documents_ + sample % samples_] * options_.seq_length;
  const Span wanted{begin, begin + options_.seq_length + 1};
  const auto indices = std::views::iota(int64_t{1}, std::ssize(marks) / 2);
  const int64_t nearest =
      *std::ranges::partition_point(indices, [&](int64_t i) { return mark(i) <= begin; }) - 1;

  std::vector<Span> spans;
  int64_t position = mark(nearest);
  require_sound(position >= 0 && position <= begin, table_);
  for (int64_t i = nearest * kMarkStep; position < wanted.end; ++i) {
    require_sound(i < documents_ && words[i] < corpus_.documents(), table_);
    const Span document = corpus_.positions(words[i]);
    if (const Span part = intersect(document, wanted.shifted(document.begin - position));
        !part.empty()) {
      spans.push_back(part);
    }
    position += document.size();
  }
  return spans;
}

// The table holds a (source, sample) pair for each sample of the blend, then each source's count.
Blend::Blend(const std::vector<double>& shares, int64_t count, const std::vector<int64_t>& limits,
             const TableCache& cache) {
  require_table_size(2 * static_cast<double>(count));
  const auto key = fmt::format("blend {} limits {} samples {}", shares, limits, count);
  table_ = cache.get(key, 2 * count + std::ssize(shares), [&](std::span<uint32_t> words) {
    const auto taken = words.last(shares.size());
    for (int64_t sample = 0; sample < count; ++sample) {
      const auto due = static_cast<double>(std::max<int64_t>(sample, 1));
      uint32_t best = 0;
      double most = -std::numeric_limits<double>::infinity();
      for (uint32_t source = 0; source < shares.size(); ++source) {
        const double lag = shares[source] * due - taken[source];
        if (lag > most && (limits.empty() || taken[source] < limits[source])) {
          most = lag;
          best = source;
        }
      }
      words[2 * sample] = best;
      words[2 * sample + 1] = taken[best]++;
    }
  });
  const auto taken = table_.words.last(shares.size());
  taken_.assign(taken.begin(), taken.end());
}

Blend::Pick Blend::operator()(int64_t sample) const {
  if (table_.words.empty()) {
    return {0, sample};
  }
  const Pick pick{table_.words[2 * sample], table_.words[2 * sample + 1]};
  require_sound(pick.source < taken_.size() && pick.sample < taken_[pick.source], table_);
  return pick;
}

std::vector<double> normalised(std::vector<double> weights) {
  const double total = sum_as_numpy(weights);
  for (double& weight : weights) {
    weight /= total;
  }
  return weights;
}

}  // namespace vitpar::data
