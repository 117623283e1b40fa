// Samples that cannot be read: finding them, and agreeing on what becomes of them.

#include <ATen/ATen.h>

#include "mapped_files.h"
#include "texts.h"
#include "vitpar/train/trainer.h"

namespace vitpar::train {
namespace {

// Tries the samples all at once. Only if that fails, or if some are left out, does it go through
// them: `one` gets each sample's number, or nothing in place of a bad one.
template <typename All, typename One>
BadSamples take_readable(Span samples, const BadSamples& left_out, const All& all, const One& one) {
  if (left_out.lower_bound(samples.begin) == left_out.lower_bound(samples.end)) {
    try {
      all();
      return {};
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the loop finds it again
    }
  }
  BadSamples bad;
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    try {
      one(left_out.contains(sample) ? std::nullopt : std::optional(sample));
    } catch (const InputError& cause) {
      bad[sample] = cause.what();
      one(std::nullopt);
    }
  }
  return bad;
}

// A damaged image is the same one in every epoch.
void count_once(const Task& task, data::Split split, const BadSamples& samples,
                std::set<int64_t>& counted) {
  for (const auto& [sample, cause] : samples) {
    counted.insert(task.images() != nullptr ? task.images()->item_of(split, sample) : sample);
  }
}

}  // namespace

Batch read_readable(const Task& task, data::Split split, Span samples, const BadSamples& left_out) {
  Batch batch;
  Tensors inputs, targets, documents;
  const auto bad = take_readable(
      samples, left_out, [&] { batch = task.read(split, samples); },
      [&](std::optional<int64_t> sample) {
        const Batch one = sample ? task.read_alone(split, *sample) : task.blank();
        inputs.push_back(one.inputs);
        targets.push_back(one.targets);
        documents.push_back(one.documents);
      });
  if (inputs.empty()) {
    return batch;
  }
  return {at::cat(inputs), at::cat(targets),
          documents[0].defined() ? at::cat(documents) : at::Tensor(), bad};
}

TargetCount count_readable(const Task& task, data::Split split, Span samples,
                           const BadSamples& left_out) {
  int64_t targets = 0;
  auto bad = take_readable(
      samples, left_out, [&] { targets = task.count_targets(split, samples); },
      [&](std::optional<int64_t> sample) {
        targets += sample ? task.count_targets(split, {*sample, *sample + 1}) : 0;
      });
  return {targets, std::move(bad)};
}

bool Trainer::has_bad_data(const BadSamples& own) const {
  return !own.empty() || input_.mapped_files->find_change();
}

void Trainer::agree_on_bad_data(data::Split split, BadSamples own, BadSamples& left_out) const {
  if (const auto change = input_.mapped_files->find_change()) {
    own = {{-1, *change}};
  }
  const BadSamples found = share_texts(mesh_.world(), own);
  if (found.contains(-1)) {
    throw BadData(data::printable(found.at(-1)) +
                  ". To go on, put the file back as it was, or add --allow-changed-data");
  }
  left_out.insert(found.begin(), found.end());
  // An evaluation counts for itself, so that repeating or interrupting one changes no later step.
  const bool trains = split == data::Split::train;
  auto counted = trains ? progress_.bad_samples : std::set<int64_t>();
  count_once(*task_, split, left_out, counted);
  const int64_t total = std::ssize(counted);
  if (total <= settings_.max_bad_samples) {
    return;
  }
  const auto& [sample, cause] = *found.begin();
  throw BadData(concat(data::printable(cause), " (", data::name_of(split), " sample ", sample,
                       trains ? concat(", in iteration ", progress_.iteration + 1) : "",
                       total > 1 ? concat("; ", total, " could not be read so far") : "",
                       "). To go on, leave such samples out with --max-bad-samples ", total,
                       " or more, or repair or delete the file",
                       trains ? " and add --allow-changed-data" : ""));
}

void Trainer::note_left_out(data::Split split, const BadSamples& samples) {
  if (split == data::Split::train) {
    count_once(*task_, split, samples, progress_.bad_samples);
  }
  for (const auto& [sample, cause] : samples) {
    // Each evaluation meets the same ones again.
    if (split == data::Split::train || named_samples_.emplace(split, sample).second) {
      notes_.push_back(concat("left out ", data::name_of(split), " sample ", sample, ": ",
                              data::printable(cause)));
    }
  }
}

}  // namespace vitpar::train
