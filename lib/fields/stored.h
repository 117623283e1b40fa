#pragma once

// What a file format implements: it shows a file as named arrays with attributes, as NetCDF does.

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/files.h"
#include "vitpar/fields/source.h"
#include "vitpar/fields/windows.h"

namespace vitpar::fields::stored {

using Sizes = std::vector<int64_t>;

// The most values that an attribute, or a coordinate of texts, is read with.
inline constexpr int64_t kMostSmallValues = 1 << 16;

struct Attribute {
  std::string text;
  at::Tensor numbers;  // [count]; undefined for a text
};
using Attributes = std::map<std::string, Attribute>;

struct Axis {
  std::string name;  // empty if the file gives none
  int64_t size = 0;
  std::string coordinate;  // the variable that has a value for each index, if there is one
  bool is_unlimited = false;
};

struct Variable {
  std::string name;  // with its groups, as in "input/t2m"; empty in a format without names
  std::vector<Axis> axes;
  at::ScalarType type = at::ScalarType::Undefined;  // undefined unless it holds real numbers
  Attributes attributes;
  std::vector<std::string> texts;      // the values of a short list of strings
  std::optional<double> default_fill;  // marks a missing value, unless `_FillValue` does
  Sizes compressed_chunk;              // the block that is decompressed as a whole, if any
  std::string problem;                 // why it cannot be read, as the end of a sentence
  bool is_coordinate = false;
  bool is_stored_elsewhere = false;

  bool holds_numbers() const { return type != at::ScalarType::Undefined; }
  Sizes shape() const;
  Box whole() const;
  // These return an attribute's value, or nothing if there is none of that kind.
  std::string text(const std::string& attribute) const;
  std::vector<double> numbers(const std::string& attribute) const;
  // Returns the names that an attribute such as `coordinates` lists.
  std::vector<std::string> words(const std::string& attribute) const;
  std::string describe() const;
};

struct Listing {
  std::vector<Variable> variables;
  Attributes attributes;
  std::vector<double> affine;  // the 3 x 4 matrix from indices to space, if a header has one
  std::string header;          // what the format's writer needs of an input beyond these

  const Variable* find(const std::string& name) const;
  // Looks in the group of the variable `user`, and then in the groups around it.
  const Variable* find_near(const std::string& name, const std::string& user) const;
  // Returns the axis's coordinate, if it has one of the right shape.
  const Variable* coordinate(const Axis& axis) const;
};

// An open file. Any thread may call it. Failures throw an InputError.
class File {
 public:
  virtual ~File() = default;
  // Throws if the file is cut short.
  virtual Listing list() = 0;
  // Fills `out`, which is contiguous and has the box's sizes and the variable's type.
  virtual void read(const std::string& variable, const Box& box, const at::Tensor& out) = 0;
  // Returns the bytes that it keeps in place of an open descriptor.
  virtual int64_t held_bytes() const { return 0; }
};

// A file that is being written. Failures throw an Error.
class Sink {
 public:
  virtual ~Sink() = default;
  // `values` is like `out` above. A format without names gets its boxes in the order of storage.
  virtual void write(const std::string& variable, const Box& box, const at::Tensor& values) = 0;
  virtual void close() = 0;
};

struct Format {
  std::string name;
  std::vector<std::string> endings;
  std::string packages;  // what to install if the functions are null
  bool has_names = false;
  bool has_one_grid = false;  // whether a header gives the geometry of the last three axes
  // `cache_bytes` bounds the decompressed chunks that each variable keeps.
  std::unique_ptr<File> (*open)(const std::string& path, int64_t cache_bytes) = nullptr;
  // Defines the variables, and writes their `texts`. `path` is the name that `file` will get.
  std::unique_ptr<Sink> (*create)(const std::string& path, io::OutputFile& file,
                                  const Listing& listing) = nullptr;
};

Format hdf5_format();
Format netcdf_format();
Format nifti_format();
Format npy_format();

// Returns the format that has the path's ending, or null.
const Format* format_of(const std::string& path);
// Returns the same, but throws an InputError unless this build can read the path.
const Format& readable_format(const std::string& path);
std::string known_endings();

// Throws if the file is in a classic NetCDF format, and shorter than its header says.
void check_classic_netcdf(const std::string& path);

std::string base_name(const std::string& variable);
// Returns the product, or the largest int64 if it is larger.
int64_t capped_product(std::span<const int64_t> sizes);

inline std::string_view bytes_of(const at::Tensor& values) {
  return {static_cast<const char*>(values.const_data_ptr()), values.nbytes()};
}

}  // namespace vitpar::fields::stored
