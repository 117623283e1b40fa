// Reads NumPy's .npy files through a memory map, in either byte order and either axis order.

#include <ATen/ops/from_blob.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>

#include "image_arrays.h"
#include "io/files.h"
#include "vitpar/core/error.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::data {
namespace {

// The header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
std::string_view npy_value(const std::string& path, std::string_view header, std::string_view key) {
  const size_t at = header.find(fmt::format("{}{}':", '\'', key));
  require(at != std::string_view::npos, path, " is damaged: its header has no ", key);
  header.remove_prefix(std::min(header.find_first_not_of(' ', at + key.size() + 3), header.size()));
  return header.substr(0, header.find_first_of(header.starts_with('(') ? ")" : ",}"));
}

// `name` is like '<f4', with the quotes. Bools map to int8, so they are not scaled as pixels are.
at::ScalarType npy_type(const std::string& path, std::string_view name) {
  static const std::map<std::string_view, at::ScalarType> kTypes{
      {"b1'", at::kChar},  {"u1'", at::kByte},   {"i1'", at::kChar},  {"u2'", at::kUInt16},
      {"i2'", at::kShort}, {"u4'", at::kUInt32}, {"i4'", at::kInt},   {"u8'", at::kUInt64},
      {"i8'", at::kLong},  {"f2'", at::kHalf},   {"f4'", at::kFloat}, {"f8'", at::kDouble}};
  const bool has_order = name.starts_with("'<") || name.starts_with("'>") ||
                         (name.starts_with("'|") && name.ends_with("1'"));
  require(has_order && kTypes.contains(name.substr(2)), path, " holds values of type ",
          printable(std::string(name.substr(0, 20))),
          "; save it as bools, integers or floats, and names of classes as their numbers");
  return kTypes.at(name.substr(2));
}

}  // namespace

at::Tensor StoredArray::native(const at::Tensor& part) const {
  if (!big_endian) {
    return part;
  }
  // The bytes are copied as integers, since in this order they may look like any NaN.
  const int64_t size = part.element_size();
  const at::ScalarType integer = size == 2 ? at::kShort : size == 4 ? at::kInt : at::kLong;
  const at::Tensor copy = part.view(integer).clone(at::MemoryFormat::Contiguous);
  auto* bytes = static_cast<char*>(copy.data_ptr());
  for (size_t at = 0, end = copy.nbytes(); at < end; at += size) {
    std::reverse(bytes + at, bytes + at + size);
  }
  return copy.view(part.scalar_type());
}

StoredArray open_npy(const std::string& path) {
  constexpr size_t kMostAxes = 8;
  const auto file = std::make_shared<io::MappedFile>(path);
  std::string_view bytes = file->bytes();
  require(bytes.starts_with("\x93NUMPY") && bytes.size() >= 12 && bytes[6] >= 1 && bytes[6] <= 3,
          path, " is not a .npy file of version 1 to 3");
  const size_t length_bytes = bytes[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &bytes[8], length_bytes);
  const size_t start = 8 + length_bytes + length;
  require(start <= bytes.size() && start % 8 == 0, path, " is cut short or damaged in its header");
  const std::string_view header = bytes.substr(8 + length_bytes, length);
  bytes.remove_prefix(start);

  const auto type_name = npy_value(path, header, "descr");
  const auto type = npy_type(path, type_name);
  const auto order = npy_value(path, header, "fortran_order");
  std::string_view sizes = npy_value(path, header, "shape");
  require((order == "True" || order == "False") && sizes.starts_with('('), path,
          " is damaged in its header");
  std::vector<int64_t> shape;
  auto total = static_cast<int64_t>(c10::elementSize(type));
  for (size_t at = 0; (at = sizes.find_first_not_of("(, L")) != std::string_view::npos;) {
    require(shape.size() < kMostAxes, path, " has more than ", kMostAxes, " axes");
    int64_t size = 0;
    const auto* end = std::from_chars(&sizes[at], sizes.data() + sizes.size(), size).ptr;
    require(size > 0 && !__builtin_mul_overflow(total, size, &total), path,
            " is empty or damaged: its axis ", shape.size(), " has no usable size");
    shape.push_back(size);
    sizes.remove_prefix(end - sizes.data());
  }
  require(total == std::ssize(bytes), path, " is cut short or damaged: the shape ",
          at::IntArrayRef(shape), " takes ", total, " bytes, and it has ", bytes.size());

  std::vector<int64_t> strides(shape.size());
  for (int64_t i = 0, stride = 1; i < std::ssize(shape); ++i) {
    const int64_t axis = order == "True" ? i : std::ssize(shape) - 1 - i;
    strides[axis] = std::exchange(stride, stride * shape[axis]);
  }
  return {at::from_blob(
              const_cast<char*>(bytes.data()), shape, strides, [file](void* /*data*/) {}, type),
          type_name[1] == '>' && c10::elementSize(type) > 1};
}

}  // namespace vitpar::data
