// Reads a box of an uncompressed array in few calls, skipping every gap of more than a page.

#include "raw_array.h"

#include <ATen/ops/empty.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "vitpar/core/error.h"

namespace vitpar::fields::stored {
namespace {

template <typename Word, typename Swap>
void swap_words(const at::Tensor& values, Swap swap) {
  auto* words = static_cast<Word*>(values.data_ptr());
  std::transform(words, words + values.numel(), words, swap);
}

}  // namespace

RawArray::RawArray(std::string path, int64_t offset, Sizes shape)
    : path_(std::move(path)),
      offset_(offset),
      shape_(std::move(shape)),
      descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  const std::error_code error(errno, std::generic_category());
  require(descriptor_ >= 0, "cannot read ", path_, ": ", error.message());
}

RawArray::~RawArray() { ::close(descriptor_); }

void RawArray::read_bytes(int64_t offset, int64_t count, char* out) const {
  while (count > 0) {
    const ssize_t got = ::pread(descriptor_, out, count, offset_ + offset);
    if (got < 0 && errno == EINTR) {
      continue;
    }
    if (got <= 0) {
      const std::string cause = got == 0 ? "it has shrunk" : std::generic_category().message(errno);
      throw InputError(fmt::format("cannot read {}: {}", path_, cause));
    }
    offset += got;
    out += got;
    count -= got;
  }
}

void RawArray::read(const Box& box, const at::Tensor& out) const {
  constexpr int64_t kPageBytes = 4096;
  constexpr int64_t kBufferBytes = 1 << 20;
  const int64_t item = out.element_size();
  // A leading axis of one gives every array an axis outside the block.
  Sizes sizes = box_sizes(box);
  sizes.insert(sizes.begin(), 1);
  Sizes strides(sizes.size(), 1);
  int64_t start = 0;
  for (size_t axis = box.size(); axis > 0; --axis) {
    start += box[axis - 1].begin * strides[axis];
    strides[axis - 1] = strides[axis] * shape_[axis - 1];
  }

  // The axes after `outer` make a block: `values` that are spread over `covered` in the file.
  size_t outer = box.size();
  int64_t values = 1;
  int64_t covered = 1;
  const auto is_close = [&] { return (strides[outer] - covered) * item <= kPageBytes; };
  const auto is_dense = [&] { return strides[outer] == values; };
  for (; outer > 0; --outer) {
    const int64_t wider = (sizes[outer] - 1) * strides[outer] + covered;
    if (sizes[outer] > 1 && !is_dense() && (!is_close() || wider * item > kBufferBytes)) {
      break;
    }
    values *= sizes[outer];
    covered = wider;
  }
  const int64_t blocks_a_call =
      is_close() ? std::max<int64_t>(kBufferBytes / item / strides[outer], 1) : 1;

  const at::Tensor words = as_integers(out).view(-1);
  at::Tensor buffer;
  for (int64_t done = 0, total = out.numel() / values; done < total;) {
    int64_t from = start;
    for (int64_t axis = static_cast<int64_t>(outer), rest = done; axis > 0; rest /= sizes[axis--]) {
      from += rest % sizes[axis] * strides[axis];
    }
    const int64_t blocks = std::min(blocks_a_call, sizes[outer] - done % sizes[outer]);
    const int64_t length = (blocks - 1) * strides[outer] + covered;
    if (length == blocks * values) {
      read_bytes(from * item, length * item,
                 static_cast<char*>(out.data_ptr()) + done * values * item);
    } else {
      if (!buffer.defined()) {  // the first call is the longest
        buffer = at::empty({length}, words.options());
      }
      read_bytes(from * item, length * item, static_cast<char*>(buffer.data_ptr()));
      Sizes part = at::IntArrayRef(sizes).slice(outer).vec();
      part[0] = blocks;
      words.narrow(0, done * values, blocks * values)
          .view(part)
          .copy_(buffer.as_strided(part, at::IntArrayRef(strides).slice(outer)));
    }
    done += blocks;
  }
}

void swap_bytes(const at::Tensor& values) {
  if (values.element_size() == 2) {
    swap_words<uint16_t>(values, [](uint16_t word) { return __builtin_bswap16(word); });
  } else if (values.element_size() == 4) {
    swap_words<uint32_t>(values, [](uint32_t word) { return __builtin_bswap32(word); });
  } else if (values.element_size() == 8) {
    swap_words<uint64_t>(values, [](uint64_t word) { return __builtin_bswap64(word); });
  }
}

at::Tensor as_integers(const at::Tensor& values) {
  const int64_t size = values.element_size();
  return values.view(size == 1   ? at::kByte
                     : size == 2 ? at::kShort
                     : size == 4 ? at::kInt
                                 : at::kLong);
}

void require_unchanged(const std::string& path, const Variable& variable, const Box& box,
                       const at::Tensor& out) {
  require(out.scalar_type() == variable.type &&
              std::ranges::equal(box, variable.axes,
                                 [](Span span, const Axis& axis) { return span.end <= axis.size; }),
          path, " has changed since it was first opened");
}

}  // namespace vitpar::fields::stored
