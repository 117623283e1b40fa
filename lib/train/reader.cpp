// Reads samples all at once, and one by one only to find those that are bad.

#include "reader.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "dist/texts.h"
#include "vitpar/data/tokenizer.h"
#include "vitpar/train/trainer.h"

namespace vitpar::train {
namespace {

// Calls `all`. If that fails, or if some samples are left out, it calls `one` with each sample's
// number instead, or with nothing in place of a bad sample.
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
    } catch (const BadPartner& cause) {
      bad[cause.sample] = cause.what();
      one(std::nullopt);
    } catch (const InputError& cause) {
      bad[sample] = cause.what();
      one(std::nullopt);
    }
  }
  return bad;
}

}  // namespace

Reader::Reader(std::shared_ptr<const Dataset> dataset, Request own,
               std::shared_ptr<MappedFiles> files, int64_t max_bad_samples)
    : dataset_(std::move(dataset)),
      own_(std::move(own)),
      files_(std::move(files)),
      max_bad_samples_(max_bad_samples) {
  require(
      max_bad_samples == 0 || dataset_->blank(own_),
      "--max-bad-samples needs a dataset that overrides `blank`, to have a sample with no target");
}

// An index that has been rewritten could send a read anywhere.
void Reader::require_unchanged_files() const {
  if (const auto change = files_->find_change()) {
    throw InputError(*change);
  }
}

Batch Reader::read_checked(Split split, Span samples, const BadSamples& left_out) const {
  require_unchanged_files();
  Request request = request_for(split, samples);
  for (const auto& [sample, cause] : left_out) {
    request.left_out.insert(sample);
  }
  Batch batch = dataset_->read(request);
  for (const Tensors* tensors : {&batch.inputs, &batch.targets}) {
    for (const at::Tensor& tensor : *tensors) {
      if (!tensor.defined() || tensor.dim() == 0 || tensor.size(0) != samples.size()) {
        throw Error(
            fmt::format("the dataset was asked for {} samples, so each of its tensors must start "
                        "with an axis of that size",
                        samples.size()));
      }
    }
  }
  return batch;
}

Batch Reader::stand_in(Split split) const {
  if (auto blank = dataset_->blank(request_for(split, {0, 1}))) {
    return *blank;
  }
  split =
      *std::ranges::max_element(data::kSplits, {}, [&](Split one) { return dataset_->size(one); });
  for (int64_t sample = 0;; ++sample) {
    try {
      return read_checked(split, {sample, sample + 1});
    } catch (const InputError&) {
      if (sample + 1 >= std::min<int64_t>(dataset_->size(split), 16)) {
        throw;
      }
    }
  }
}

Readable<Batch> Reader::read(Split split, Span samples, const BadSamples& left_out) const {
  Batch batch;
  std::vector<Batch> singles;
  auto bad = take_readable(
      samples, left_out, [&] { batch = read_checked(split, samples, left_out); },
      [&](std::optional<int64_t> sample) {
        singles.push_back(sample ? read_checked(split, {*sample, *sample + 1}, left_out)
                                 : stand_in(split));
      });
  return {
      singles.empty() ? batch : join(singles, [](const Tensors& parts) { return at::cat(parts); }),
      std::move(bad)};
}

Readable<int64_t> Reader::count_targets(Split split, Span samples,
                                        const BadSamples& left_out) const {
  const auto count = [&](Span some) {
    require_unchanged_files();
    return dataset_->count_targets(split, some);
  };
  int64_t targets = 0;
  auto bad = take_readable(
      samples, left_out, [&] { targets = count(samples); },
      [&](std::optional<int64_t> sample) {
        targets += sample ? count({*sample, *sample + 1}) : 0;
      });
  return {targets, std::move(bad)};
}

void Reader::agree_on_bad_data(const dist::Group& world, Split split,
                               const checkpoint::Info& progress, BadSamples own,
                               BadSamples& left_out) const {
  if (const auto change = files_->find_change()) {
    own = {{-1, *change}};
  }
  const BadSamples found = dist::share_texts(world, own);
  if (found.contains(-1)) {
    throw BadData(data::printable(found.at(-1)) +
                  ". To go on, put the file back as it was, or add --allow-changed-data");
  }
  left_out.insert(found.begin(), found.end());
  // An evaluation counts for itself, so that repeating or interrupting one changes no later step.
  const bool trains = split == Split::train;
  auto counted = trains ? progress.bad_samples : std::set<int64_t>();
  for (const auto& [sample, cause] : left_out) {
    counted.insert(dataset_->item_of(split, sample));
  }
  const int64_t total = std::ssize(counted);
  if (total <= max_bad_samples_) {
    return;
  }
  const auto& [sample, cause] = *found.begin();
  throw BadData(fmt::format(
      "{} ({} sample {}{}{}). To go on, {}repair or delete the file{}", data::printable(cause),
      data::name_of(split), sample,
      trains ? fmt::format(", in iteration {}", progress.iteration + 1) : "",
      total > 1 ? fmt::format("; {} could not be read so far", total) : "",
      dataset_->blank(own_)
          ? fmt::format("leave such samples out with --max-bad-samples {} or more, or ", total)
          : "",
      trains ? " and add --allow-changed-data" : ""));
}

std::vector<std::string> Reader::note_left_out(Split split, const BadSamples& samples,
                                               checkpoint::Info& progress) {
  std::vector<std::string> notes;
  for (const auto& [sample, cause] : samples) {
    if (split == Split::train) {
      progress.bad_samples.insert(dataset_->item_of(split, sample));
    }
    // Each evaluation meets the same samples again.
    if (split == Split::train || named_.emplace(split, sample).second) {
      notes.push_back(fmt::format("left out {} sample {}: {}", data::name_of(split), sample,
                                  data::printable(cause)));
    }
  }
  return notes;
}

}  // namespace vitpar::train
