// Matches a run's classes with a stored head's by their names, and copies the rows that match.

#include "head_rows.h"

#include <numeric>

#include "data/classes.h"
#include "vitpar/tasks/image_classifier.h"

namespace vitpar::tasks {
namespace {

// A number is no name: the folders of ten digits are not the first ten of a thousand classes.
bool share_a_name(const std::vector<std::string>& names, const std::vector<std::string>& known) {
  return !data::are_class_numbers(names) || std::ranges::any_of(known, [](const auto& name) {
    return data::are_class_numbers({name});
  });
}

// The stored head's row for each of the run's classes, or -1 for a class that it lacks.
std::vector<int64_t> rows_of_classes(const checkpoint::Info& info, int64_t stored_classes,
                                     const train::Setup& setup) {
  const auto& names = setup.info.class_names;
  const auto known = data::known_or_numbered(info.class_names, stored_classes, names);
  std::vector<int64_t> rows(setup.settings.num_classes.value_or(0), -1);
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

std::optional<std::vector<int64_t>> head_rows(const train::Setup& setup) {
  const config::Settings& stored = setup.start.stored;
  const int64_t stored_classes =
      stored.head_type == setup.settings.head_type ? stored.num_classes.value_or(0) : 0;
  const auto rows = stored_classes > 0
                        ? rows_of_classes(setup.start.checkpoint->info(), stored_classes, setup)
                        : std::vector<int64_t>();
  const int64_t kept = std::ssize(rows) - std::ranges::count(rows, -1);
  if (kept > 0 && kept == stored_classes && kept == std::ssize(rows) &&
      std::ranges::is_sorted(rows)) {
    return std::nullopt;
  }
  return kept > 0 ? rows : std::vector<int64_t>();
}

void restore_for_classes(const checkpoint::Checkpoint& checkpoint, optim::Optimizer& optimizer,
                         const std::vector<int64_t>& head_rows) {
  checkpoint.restore_weights(optimizer, head_rows.empty() ? "head" : "head.");
  optimizer.load([&](const auto& parts) {
    for (const checkpoint::Slice& slice : checkpoint::slices_of(parts)) {
      if (head_rows.empty() || !slice.name.starts_with("head.")) {
        continue;
      }
      auto stored = checkpoint.read(slice.name);
      require(std::ssize(head_rows) == slice.shape[0] && stored.dim() > 0 &&
                  stored.sizes().slice(1) == at::IntArrayRef(slice.shape).slice(1) &&
                  std::ranges::max(head_rows) < stored.size(0),
              slice.name, " has the shape ", stored.sizes(), " in ", checkpoint.path().string(),
              ", which does not give ", head_rows.size(), " rows for the shape ",
              at::IntArrayRef(slice.shape));
      for (int64_t dim = 1; dim < stored.dim(); ++dim) {
        stored = stored.narrow(dim, slice.offset[dim], slice.values.size(dim));
      }
      for (int64_t row = 0; row < slice.values.size(0); ++row) {
        if (const int64_t source = head_rows[slice.offset[0] + row]; source >= 0) {
          slice.values[row].copy_(stored[source]);
        }
      }
    }
  });
}

}  // namespace vitpar::tasks
