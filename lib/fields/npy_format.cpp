// NumPy's .npy files as a format of fields.

#include <ATen/ops/empty.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <optional>

#include "data/image_arrays.h"
#include "raw_array.h"
#include "stored.h"

namespace vitpar::fields::stored {
namespace {

class NpyFile : public File {
 public:
  explicit NpyFile(const std::string& path) : path_(path) {
    const data::StoredArray mapped = data::open_npy(path);
    Sizes shape = mapped.values.sizes().vec();
    for (const int64_t size : shape) {
      variable_.axes.push_back({.size = size});
    }
    variable_.type = mapped.values.scalar_type();
    big_endian_ = mapped.big_endian;
    is_fortran_ = !mapped.values.is_contiguous();
    if (is_fortran_) {
      std::ranges::reverse(shape);
    }
    array_.emplace(path, std::filesystem::file_size(path) - mapped.values.nbytes(), shape);
  }

  Listing list() override { return {.variables = {variable_}}; }

  void read(const std::string& /*variable*/, const Box& box, const at::Tensor& out) override {
    require_unchanged(path_, variable_, box, out);
    if (is_fortran_) {
      const Box reversed(box.rbegin(), box.rend());
      const at::Tensor part = as_integers(at::empty(box_sizes(reversed), out.options()));
      array_->read(reversed, part);
      Sizes order(box.size());
      std::iota(order.rbegin(), order.rend(), 0);
      as_integers(out).copy_(part.permute(order));
    } else {
      array_->read(box, out);
    }
    if (big_endian_) {
      swap_bytes(out);
    }
  }

 private:
  std::string path_;
  Variable variable_;
  bool big_endian_ = false;
  bool is_fortran_ = false;
  std::optional<RawArray> array_;
};

class NpySink : public Sink {
 public:
  NpySink(io::OutputFile& file, const Variable& variable) : file_(file) {
    constexpr int64_t kStartBytes = 10;  // the magic, the version and the header's length
    std::string header =
        fmt::format("{{'descr': '<{}4', 'fortran_order': False, 'shape': ({}{}), }}",
                    variable.type == at::kFloat ? 'f' : 'i', fmt::join(variable.shape(), ", "),
                    variable.axes.size() == 1 ? "," : "");
    header.resize(round_up(kStartBytes + std::ssize(header) + 1, 64) - kStartBytes - 1, ' ');
    header += '\n';
    file_.write(std::string("\x93NUMPY\x01") + '\0' + static_cast<char>(header.size() % 256) +
                static_cast<char>(header.size() / 256) + header);
  }

  void write(const std::string& /*variable*/, const Box& /*box*/,
             const at::Tensor& values) override {
    file_.write(bytes_of(values));
  }
  void close() override {}

 private:
  io::OutputFile& file_;
};

}  // namespace

Format npy_format() {
  return {.name = "NumPy",
          .endings = {".npy"},
          .open = [](const std::string& path, int64_t /*cache_bytes*/) -> std::unique_ptr<File> {
            return std::make_unique<NpyFile>(path);
          },
          .create = [](const std::string& /*path*/, io::OutputFile& file,
                       const Listing& listing) -> std::unique_ptr<Sink> {
            return std::make_unique<NpySink>(file, listing.variables.at(0));
          }};
}

}  // namespace vitpar::fields::stored
