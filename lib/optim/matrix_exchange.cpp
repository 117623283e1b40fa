// Plans who sends which elements to whom, and puts the owner's matrices together and apart.

#include "matrix_exchange.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace vitpar::optim::detail {
namespace {

// The ends of a fragment's rows, columns and elements.
constexpr int64_t kFragmentNumbers = 6;

int64_t total_of(const std::vector<int64_t>& counts) {
  return std::reduce(counts.begin(), counts.end());
}

// On a GPU this is one launch, where the tensors are dense.
void copy_each(const Tensors& targets, const Tensors& sources) {
  if (!targets.empty()) {
    at::_foreach_copy_(targets, sources);
  }
}

// Cuts the start of a flat tensor into views, one for each item.
template <typename Item>
Tensors views_for(const at::Tensor& flat, const std::vector<Item>& items) {
  Tensors views;
  for (int64_t begin = 0; const Item& item : items) {
    views.push_back(flat.narrow(0, begin, item.elements.size()));
    begin += item.elements.size();
  }
  return views;
}

}  // namespace

MatrixExchange::MatrixExchange(const std::vector<MatrixBatch>& batches,
                               const std::map<std::string, Part>& parts, dist::Group stage,
                               dist::Group copies, const at::TensorOptions& options)
    : stage_(std::move(stage)),
      copies_(std::move(copies)),
      options_(options),
      sent_counts_(batches.size()) {
  struct Held {
    size_t owner = 0;
    int64_t first_row = 0;  // of the record, in the owner's batch
    Span place;             // in the buffer
  };
  std::vector<Held> held;
  int64_t size = 0;
  for (size_t owner = 0; owner < batches.size(); ++owner) {
    for (int64_t row = 0; const dist::Record& record : batches[owner].records) {
      if (const auto found = parts.find(record.name); found != parts.end()) {
        parts_.push_back(found->second);
        held.push_back({owner, row, {size, size + found->second.elements.size()}});
        size = held.back().place.end;
      }
      row += record.shape[0];
    }
  }
  stretch_ = ceil_div(size, copies_.size());
  sent_ = {std::min(size, stretch_ * copies_.rank()),
           std::min(size, stretch_ * (copies_.rank() + 1))};

  std::vector<std::vector<int64_t>> descriptions(batches.size());
  for (size_t i = 0; i < held.size(); ++i) {
    const auto& [owner, first_row, place] = held[i];
    if (const Span sent = intersect(place, sent_); !sent.empty()) {
      const auto& box = parts_[i].record.box;
      for (const Span span : {box[0].shifted(first_row), box[1],
                              sent.shifted(parts_[i].elements.begin - place.begin)}) {
        descriptions[owner].insert(descriptions[owner].end(), {span.begin, span.end});
      }
      sent_counts_[owner] += sent.size();
    }
  }
  const MatrixBatch& own = batches[stage_.rank()];
  shape_ = {own.count, own.rows, own.columns};
  learn_fragments(descriptions);
}

void MatrixExchange::learn_fragments(const std::vector<std::vector<int64_t>>& descriptions) {
  std::vector<int64_t> told, told_counts;
  for (const auto& numbers : descriptions) {
    told.insert(told.end(), numbers.begin(), numbers.end());
    told_counts.push_back(std::ssize(numbers));
  }
  const auto swap = [&](const std::vector<int64_t>& sent, const std::vector<int64_t>& sent_counts,
                        const std::vector<int64_t>& counts) {
    const auto received = at::empty({total_of(counts)}, at::kLong);
    stage_.all_to_all(received, at::tensor(sent, at::kLong), counts, sent_counts).wait();
    const auto* first = received.const_data_ptr<int64_t>();
    return std::vector(first, first + received.numel());
  };
  const std::vector<int64_t> ones(stage_.size(), 1);
  const auto heard_counts = swap(told_counts, ones, ones);
  const auto heard = swap(told, told_counts, heard_counts);

  std::map<std::pair<int64_t, int64_t>, size_t> box_at;  // by its first row and column
  for (const int64_t* next = heard.data(); const int64_t count : heard_counts) {
    int64_t& received = received_counts_.emplace_back();
    for (const int64_t* end = next + count; next != end; next += kFragmentNumbers) {
      const auto [found, is_new] = box_at.try_emplace({next[0], next[2]}, boxes_.size());
      if (is_new) {
        boxes_.push_back({{next[0], next[1]}, {next[2], next[3]}});
      }
      fragments_.push_back({found->second, {next[4], next[5]}});
      received += fragments_.back().elements.size();
    }
  }
}

