#pragma once

// Megatron-LM's sample order: shuffled documents cut into samples, and blends of several files.

#include <optional>

#include "table_cache.h"
#include "token_file.h"
#include "vitpar/data/split.h"

namespace vitpar::data {

// One split's documents in one file. A file of one document is divided by position.
class Corpus {
 public:
  Corpus(std::shared_ptr<const TokenFile> file, const SplitWeights& weights, Split split);

  const TokenFile& file() const { return *file_; }
  int64_t documents() const { return documents_.size(); }
  Span positions() const { return positions_; }
  Span positions(int64_t document) const {
    const int64_t own = documents_.begin + document;
    return intersect({file_->start(own), file_->start(own + 1)}, positions_);
  }
  // The number of samples in one epoch.
  int64_t samples(int64_t seq_length) const {
    return std::max<int64_t>(positions_.size() - 1, 0) / seq_length;
  }
  // A cache key with everything about the corpus that the sample order depends on.
  std::string key() const;

 private:
  std::shared_ptr<const TokenFile> file_;
  Span documents_, positions_;
};

// A lap is the fewest whole epochs that hold the planned samples. Its documents are shuffled
// together and cut into samples, which are shuffled again. Megatron-LM stops after one lap. Here
// further laps follow, each with the next seed, so that a run can be lengthened.
class Sampler {
 public:
  struct Options {
    int64_t seq_length = 0;
    std::optional<int64_t> planned;  // default: one epoch
    uint64_t seed = 0;
  };

  // The corpus must hold at least one sample.
  Sampler(Corpus corpus, const Options& options);

  const Corpus& corpus() const { return corpus_; }
  int64_t lap_samples() const { return samples_; }
  // Makes or finds the tables for the samples below `count`.
  void prepare(int64_t count, const TableCache& cache);
  // The ranges of the file that hold a sample's seq_length + 1 tokens.
  std::vector<Span> positions(int64_t sample) const;

 private:
  int64_t lap_words() const;
  void build_lap(std::span<uint32_t> words, uint64_t seed) const;

  Corpus corpus_;
  Options options_;
  int64_t epochs_ = 1;
  int64_t documents_ = 0;  // this count and the next three are per lap
  int64_t samples_ = 0;
  int64_t early_documents_ = 0;  // all, except those of a last epoch that is shuffled separately
  int64_t early_samples_ = 0;
  Table table_;
};

// Assigns each sample of a blend to a source: the source that lags furthest behind its share.
class Blend {
 public:
  struct Pick {
    size_t source = 0;
    int64_t sample = 0;  // the sample's index within that source
  };

  // A blend of a single source.
  explicit Blend(int64_t count) : taken_{count} {}
  // With `limits`, a source gives no more than that many samples.
  Blend(const std::vector<double>& shares, int64_t count, const std::vector<int64_t>& limits,
        const TableCache& cache);

  int64_t taken(size_t source) const { return taken_[source]; }
  Pick operator()(int64_t sample) const;

 private:
  Table table_;
  std::vector<int64_t> taken_;
};

// Divides the weights by their sum, bit for bit as NumPy does.
std::vector<double> normalised(std::vector<double> weights);

}  // namespace vitpar::data
