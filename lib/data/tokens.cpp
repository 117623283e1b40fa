// Opens the token files of each split, and builds the samplers and the blend that order them.

#include "vitpar/data/tokens.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <map>
#include <set>

#include "io/files.h"
#include "sampler.h"
#include "token_identity.h"
#include "vitpar/core/error.h"
#include "vitpar/core/random.h"

namespace vitpar::data {
namespace {

// Training never sees a mock sample twice, and a whole evaluation pass stays short.
constexpr std::array<int64_t, 3> kMockTokenSamples{int64_t{1} << 40, 256, 256};
// Megatron-LM plans this much more of each source than its share.
constexpr double kBlendSurplus = 1 + 0.005;

struct WeightedPaths {
  std::vector<std::string> paths;
  std::vector<double> weights;  // empty if none were given
};

WeightedPaths read_path_list(const std::vector<std::string>& words) {
  WeightedPaths list;
  for (size_t i = 0; i < words.size(); i += 2) {
    double weight = 0;
    const char* end = words[i].data() + words[i].size();
    std::error_code ignored;
    if (std::from_chars(words[i].data(), end, weight).ptr == end &&
        !(words.size() % 2 == 1 && std::filesystem::exists(words[i] + ".idx", ignored))) {
      require(std::isfinite(weight) && weight > 0, "the weight ", words[i],
              " of a blend is not a positive number");
      list.weights.push_back(weight);
    }
  }
  if (list.weights.empty()) {
    return {words, {}};
  }
  require(2 * list.weights.size() == words.size(),
          "a blend is WEIGHT PATH WEIGHT PATH and so on, or paths alone; this one has ",
          list.weights.size(), " weights in ", words.size(), " words");
  for (size_t i = 1; i < words.size(); i += 2) {
    list.paths.push_back(words[i]);
  }
  return list;
}

void copy_checked_ids(const TokenFile& file, Span positions, int64_t vocab_size, int64_t* out) {
  file.copy(positions, out);
  for (int64_t i = 0; i < positions.size(); ++i) {
    if (out[i] < 0 || out[i] >= vocab_size) {
      throw InputError(fmt::format(
          "{}: the id {} is outside the vocabulary, 0 to {}; check the tokenizer or --vocab-size",
          file.locate(positions.begin + i), out[i], vocab_size - 1));
    }
  }
}

}  // namespace

struct TokenData::State {
  struct Part {
    std::vector<Sampler> sources;
    // Replaces `sources` if the split is read whole. Maps its first sample's number to each corpus.
    std::map<int64_t, Corpus> in_order;
    std::vector<double> weights;
    Blend blend = Blend(0);
    int64_t epoch_size = 0;
    int64_t size = 0;
  };

  TokenOptions options;
  std::map<std::string, std::shared_ptr<const TokenFile>> files;
  std::array<Part, 3> parts;
  std::vector<std::string> notes;
  std::set<int64_t> recorded_eods;

  // Reports a split that is too small for one sample: throws, or notes that it is left out.
  void too_small(const Corpus& corpus, const std::string& path, Split split, bool is_share) {
    const TokenFile& file = corpus.file();
    const std::string cause = fmt::format(
        "the {} split has {} tokens of {}{}", name_of(split), corpus.positions().size(), path,
        file.documents() > 1
            ? fmt::format(", in {} of its {} documents", corpus.documents(), file.documents())
            : "");
    require(split != Split::train && is_share && options.splits_are_optional, cause,
            ", and a sample needs more than --seq-length ", options.seq_length,
            "; use more data, a larger share in --split or a shorter sequence");
    notes.push_back(cause + ", so it is left out; --split can give it a larger share");
  }

  void read_in_order(Part& part, const std::vector<Corpus>& corpora) const {
    for (const Corpus& corpus : corpora) {
      if (const int64_t targets = corpus.positions().size() - 1; targets > 0) {
        part.in_order.emplace(part.size, corpus);
        part.size += ceil_div(targets, options.seq_length);
      }
    }
    part.epoch_size = part.size;
  }

  void open_split(Split split, const WeightedPaths& list, const SplitWeights& shares) {
    Part& part = parts[index_of(split)];
    const auto asked = options.samples[index_of(split)];
    std::vector<Corpus> corpora;
    int64_t samples = 0;
    for (const std::string& path : list.paths) {
      auto& file = files[path];
      file = file ? file : open_token_file(path, options.tokenizer);
      samples += corpora.emplace_back(file, shares, split).samples(options.seq_length);
    }
    const bool is_share = !options.paths.empty();
    if (split != Split::train && options.reads_whole_splits &&
        (!asked || (list.weights.empty() && *asked > samples))) {
      read_in_order(part, corpora);
      if (part.size == 0) {
        too_small(corpora[0], list.paths[0], split, is_share);
      }
      return;
    }
    for (size_t i = 0; i < corpora.size(); ++i) {
      if (corpora[i].samples(options.seq_length) == 0) {
        too_small(corpora[i], list.paths[i], split, is_share);
        return;
      }
    }
    read_shuffled(split, list, corpora);
  }