Tensors MatrixExchange::boxes_of(const at::Tensor& matrices) const {
  const auto stacked = matrices.flatten(0, 1);
  Tensors views;
  for (const Box& box : boxes_) {
    views.push_back(narrow(narrow(stacked, 0, box.rows), 1, box.columns));
  }
  return views;
}

Tensors MatrixExchange::fragments_of(const Tensors& dense_boxes) const {
  Tensors views;
  for (const auto& [box, elements] : fragments_) {
    views.push_back(narrow(dense_boxes[box].view(-1), 0, elements));
  }
  return views;
}

// If the tensor ranks each hold a matrix whole, each sends it, and equal values overwrite each
// other.
at::Tensor MatrixExchange::assemble() const {
  auto matrices = at::empty(shape_, options_);
  Tensors dense_boxes, strided, staged;
  for (const at::Tensor& box : boxes_of(matrices)) {
    dense_boxes.push_back(box.is_contiguous() ? box : at::empty(box.sizes(), options_));
    if (!box.is_contiguous()) {
      strided.push_back(box);
      staged.push_back(dense_boxes.back());
    }
  }
  copy_each(fragments_of(dense_boxes), views_for(received_, fragments_));
  copy_each(strided, staged);
  return matrices;
}

void MatrixExchange::send(const Tensors& values) {
  buffer_ = at::empty({stretch_ * copies_.size()}, options_);
  Tensors targets, sources;
  for (size_t i = 0; const at::Tensor& place : views_for(buffer_, parts_)) {
    if (const at::Tensor& value = values[i++]; value.defined()) {
      targets.push_back(place);
      sources.push_back(value);
    } else {
      place.zero_();
    }
  }
  copy_each(targets, sources);
  if (stage_.size() > 1) {
    received_ = at::empty({total_of(received_counts_)}, options_);
    work_ = stage_.all_to_all(received_, narrow(buffer_, 0, sent_), received_counts_, sent_counts_);
  }
}

void MatrixExchange::transform(const MatrixRule& rule) {
  const auto transformed = [&](const at::Tensor& matrices) {
    const auto result = rule.transform(matrices);
    require(result.sizes() == matrices.sizes() && result.dtype() == matrices.dtype(), "the rule ",
            rule.name(), " has turned matrices of ", matrices.sizes(), " in ", matrices.dtype(),
            " into ", result.sizes(), " in ", result.dtype());
    return result.contiguous();
  };
  if (stage_.size() == 1) {  // the buffer is the batch
    buffer_ = transformed(std::exchange(buffer_, {}).view(shape_)).view(-1);
    return;
  }
  work_.wait();
  if (!fragments_.empty()) {
    Tensors boxes = boxes_of(transformed(assemble()));
    for (at::Tensor& box : boxes) {
      box = box.contiguous();
    }
    copy_each(views_for(received_, fragments_), fragments_of(boxes));
  }
  work_ = stage_.all_to_all(narrow(buffer_, 0, sent_), received_, sent_counts_, received_counts_);
}

void MatrixExchange::gather() {
  work_.wait();
  received_.reset();
  if (copies_.size() > 1 && stretch_ > 0) {
    work_ = copies_.all_gather(buffer_, buffer_.narrow(0, stretch_ * copies_.rank(), stretch_));
  }
}

Tensors MatrixExchange::receive() {
  work_.wait();
  const auto buffer = std::exchange(buffer_, {});
  return parts_.empty() ? Tensors() : views_for(buffer.to(parts_[0].weights.dtype()), parts_);
}

}  // namespace vitpar::optim::detail
