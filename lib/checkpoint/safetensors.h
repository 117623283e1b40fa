#pragma once

// Reads and writes the safetensors format, one tensor at a time.

#include <ATen/core/Tensor.h>
#include <nlohmann/json.hpp>

#include <filesystem>
#include <functional>
#include <map>

namespace vitpar::checkpoint {

// Convert a dtype to and from its name, such as "F32". Both throw if the format lacks the dtype.
std::string type_name(at::ScalarType type);
at::ScalarType type_named(const std::string& name);

// The most axes that a tensor in an imported file may have.
inline constexpr size_t kMostAxes = 64;

// A tensor whose values are produced only when `make` is called.
struct LazyTensor {
  std::string name;
  std::vector<int64_t> shape;
  at::ScalarType type = at::kFloat;
  std::function<at::Tensor()> make;

  int64_t bytes() const;
};

// Calls `written(index, offset in the file, bytes)` for each tensor, and returns the file's header.
std::string write_safetensors(
    const std::filesystem::path& path, const std::vector<LazyTensor>& tensors,
    const std::function<void(size_t, int64_t, std::string_view)>& written = {});

// Throws an InputError that names the file unless its header is sound.
std::vector<LazyTensor> list_safetensors(const std::filesystem::path& path);

// Reads `size` bytes from `offset` on, or throws an InputError.
at::Tensor read_bytes(const std::filesystem::path& path, int64_t offset, int64_t size);

inline std::string_view view_bytes(const at::Tensor& dense) {
  return {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()};
}

}  // namespace vitpar::checkpoint