  void read_shuffled(Split split, const WeightedPaths& list, const std::vector<Corpus>& corpora) {
    Part& part = parts[index_of(split)];
    const bool trains = split == Split::train;
    for (const Corpus& corpus : corpora) {
      part.epoch_size += corpus.samples(options.seq_length);
    }
    auto asked = options.samples[index_of(split)];
    auto planned = asked;
    if (trains && options.samples_by_epochs) {
      asked = options.samples_by_epochs(part.epoch_size);
      planned = part.epoch_size;
    }
    planned = trains && options.planned_samples ? options.planned_samples : planned;
    const bool weighted = !list.weights.empty() && planned;
    part.weights = weighted ? normalised(list.weights) : std::vector<double>();

    std::vector<int64_t> lap_sizes;
    for (size_t i = 0; i < list.paths.size(); ++i) {
      Sampler::Options sampling{.seq_length = options.seq_length, .seed = options.seed};
      if (weighted) {
        const double share = std::ceil(static_cast<double>(*planned) * part.weights[i]);
        sampling.planned = static_cast<int64_t>(std::ceil(share * kBlendSurplus));
      } else if (trains && list.paths.size() == 1) {
        sampling.planned = planned;
      }
      const Sampler& source = part.sources.emplace_back(corpora[i], sampling);
      lap_sizes.push_back(source.lap_samples());
    }
    const bool repeats = trains || weighted;
    part.size = asked.value_or(part.epoch_size);
    part.size = repeats ? part.size : std::min(part.size, part.epoch_size);
    if (!weighted) {
      part.weights.assign(lap_sizes.begin(), lap_sizes.end());
    }

    if (options.counts_only) {
      part.size = 0;
      return;
    }
    const TableCache cache{options.cache_path, list.paths.front()};
    part.blend = list.paths.size() == 1
                     ? Blend(part.size)
                     : Blend(normalised(part.weights), part.size,
                             repeats && asked ? std::vector<int64_t>() : lap_sizes, cache);
    for (size_t i = 0; i < list.paths.size(); ++i) {
      part.sources[i].prepare(part.blend.taken(i), {options.cache_path, list.paths[i]});
    }
  }

  // A sample's file and its positions there.
  std::pair<const TokenFile&, std::vector<Span>> find(Split split, int64_t sample) const {
    const Part& part = parts[index_of(split)];
    if (!part.in_order.empty()) {
      const auto& [first, corpus] = *std::prev(part.in_order.upper_bound(sample));
      const int64_t begin = corpus.positions().begin + (sample - first) * options.seq_length;
      return {corpus.file(),
              {intersect({begin, begin + options.seq_length + 1}, corpus.positions())}};
    }
    const Blend::Pick pick = part.blend(sample);
    const Sampler& source = part.sources[pick.source];
    return {source.corpus().file(), source.positions(pick.sample)};
  }

