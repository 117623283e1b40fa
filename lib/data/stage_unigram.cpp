// The Unigram model of a tokenizer.json, which picks the pieces with the highest total score.

#include "prefix_tree.h"
#include "stages.h"

namespace vitpar::data::stages {
namespace {

class Unigram {
 public:
  Unigram(const Json& model, const Vocabulary& vocabulary)
      : vocabulary_(&vocabulary),
        unknown_(io::json_field<int32_t>(model, "unk_id", -1)),
        has_fallback_(io::json_field(model, "byte_fallback", false)) {
    for (const Json& entry : io::json_list(model, "vocab")) {
      const auto [name, score] = io::json_as<std::pair<std::string, double>>(entry, "piece");
      pieces_.insert(name, static_cast<int32_t>(scores_.size()));
      scores_.push_back(score);
    }
    require(unknown_ >= -1 && unknown_ < std::ssize(scores_), "its unk_id ", unknown_,
            " is not the id of a piece");
    unknown_score_ = std::ranges::min(scores_) - 10;
  }

  void operator()(std::string_view word, Tokenizer::Ids& ids, Merges::Workspace& /*unused*/) const {
    const std::vector<Ending> best = best_endings(word);
    const auto first = std::ssize(ids);
    for (size_t end = word.size(); end > 0;) {
      size_t start = end - best[end].size;
      if (best[end].id != unknown_) {
        ids.push_back(best[end].id);
      } else {
        while (start > 0 && best[start].id == unknown_) {
          start -= best[start].size;
        }
        std::ranges::reverse_copy(ids_of_unknown(word.substr(start, end - start)),
                                  std::back_inserter(ids));
      }
      end = start;
    }
    std::reverse(ids.begin() + first, ids.end());
  }

 private:
  // The last piece of the best segmentation of a word up to some position.
  struct Ending {
    double score = 0;  // of the whole segmentation
    uint32_t size = 0;
    int32_t id = 0;
  };

  std::vector<Ending> best_endings(std::string_view word) const {
    std::vector<Ending> best(word.size() + 1);
    for (size_t start = 0, letter = 0; start < word.size(); start += letter) {
      letter = first_letter(word.substr(start)).size;
      const auto offer = [&](size_t size, int32_t id, double score) {
        const Ending ending{best[start].score + score, static_cast<uint32_t>(size), id};
        if (Ending& known = best[start + size]; known.size == 0 || ending.score > known.score) {
          known = ending;
        }
      };
      bool knows_letter = false;
      pieces_.for_each_prefix(word.substr(start), [&](size_t size, int32_t id) {
        offer(size, id, scores_[id]);
        knows_letter = knows_letter || size == letter;
      });
      if (!knows_letter) {
        offer(letter, unknown_, unknown_score_);
      }
    }
    return best;
  }

  Tokenizer::Ids ids_of_unknown(std::string_view text) const {
    if (const auto found = vocabulary_->find(std::string(text)); found != vocabulary_->end()) {
      return {found->second};
    }
    require(unknown_ >= 0, "the tokenizer has no piece for '",
            printable(std::string(text.substr(0, 40))), "', and no unk_id");
    const auto bytes = has_fallback_ ? fallback_ids(*vocabulary_, text) : Tokenizer::Ids();
    return bytes.empty() ? Tokenizer::Ids{unknown_} : bytes;
  }

  const Vocabulary* vocabulary_;
  int32_t unknown_;
  bool has_fallback_;
  double unknown_score_ = 0;
  PrefixTree pieces_;
  std::vector<double> scores_;  // by id
};

}  // namespace

Model make_unigram(const Json& model, const Vocabulary& vocabulary) {
  return Unigram(model, vocabulary);
}

}  // namespace vitpar::data::stages
