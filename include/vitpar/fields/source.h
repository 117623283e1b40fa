#pragma once

// Fields in NetCDF, HDF5, NIfTI and .npy files, read a region at a time.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/core/span.h"

namespace vitpar::fields {

// A region of a field: a range along each of its axes, which are (z,) y and x.
using Box = std::vector<Span>;

struct SourceOptions {
  // Files of one format, whose records follow each other. Files that have a time coordinate are put
  // in its order, and the others stay in this one.
  std::vector<std::string> paths;
  // Their channels follow each other. Default: the only field that the file has.
  std::vector<std::string> variables;
  // A letter for each stored axis: t for records, c for channels, and z, y and x. Default: what the
  // file says, or else the format's usual order.
  std::optional<std::string> axes;
  bool holds_vectors = false;  // whether a record has channels only, and no axis in space
  // The flags that errors name as the way to choose `variables` and `axes`.
  std::string variables_flag = "--variables";
  std::string axes_flag = "--data-axes";
};

// Returns whether the path has the ending of a format that `Source` reads.
bool is_field_file(const std::string& path);

// A series of records: the time steps of a field, or separate samples. Unusable input throws an
// InputError that names the file and what it holds. Copies share the files, and any thread may
// read.
class Source {
 public:
  explicit Source(const SourceOptions& options);

  int64_t records() const;
  // Returns the files in the order of their records, and whether that is not the given one.
  std::vector<std::string> paths() const;
  bool is_reordered() const;
  // Returns {height, width} or {depth, height, width}, or nothing for vectors. Only the records of
  // different files may differ in it.
  std::vector<int64_t> extent(int64_t record) const;
  // Returns the variables' names, as given or as found; none for a format without names.
  const std::vector<std::string>& variables() const;
  // Returns a name for each channel, such as "t2m", "z[500]" or "3".
  const std::vector<std::string>& channel_names() const;
  // Returns each channel's `units` attribute, which may be empty.
  std::vector<std::string> channel_units() const;
  int64_t channels() const { return std::ssize(channel_names()); }
  // Returns whether the channel's variable has no axis of records, as a land mask has none.
  bool is_constant(int64_t channel) const;
  // Returns whether the values are stored as unsigned bytes, with no scale or offset.
  bool holds_bytes() const;

  // Returns [the box's sizes..., channels] in the data's units: scale and offset are applied, and a
  // missing or infinite value is NaN. The type is fp32, or fp64 where fp32 would round the stored
  // numbers. It reads no more of the file than its format and chunks demand.
  at::Tensor read(int64_t record, const Box& box) const;

  // Returns the latitude of each index along y in degrees, or nothing if the file has none.
  std::vector<double> latitudes() const;
  // Returns each record's time in the units of the first file, or nothing if the files have none.
  std::vector<double> times() const;
  // Returns them in the units of `other`, or nothing if they cannot be converted.
  std::vector<double> times_like(const Source& other) const;
  // Returns the length of the times' unit, or 0 if it is unknown.
  double time_unit_seconds() const;
  // Returns for each axis in space where its first and its last index lie: one number each from a
  // coordinate, three from an affine matrix, or none.
  std::vector<std::vector<double>> ends(int64_t record) const;
  // Returns a sentence if the same record of `other` has this extent, but its coordinates or its
  // NIfTI geometry put it elsewhere, as when one of the two is flipped.
  std::optional<std::string> grid_difference(int64_t record, const Source& other) const;

  // For messages: a record's file and its place there, and what the files hold, such as
  // "sst.nc (surface_temperature: time 54 x latitude 18 x longitude 432, float32)".
  std::string locate(int64_t record) const;
  std::string describe() const;
  // Returns lines for the user on what was inferred, such as the meaning of the axes.
  std::vector<std::string> notes() const;
  // Returns the bytes of stored values that `read` has asked the files for.
  int64_t bytes_read() const;

 private:
  friend class Writer;
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace vitpar::fields
