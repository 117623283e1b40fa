// Joins samples into batches, and fingerprints a dataset of numbered items.

#include "vitpar/train/dataset.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "checkpoint/safetensors.h"
#include "io/files.h"

namespace vitpar::train {
namespace {

// Returns the inputs, the targets, and then the two optional tensors.
Tensors flatten(const Batch& batch) {
  Tensors all = batch.inputs;
  all.insert(all.end(), batch.targets.begin(), batch.targets.end());
  all.insert(all.end(), {batch.lengths, batch.documents});
  return all;
}

}  // namespace

Batch join(const std::vector<Batch>& batches, at::Tensor (*combine)(const Tensors&)) {
  const Batch& first = batches.at(0);
  std::vector<Tensors> columns(flatten(first).size());
  for (const Batch& batch : batches) {
    const Tensors row = flatten(batch);
    for (size_t i = 0; i < columns.size(); ++i) {
      const at::Tensor& model = columns[i].empty() ? row[i] : columns[i][0];
      if (row.size() != columns.size() || row[i].sizes() != model.sizes()) {
        throw Error(
            "the dataset's samples differ in their shapes or in their number of tensors; pad them, "
            "and give their `lengths`");
      }
      columns[i].push_back(row[i]);
    }
  }
  Tensors all;
  for (const Tensors& column : columns) {
    all.push_back(column[0].defined() ? combine(column) : at::Tensor());
  }
  const auto targets = all.begin() + std::ssize(first.inputs);
  return {{all.begin(), targets}, {targets, all.end() - 2}, all.end()[-2], all.back()};
}

std::string MapDataset::fingerprint() const {
  const int64_t items = size(Split::train);
  const int64_t taken = std::min<int64_t>(items, 16);
  uint32_t checksum = 0;
  for (int64_t i = 0; i < taken; ++i) {
    try {
      for (const at::Tensor& tensor : flatten(get(Split::train, split(items, taken, i).begin))) {
        checksum = tensor.defined()
                       ? io::checksum(checkpoint::view_bytes(tensor.cpu().contiguous()), checksum)
                       : checksum;
      }
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a step reports it
    }
  }
  return fmt::format("{:x}-{:08x}", items, checksum);
}

}  // namespace vitpar::train
