// Hashes small corpora whole and large ones by evenly spaced probes, and compares tokenizers.

#include "token_identity.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/files.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// Every rank computes the fingerprint at start-up, so a blend's sources share one reading budget.
constexpr int64_t kMostTokensHashed = int64_t{1} << 25;
constexpr int64_t kMostTokenProbes = 1024;
constexpr int64_t kFewestTokenProbes = 16;
constexpr int64_t kProbeTokens = 256;

uint64_t probe_ids(const Corpus& corpus, int64_t probes) {
  uint64_t hash = fingerprint_of(corpus.key());
  for (int64_t probe = 0; probe < probes; ++probe) {
    const Span all = corpus.positions();
    const Span part = split(all.size(), probes, probe).shifted(all.begin);
    std::vector<int64_t> ids(std::min(part.size(), kProbeTokens));
    corpus.file().copy({part.begin, part.begin + std::ssize(ids)}, ids.data());
    hash = fingerprint_of(io::bytes_of<int64_t>(ids), hash);
  }
  return hash;
}

uint64_t hash_all_ids(const Corpus& corpus) {
  uint64_t hash = fingerprint_of(corpus.key());
  const Span all = corpus.positions();
  std::vector<int64_t> ids;
  for (int64_t first = all.begin; first < all.end; first += std::ssize(ids)) {
    ids.resize(std::min<int64_t>(1 << 14, all.end - first));
    corpus.file().copy({first, first + std::ssize(ids)}, ids.data());
    for (size_t i = 0; i < ids.size(); ++i) {
      hash += scramble(scramble(first + i) + ids[i]);
    }
  }
  return hash;
}

}  // namespace

uint64_t blend_fingerprint(const std::vector<Sampler>& sources, const std::vector<double>& weights,
                           bool as_format_1) {
  const int64_t count = std::ssize(sources);
  uint64_t hash = count > 1 ? fingerprint_of(io::bytes_of<double>(weights)) : 0;
  for (const Sampler& source : sources) {
    const Corpus& corpus = source.corpus();
    const bool is_cheap =
        corpus.file().is_in_memory() || corpus.positions().size() <= kMostTokensHashed / count;
    if (as_format_1) {
      hash += probe_ids(corpus, kFewestTokenProbes);
    } else {
      hash += is_cheap ? hash_all_ids(corpus)
                       : probe_ids(corpus, std::max(kFewestTokenProbes, kMostTokenProbes / count));
    }
    hash = scramble(hash);
  }
  return hash;
}

std::optional<std::string> first_difference(const Tokenizer& here, const Tokenizer& there) {
  if (here.info().file == there.info().file) {
    return std::nullopt;
  }
  const int64_t size = std::min(here.info().vocab_size, there.info().vocab_size);
  for (std::array<int64_t, 1> id{}; id[0] < size; ++id[0]) {
    // Both must differ: SentencePiece decodes control tokens to nothing, and byte names vary.
    if (here.name_of(id[0]) != there.name_of(id[0]) && here.decode(id) != there.decode(id)) {
      return printable(fmt::format("id {} is '{}' here and '{}' there", id[0], here.decode(id),
                                   there.decode(id)));
    }
  }
  return std::nullopt;
}

std::shared_ptr<const Tokenizer> tokenizer_of_files(const std::set<std::string>& paths,
                                                    const TokenOptions& options) {
  auto tokenizer = options.tokenizer;
  std::string text, unrecorded;  // one path of each kind
  for (const std::string& path : paths) {
    const auto prefix = indexed_prefix(path);
    const auto recorded = prefix ? recorded_tokenizer(*prefix, tokenizer) : nullptr;
    if (!recorded) {
      (prefix ? unrecorded : text) = path;
      continue;
    }
    if (const auto difference =
            tokenizer ? first_difference(*recorded, *tokenizer) : std::nullopt) {
      throw InputError(
          fmt::format("{} was made with another tokenizer than the run's: its {}; preprocess it "
                      "again with the run's",
                      path, *difference));
    }
    // Of two tokenizers that agree, keep the larger, which has added tokens.
    if (!tokenizer || recorded->info().vocab_size > tokenizer->info().vocab_size) {
      tokenizer = recorded;
    }
  }
  if (tokenizer) {
    return tokenizer;
  }
  if (text.empty()) {
    require(unrecorded.empty() || options.vocab_size, unrecorded,
            " holds token ids but not their vocabulary; give --tokenizer-type, or --vocab-size");
    return nullptr;
  }
  require(unrecorded.empty(), "a blend of texts and token files needs their --tokenizer-type");
  require(options.text_may_be_bytes, text,
          " is a text, and the checkpoint does not say what its ids stand for; give the "
          "--tokenizer-type that the model was trained with, which is Byte for bytes");
  return Tokenizer::open();
}

}  // namespace vitpar::data