  void require_samples(Split split, int64_t first, int64_t count) const {
    const int64_t size = parts[index_of(split)].size;
    require(size > 0, "there is no ", name_of(split), " split");
    require(first >= 0 && count >= 0 && first + count <= size, "the ", name_of(split), " samples ",
            Span{first, first + count}, " are not among the ", size, " that were prepared");
  }
};

TokenData::TokenData(const TokenOptions& options) {
  const auto state = std::make_shared<State>(State{options});
  state_ = state;
  const bool by_split =
      std::ranges::any_of(options.split_paths, [](const auto& list) { return !list.empty(); });
  require(options.seq_length > 0, "--seq-length ", options.seq_length, " must be positive");
  require(options.vocab_size.value_or(1) > 0, "--vocab-size must be positive");
  require(int{options.mock} + int{!options.paths.empty()} + int{by_split} == 1,
          "give either --data-path, --train-data-path or --mock-data");
  const SplitWeights weights(options.split);
  std::array<WeightedPaths, 3> lists;
  std::set<std::string> paths;
  for (const Split split : kSplits) {
    const size_t index = index_of(split);
    const bool is_by_epochs = split == Split::train && options.samples_by_epochs;
    if ((options.samples[index] == 0 && !is_by_epochs) || (!by_split && !weights.has(split))) {
      continue;
    }
    if (options.mock) {
      state->parts[index].size = state->parts[index].epoch_size = kMockTokenSamples[index];
    } else {
      lists[index] = read_path_list(by_split ? options.split_paths[index] : options.paths);
      paths.insert(lists[index].paths.begin(), lists[index].paths.end());
    }
  }
  state->options.tokenizer = tokenizer_of_files(paths, options);
  std::vector<std::string> prefixes;
  for (const WeightedPaths& list : lists) {
    if (prefixes.empty()) {
      std::ranges::transform(list.paths, std::back_inserter(prefixes), [](const std::string& path) {
        return indexed_prefix(path).value_or(path);
      });
    }
  }
  state->recorded_eods = data::recorded_eods(prefixes);
  for (const Split split : kSplits) {
    const size_t index = index_of(split);
    if (!lists[index].paths.empty()) {
      const SplitWeights whole(std::array{"1", "0,1", "0,0,1"}[index]);
      state->open_split(split, lists[index], by_split ? whole : weights);
    }
  }
}

const std::vector<std::string>& TokenData::notes() const { return state_->notes; }

int64_t TokenData::vocab_size() const {
  return state_->options.vocab_size.value_or(tokenizer() ? tokenizer()->info().vocab_size : 256);
}

std::shared_ptr<const Tokenizer> TokenData::tokenizer() const { return state_->options.tokenizer; }

const std::set<int64_t>& TokenData::recorded_eods() const { return state_->recorded_eods; }

int64_t TokenData::epoch_size(Split split) const {
  return state_->parts[index_of(split)].epoch_size;
}

int64_t TokenData::size(Split split) const { return state_->parts[index_of(split)].size; }

at::Tensor TokenData::read(Split split, int64_t first, int64_t count) const {
  state_->require_samples(split, first, count);
  const TokenOptions& options = state_->options;
  const Random mock(options.seed, fmt::format("data.mock.tokens.{}", name_of(split)));
  const int64_t vocabulary = vocab_size();
  at::Tensor tokens = at::empty({count, options.seq_length + 1}, at::kLong);
  int64_t* out = tokens.data_ptr<int64_t>();
  for (int64_t sample = first; sample < first + count; ++sample) {
    if (options.mock) {
      for (int64_t i = 0; i <= options.seq_length; ++i) {
        *out++ = static_cast<int64_t>(mock.bits(sample, i) % vocabulary);
      }
      continue;
    }
    const auto [file, spans] = state_->find(split, sample);
    int64_t* const end = out + options.seq_length + 1;
    for (const Span span : spans) {
      copy_checked_ids(file, span, vocabulary, std::exchange(out, out + span.size()));
    }
    std::fill(std::exchange(out, end), end, kNoToken);
  }
  return tokens;
}

std::string TokenData::locate(Split split, int64_t sample) const {
  state_->require_samples(split, sample, 1);
  if (state_->options.mock) {
    return "mock data";
  }
  const auto [file, spans] = state_->find(split, sample);
  return file.locate(spans.front().begin) +
         (spans.size() > 1 ? fmt::format(", and {} more", spans.size() - 1) : "");
}

uint64_t TokenData::fingerprint() const {
  const State::Part& part = state_->parts[index_of(Split::train)];
  return blend_fingerprint(part.sources, part.weights, /*as_format_1=*/false);
}

uint64_t TokenData::fingerprint_of_format_1() const {
  const State::Part& part = state_->parts[index_of(Split::train)];
  return blend_fingerprint(part.sources, part.weights, /*as_format_1=*/true);
}

std::string describe_tokens(const std::string& path,
                            const std::shared_ptr<const Tokenizer>& tokenizer,
                            std::optional<int64_t> vocab_size) {
  const auto file = open_token_file(path, tokenizer);
  const int64_t limit = vocab_size.value_or(tokenizer ? tokenizer->info().vocab_size : INT64_MAX);
  constexpr int64_t kStretch = 1 << 20;
  const auto stretch = [&](int64_t index) {
    return intersect(Span{0, kStretch}.shifted(index * kStretch), {0, file->tokens()});
  };
  std::vector<int64_t> extremes(ceil_div(file->tokens(), kStretch));
  at::parallel_for(0, std::ssize(extremes), 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      extremes[index] = file->extreme_id(stretch(index));
    }
  });
  int64_t largest = 0;
  for (int64_t index = 0; index < std::ssize(extremes); ++index) {
    if (extremes[index] < 0 || extremes[index] >= limit) {  // the error names the first such id
      copy_checked_ids(*file, stretch(index), limit, std::vector<int64_t>(kStretch).data());
    }
    largest = std::max(largest, extremes[index]);
  }
  int64_t shortest = INT64_MAX;
  int64_t longest = 0;
  for (int64_t document = 0; document < file->documents(); ++document) {
    const int64_t length = file->start(document + 1) - file->start(document);
    shortest = std::min(shortest, length);
    longest = std::max(longest, length);
  }
  return fmt::format(
      "{}: {}\ndocuments   {}\ntokens      {}\nlengths     {} to {}, {:.1f} on average\n"
      "largest id  {}\n",
      path, file->format(), file->documents(), file->tokens(), shortest, longest,
      static_cast<double>(file->tokens()) / static_cast<double>(file->documents()), largest);
}

}  // namespace vitpar::data
