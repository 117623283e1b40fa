// A safetensors file is an 8-byte length, a JSON header of that length, and the tensors' bytes.

#include "safetensors.h"

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <fstream>
#include <future>
#include <numeric>

#include "io/files.h"
#include "io/json_fields.h"
#include "vitpar/core/error.h"
#include "vitpar/core/span.h"

namespace vitpar::checkpoint {
namespace {

constexpr std::array<std::pair<at::ScalarType, std::string_view>, 16> kTypeNames{
    {{at::kDouble, "F64"},
     {at::kFloat, "F32"},
     {at::kHalf, "F16"},
     {at::kBFloat16, "BF16"},
     {at::kFloat8_e4m3fn, "F8_E4M3"},
     {at::kFloat8_e5m2, "F8_E5M2"},
     {at::kComplexFloat, "C64"},
     {at::kUInt64, "U64"},
     {at::kUInt32, "U32"},
     {at::kUInt16, "U16"},
     {at::kLong, "I64"},
     {at::kInt, "I32"},
     {at::kShort, "I16"},
     {at::kChar, "I8"},
     {at::kByte, "U8"},
     {at::kBool, "BOOL"}}};
constexpr int64_t kLargestHeader = 100'000'000;  // the format's own limit

bool is_list_of_sizes(const nlohmann::json& list) {
  return list.is_array() && list.size() <= kMostAxes &&
         std::ranges::all_of(list, [](const nlohmann::json& size) {
           return size.is_number_unsigned() && size.get<uint64_t>() <= uint64_t{INT64_MAX};
         });
}

bool is_header_entry(const nlohmann::json& entry) {
  return entry.contains("dtype") && entry.contains("shape") && entry.contains("data_offsets") &&
         entry["dtype"].is_string() && is_list_of_sizes(entry["shape"]) &&
         is_list_of_sizes(entry["data_offsets"]) && entry["data_offsets"].size() == 2;
}

}  // namespace

std::string type_name(at::ScalarType type) {
  const auto* found =
      std::ranges::find_if(kTypeNames, [&](auto entry) { return entry.first == type; });
  require(found != kTypeNames.end(), "a tensor of type ", type, " cannot be saved");
  return std::string(found->second);
}

at::ScalarType type_named(const std::string& name) {
  const auto* found =
      std::ranges::find_if(kTypeNames, [&](auto entry) { return entry.second == name; });
  require(found != kTypeNames.end(), "the tensor type ", io::json_excerpt(name),
          " is not supported");
  return found->first;
}

int64_t LazyTensor::bytes() const {
  auto total = static_cast<int64_t>(c10::elementSize(type));
  for (const int64_t size : shape) {
    require(size >= 0 && !__builtin_mul_overflow(total, size, &total), name,
            " has the impossible shape ", at::IntArrayRef(shape));
  }
  return total;
}

std::string write_safetensors(
    const std::filesystem::path& path, const std::vector<LazyTensor>& tensors,
    const std::function<void(size_t, int64_t, std::string_view)>& written) {
  // The widest types go first, so that each tensor is aligned.
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return c10::elementSize(tensors[i].type); });
  nlohmann::json table{{"__metadata__", {{"format", "pt"}}}};
  int64_t end = 0;
  for (const size_t i : order) {
    const LazyTensor& tensor = tensors[i];
    require(!table.contains(tensor.name), "two tensors are called ", tensor.name);
    const int64_t begin = std::exchange(end, end + tensor.bytes());
    table[tensor.name] = {
        {"dtype", type_name(tensor.type)}, {"shape", tensor.shape}, {"data_offsets", {begin, end}}};
  }
  std::string header = table.dump();
  header.resize(round_up(std::ssize(header), 8), ' ');
  header.insert(0, io::bytes_of<int64_t>(std::array{std::ssize(header)}));

  io::OutputFile file(path);
  file.write(header);
  int64_t offset = std::ssize(header);
  std::future<void> writing;  // of one tensor, while this thread makes the next
  for (const size_t i : order) {
    const auto values =
        tensors[i].make().to(tensors[i].type).reshape(tensors[i].shape).contiguous();
    if (writing.valid()) {
      writing.get();
    }
    writing = std::async(std::launch::async, [&file, values] { file.write(view_bytes(values)); });
    if (written) {
      written(i, offset, view_bytes(values));
    }
    offset += tensors[i].bytes();
  }
  if (writing.valid()) {
    writing.get();
  }
  file.commit();
  return header;
}

at::Tensor read_bytes(const std::filesystem::path& path, int64_t offset, int64_t size) {
  std::error_code error;
  const auto available = static_cast<int64_t>(std::filesystem::file_size(path, error));
  require(!error, "cannot read ", path.string(), ": ", error.message());
  require(offset >= 0 && size >= 0 && size <= available - offset, path.string(), " is cut short");
  auto bytes = at::empty({size}, at::kByte);
  std::ifstream file(path, std::ios::binary);
  const bool read = file.seekg(offset).read(static_cast<char*>(bytes.data_ptr()), size).good();
  error.assign(errno, std::generic_category());
  require(read, "cannot read ", path.string(), ": ", error.message());
  return bytes;
}

std::vector<LazyTensor> list_safetensors(const std::filesystem::path& path) {
  const auto length = read_bytes(path, 0, 8).view(at::kLong).item<int64_t>();
  require(length > 0 && length <= kLargestHeader, path.string(),
          " is not a safetensors file; a clone without Git LFS has only a pointer there");
  const std::string header = "the header of " + path.string();
  const auto table = io::parse_json(header, view_bytes(read_bytes(path, 8, length)));
  require(table.is_object(), header, " is not a table of tensors");
  const int64_t room = static_cast<int64_t>(file_size(path)) - 8 - length;
  int64_t taken = 0;
  std::vector<LazyTensor> tensors;
  for (const auto& [name, entry] : table.items()) {
    if (name == "__metadata__") {
      continue;
    }
    if (!is_header_entry(entry)) {
      throw InputError(
          fmt::format("{} must give {} a dtype, a shape and two data_offsets, but has {}", header,
                      io::json_excerpt(name), io::json_excerpt(entry)));
    }
    LazyTensor tensor{name, entry["shape"], type_named(entry["dtype"])};
    const Span place{entry["data_offsets"][0], entry["data_offsets"][1]};
    require(place.end <= room, path.string(), " is cut short");
    require(place.end >= place.begin && place.size() == tensor.bytes(), header, " gives ",
            io::json_excerpt(name), " a place that does not fit its shape");
    taken += place.size();
    require(taken <= room, header, " has tensors that overlap");
    tensor.make = [path, place, length, type = tensor.type, shape = tensor.shape] {
      return read_bytes(path, 8 + length + place.begin, place.size()).view(type).view(shape);
    };
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

}  // namespace vitpar::checkpoint
