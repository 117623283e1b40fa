// Which rows of a stored head a ViT keeps for its own classes.

#include <numeric>

#include "../data/classes.h"
#include "same_data.h"

namespace vitpar::train {
namespace {

// A number is no name: the folders of ten digits are not the first ten of a thousand classes.
bool share_a_name(const std::vector<std::string>& names, const std::vector<std::string>& known) {
  return !data::are_class_numbers(names) || std::ranges::any_of(known, [](const auto& name) {
    return data::are_class_numbers({name});
  });
}

// The stored head's row for each of the run's classes, or -1 for a class that it lacks.
std::vector<int64_t> rows_of_classes(const checkpoint::Info& info, int64_t stored_classes,
                                     const Input& input) {
  const auto& names = input.info.class_names;
  const auto known = data::known_or_numbered(info.class_names, stored_classes, names);
  std::vector<int64_t> rows(input.settings.num_classes.value_or(0), -1);
  const bool as_many = std::ssize(rows) == stored_classes;
  if (as_many) {
    std::iota(rows.begin(), rows.end(), 0);
  }
  if (!names.empty() && !known.empty() && names != known &&
      (as_many || share_a_name(names, known))) {
    // An imported model may have other words for the same classes, as for ImageNet's folders.
    std::ranges::copy(data::match_classes(names, known, !info.optimizer), rows.begin());
  } else if (!names.empty() && names == known) {
    std::iota(rows.begin(), rows.begin() + std::ssize(names), 0);
  }
  return rows;
}

}  // namespace

void match_head(const Start& start, Input& input) {
  const checkpoint::Info& info = start.checkpoint->info();
  const config::Settings stored = stored_settings(info);
  const int64_t stored_classes =
      stored.head_type == input.settings.head_type ? stored.num_classes.value_or(0) : 0;
  const auto rows =
      stored_classes > 0 ? rows_of_classes(info, stored_classes, input) : std::vector<int64_t>();
  const int64_t kept = std::ssize(rows) - std::ranges::count(rows, -1);
  if (kept > 0 && kept == stored_classes && kept == std::ssize(rows) &&
      std::ranges::is_sorted(rows)) {
    return;
  }
  require(!start.settings.skip_train, start.checkpoint->path().string(),
          " has no head for these classes; fine-tune it first");
  input.head_rows = kept > 0 ? rows : std::vector<int64_t>();
  input.notes.push_back(kept == 0 ? "the model gets a new head"
                                  : concat("the head keeps its rows for ", kept, " of the ",
                                           rows.size(), " classes"));
}

}  // namespace vitpar::train
