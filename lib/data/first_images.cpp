// A set of images whose train split is cut down to its first few, for --max-train-samples.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "image_set.h"
#include "token_file.h"

namespace vitpar::data {
namespace {

// Takes the first item of every group, then the second of every group that has one, and so on.
std::vector<int64_t> taken_in_turn(const std::vector<int64_t>& groups, int64_t count) {
  std::map<int64_t, int64_t> seen;
  std::vector<std::pair<int64_t, int64_t>> turns;  // each with its item
  turns.reserve(groups.size());
  for (const int64_t group : groups) {
    turns.emplace_back(seen[group]++, std::ssize(turns));
  }
  std::ranges::sort(turns);
  std::vector<int64_t> items(count);
  std::transform(turns.begin(), turns.begin() + count, items.begin(),
                 [](const auto& turn) { return turn.second; });
  return items;
}

class FirstImages final : public ImageSet {
 public:
  FirstImages(std::unique_ptr<ImageSet> all, int64_t most) : all_(std::move(all)) {
    info_ = all_->info();
    const int64_t stored = info_.sizes[0];
    if (most >= stored) {
      info_.notes.push_back(
          fmt::format("--max-train-samples {} takes all of the {} train images", most, stored));
      return;
    }
    if (const auto groups = all_->train_groups(); !groups.empty()) {
      items_ = taken_in_turn(groups, most);
    }
    info_.sizes[0] = most;
    info_.notes.push_back(fmt::format("training takes {} of the {} train images: the first{}", most,
                                      stored, items_.empty() ? " ones" : " of each class in turn"));
  }

  int64_t label(Split split, int64_t item) const override {
    return all_->label(split, stored_item(split, item));
  }
  Picture open(Split split, int64_t item) const override {
    return all_->open(split, stored_item(split, item));
  }
  Picture open_view(Split split, int64_t item, const View& view) const override {
    return all_->open_view(split, stored_item(split, item), view);
  }
  std::string locate(Split split, int64_t item) const override {
    return all_->locate(split, stored_item(split, item));
  }

  uint64_t fingerprint() const override {
    return is_whole() ? all_->fingerprint() : scramble(all_->fingerprint() + info_.sizes[0]);
  }
  std::optional<std::vector<std::string>> changes_since_format_1(uint64_t stored) const override {
    return is_whole() ? all_->changes_since_format_1(stored) : std::nullopt;
  }

 private:
  bool is_whole() const { return info_.sizes == all_->info().sizes; }
  int64_t stored_item(Split split, int64_t item) const {
    return split == Split::train && !items_.empty() ? items_[item] : item;
  }

  std::unique_ptr<ImageSet> all_;
  std::vector<int64_t> items_;  // none if they keep their numbers
};

}  // namespace

std::unique_ptr<ImageSet> with_first_images(std::unique_ptr<ImageSet> set, int64_t most) {
  return std::make_unique<FirstImages>(std::move(set), most);
}

}  // namespace vitpar::data
