// Decides what a run keeps of a stored head, whose classes it matches by their names, and copies
// the rows that are kept.

#include "head_rows.h"

#include <ATen/ATen.h>

#include <numeric>
#include <tuple>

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

// Whether the two heads are of one task and form, and read the same of the model.
bool are_heads_alike(const config::Settings& one, const config::Settings& other) {
  return one.task == other.task &&
         (config::predicts_pixels(one) ||
          (one.head_type == other.head_type && one.pooling == other.pooling));
}

// Whether two regressions predict the same quantities, as far as their settings say.
bool have_same_targets(const config::Settings& one, const config::Settings& other) {
  const auto kind = [](const config::Settings& s) {
    return std::tuple(s.num_targets, s.lead_time && s.forecast_target == "change");
  };
  const auto names = [](const config::Settings& s) {
    return s.lead_time && s.target_variables.empty() ? s.variables : s.target_variables;
  };
  return kind(one) == kind(other) &&
         (names(one).empty() || names(other).empty() || names(one) == names(other));
}

void copy_stored_rows(const StoredRows& stored, const checkpoint::Slice& slice,
                      const checkpoint::Checkpoint& checkpoint) {
  auto values = stored.values;
  require(std::ssize(stored.rows) == slice.shape[0] && values.dim() > 0 &&
              values.sizes().slice(1) == at::IntArrayRef(slice.shape).slice(1) &&
              std::ranges::max(stored.rows) < values.size(0),
          slice.name, " has the shape ", values.sizes(), " in ", checkpoint.path().string(),
          ", which does not give ", stored.rows.size(), " rows for the shape ",
          at::IntArrayRef(slice.shape));
  for (int64_t dim = 1; dim < values.dim(); ++dim) {
    values = values.narrow(dim, slice.offset[dim], slice.values.size(dim));
  }
  const auto rows =
      at::tensor(at::IntArrayRef(stored.rows).slice(slice.offset[0], slice.values.size(0)));
  const auto kept = rows.ge(0).nonzero().flatten();
  slice.values.index_copy_(
      0, kept.to(slice.values.device()),
      values.index_select(0, rows.index_select(0, kept)).to(slice.values.options()));
}

}  // namespace

std::optional<std::vector<int64_t>> head_rows(const train::Setup& setup) {
  const config::Settings& stored = setup.start.stored;
  const config::Settings& own = setup.settings;
  if (!are_heads_alike(stored, own) || (own.task != "classify" && own.task != "multilabel")) {
    const bool fits = are_heads_alike(stored, own) &&
                      (own.task == "segment" ? stored.num_classes == own.num_classes
                                             : have_same_targets(stored, own));
    return fits ? std::nullopt : std::optional(std::vector<int64_t>());
  }
  const int64_t stored_classes = stored.num_classes.value_or(0);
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

std::optional<StoredRows> adapt_head(const checkpoint::Checkpoint& checkpoint,
                                     const std::string& name, const std::vector<int64_t>& rows) {
  if (rows.empty() && (name.starts_with("head") || name.starts_with("dense_head."))) {
    return StoredRows{};
  }
  return name.starts_with("head.") ? std::optional(StoredRows{checkpoint.read(name), rows})
                                   : std::nullopt;
}

void restore_adapted(const checkpoint::Checkpoint& checkpoint, optim::Optimizer& optimizer,
                     const WeightAdapter& adapt) {
  optimizer.load([&](const auto& parts) {
    std::map<std::string, std::vector<checkpoint::Slice>> by_name;
    for (const checkpoint::Slice& slice : checkpoint::slices_of(parts)) {
      by_name[slice.name].push_back(slice);
    }
    for (const auto& [name, slices] : by_name) {
      if (const auto stored = adapt(name); !stored) {
        checkpoint.read(slices);
      } else if (!stored->rows.empty()) {
        for (const checkpoint::Slice& slice : slices) {
          copy_stored_rows(*stored, slice, checkpoint);
        }
      }
    }
  });
}

}  // namespace vitpar::tasks
