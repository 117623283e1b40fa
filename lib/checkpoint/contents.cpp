// Turns parameters and an optimizer's flat shards into boxes of global tensors.

#include "vitpar/checkpoint/contents.h"

#include <c10/util/accumulate.h>

namespace vitpar::checkpoint {
namespace {

// Adds the row-major `elements` of `box`, whose first `dim` axes have one index each, as boxes: a
// part of a row, whole rows and a part of a row. `flat` holds those elements.
void add_boxes(const dist::Record& record, std::vector<Span> box, size_t dim, Span elements,
               const at::Tensor& flat, std::vector<Slice>& slices) {
  std::vector<int64_t> sizes;
  std::ranges::transform(box, std::back_inserter(sizes), &Span::size);
  if (elements.size() == c10::multiply_integers(sizes)) {
    Slice& slice = slices.emplace_back(Slice{record.name, record.shape, {}, flat.view(sizes)});
    std::ranges::transform(box, std::back_inserter(slice.offset), &Span::begin);
    return;
  }
  const int64_t width = c10::multiply_integers(at::IntArrayRef(sizes).slice(dim + 1));
  const int64_t origin = box[dim].begin;
  for (int64_t at = elements.begin; at < elements.end;) {
    const int64_t row = at / width;
    const int64_t rows = at % width == 0 ? std::max<int64_t>((elements.end - at) / width, 1) : 1;
    const Span part{at, std::min((row + rows) * width, elements.end)};
    box[dim] = Span{row, row + rows}.shifted(origin);
    add_boxes(record, box, dim + 1, part.shifted(-row * width),
              narrow(flat, 0, part.shifted(-elements.begin)), slices);
    at = part.end;
  }
}

}  // namespace

std::vector<Slice> slices_of(const std::vector<optim::Part>& parts,
                             const std::vector<std::string>& state_names) {
  std::vector<Slice> slices;
  for (const optim::Part& part : parts) {
    dist::Record record = part.record;
    add_boxes(record, record.box, 0, part.elements, part.weights, slices);
    for (size_t i = 0; i < std::min(state_names.size(), part.state.size()); ++i) {
      record.name = state_name(state_names[i], part.record.name);
      add_boxes(record, record.box, 0, part.elements, part.state[i], slices);
    }
  }
  return slices;
}

std::vector<Slice> slices_of(const optim::NamedParameters& tensors) {
  std::vector<Slice> slices;
  std::set<std::string> names;  // a tied weight may be listed twice
  for (const auto& item : tensors) {
    for (const auto& piece : dist::pieces(item.key(), item.value())) {
      if (names.insert(piece.record.name).second) {
        Slice& slice = slices.emplace_back(
            Slice{piece.record.name, piece.record.shape, {}, piece.of(item.value().detach())});
        std::ranges::transform(piece.record.box, std::back_inserter(slice.offset), &Span::begin);
      }
    }
  }
  return slices;
}

}  // namespace vitpar::checkpoint
