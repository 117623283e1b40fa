// NIfTI-1 files, plain or gzipped. nifticlib gives the header's layout and byte order. The voxels
// are read here, since the library fills a cut file with zeros, prints, and turns NaN into 0.

#include "stored.h"

#ifdef VITPAR_WITH_NIFTI

#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>
#include <fmt/format.h>
#include <nifti1_io.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "raw_array.h"
#include "vitpar/core/error.h"

namespace vitpar::fields::stored {
namespace {

constexpr int kNiftiHeaderBytes = sizeof(nifti_1_header);
constexpr int kNiftiDataOffset = kNiftiHeaderBytes + 4;  // after the flag for extensions

class NiftiFile : public File {
 public:
  explicit NiftiFile(const std::string& path) : path_(path) {
    read_header();
    describe_voxels();
    const io::MappedFile file(path);
    const std::string_view bytes = file.bytes();
    if (!bytes.starts_with("\x1f\x8b")) {
      require_size(std::ssize(bytes));
      array_.emplace(path, offset_, variable_.shape());
      return;
    }
    // A gzip file ends with its content's size, modulo 2^32.
    uint32_t last_size = 0;
    std::memcpy(&last_size, &bytes[bytes.size() - sizeof(last_size)], sizeof(last_size));
    ends_as_expected_ = last_size == static_cast<uint32_t>(end_);
  }

  Listing list() override {
    if (!array_ && !ends_as_expected_) {
      decompressed();  // It may also be whole, in several gzip members or with padding.
    }
    return {.variables = {variable_},
            .affine = affine(),
            .header = std::string(reinterpret_cast<const char*>(&header_), sizeof(header_))};
  }

  void read(const std::string& /*variable*/, const Box& box, const at::Tensor& out) override {
    require_unchanged(path_, variable_, box, out);
    if (array_) {
      array_->read(box, out);
    } else {
      const at::Tensor words = as_integers(out);
      at::Tensor part = at::from_blob(decompressed().data(), variable_.shape(), words.options());
      for (int64_t axis = 0; axis < std::ssize(box); ++axis) {
        part = part.slice(axis, box[axis].begin, box[axis].end);
      }
      words.copy_(part);
    }
    if (is_swapped_) {
      swap_bytes(out);
    }
  }

  int64_t held_bytes() const override { return array_ ? 0 : end_; }

 private:
  void read_header() {
    constexpr int kNifti2HeaderBytes = 540;
    const std::string bytes = io::GzipReader(path_).read(kNiftiHeaderBytes);
    require(bytes.size() == sizeof(header_), path_, " is cut short: it has ", bytes.size(),
            " bytes, and a NIfTI header alone takes ", sizeof(header_));
    std::memcpy(&header_, bytes.data(), sizeof(header_));
    is_swapped_ =
        header_.sizeof_hdr != kNiftiHeaderBytes && header_.sizeof_hdr != kNifti2HeaderBytes;
    if (is_swapped_) {
      swap_nifti_header(&header_, /*is_nifti=*/1);
    }
    require(header_.sizeof_hdr != kNifti2HeaderBytes, path_,
            " is NIfTI-2; save it as NIfTI-1, as nibabel's Nifti1Image does");
    require(header_.sizeof_hdr == kNiftiHeaderBytes && std::memcmp(header_.magic, "n+1", 4) == 0,
            path_, " is not a NIfTI-1 file that holds both header and voxels");
  }

  void describe_voxels() {
    static const std::map<int, at::ScalarType> kTypes{
        {DT_UINT8, at::kByte},     {DT_INT8, at::kChar},     {DT_UINT16, at::kUInt16},
        {DT_INT16, at::kShort},    {DT_UINT32, at::kUInt32}, {DT_INT32, at::kInt},
        {DT_UINT64, at::kUInt64},  {DT_INT64, at::kLong},    {DT_FLOAT32, at::kFloat},
        {DT_FLOAT64, at::kDouble}, {DT_RGB24, at::kByte},    {DT_RGBA32, at::kByte}};
    require(kTypes.contains(header_.datatype), path_, " holds voxels of the type ",
            nifti_datatype_string(header_.datatype), "; save them as integers or floats");
    variable_.type = kTypes.at(header_.datatype);
    const int rank = header_.dim[0];
    require(rank >= 1 && rank <= 7, path_, " is damaged: its header claims ", rank, " axes");
    for (int axis = rank; axis >= 1; --axis) {
      require(header_.dim[axis] > 0, path_, " is damaged: its axis ", axis - 1, " has the size ",
              header_.dim[axis]);
      variable_.axes.push_back(
          {axis > 3 ? "channel" : std::string(1, "xyz"[axis - 1]), header_.dim[axis]});
    }
    if (header_.datatype == DT_RGB24 || header_.datatype == DT_RGBA32) {
      variable_.axes.push_back({"channel", header_.datatype == DT_RGB24 ? 3 : 4});
    } else if (std::isfinite(header_.scl_slope) && header_.scl_slope != 0) {
      variable_.attributes["scale_factor"].numbers = at::scalar_tensor(header_.scl_slope).view(1);
      variable_.attributes["add_offset"].numbers = at::scalar_tensor(header_.scl_inter).view(1);
    }
    constexpr int64_t kMostBytes = int64_t{1} << 56;
    const int64_t voxels = capped_product(variable_.shape());
    require(header_.vox_offset >= 0 && header_.vox_offset < 1e15F && voxels < kMostBytes, path_,
            " is damaged: its header claims ", variable_.describe(), " at the offset ",
            header_.vox_offset);
    offset_ = std::max<int64_t>(static_cast<int64_t>(header_.vox_offset), kNiftiDataOffset);
    end_ = offset_ + voxels * static_cast<int64_t>(c10::elementSize(variable_.type));
  }

  std::vector<double> affine() const {
    const nifti_1_header& h = header_;
    const mat44 turned =
        nifti_quatern_to_mat44(h.quatern_b, h.quatern_c, h.quatern_d, h.qoffset_x, h.qoffset_y,
                               h.qoffset_z, h.pixdim[1], h.pixdim[2], h.pixdim[3], h.pixdim[0]);
    std::vector<double> values;
    for (int row = 0; row < 3 && (h.sform_code > 0 || h.qform_code > 0); ++row) {
      const float* first =
          h.sform_code > 0 ? std::array{h.srow_x, h.srow_y, h.srow_z}.at(row) : turned.m[row];
      values.insert(values.end(), first, first + 4);
    }
    return values;
  }

  void require_size(int64_t size, const std::string& cause = "") const {
    require(size >= end_, path_, " is cut short or damaged: it holds ", variable_.describe(),
            ", which take ", end_, " bytes, ",
            cause.empty() ? fmt::format("and it has {}", size) : cause);
  }

  std::string& decompressed() {
    const std::scoped_lock lock(mutex_);
    if (voxels_.empty()) {
      std::string bytes;
      int64_t skipped = 0;
      try {
        io::GzipReader reader(path_);
        skipped = std::ssize(reader.read(offset_));
        bytes = reader.read(end_ - offset_);
        while (!reader.read(1 << 20).empty()) {  // zlib compares the checksum at the end
        }
      } catch (const InputError& error) {
        require_size(0, fmt::format("and zlib {}", error.what()));
      }
      require_size(skipped + std::ssize(bytes));
      bytes.shrink_to_fit();
      voxels_ = std::move(bytes);
    }
    return voxels_;
  }

  std::string path_;
  nifti_1_header header_{};
  bool is_swapped_ = false;
  bool ends_as_expected_ = false;
  Variable variable_;
  int64_t offset_ = 0;
  int64_t end_ = 0;
  std::optional<RawArray> array_;  // if it is not gzipped
  std::mutex mutex_;
  std::string voxels_;
};

// Keeps the input's geometry, and nothing that described its values.
nifti_1_header prediction_header(const std::string& path, const Listing& listing) {
  nifti_1_header input{};
  std::memcpy(&input, listing.header.data(), sizeof(input));
  nifti_1_header header{};
  header.sizeof_hdr = kNiftiHeaderBytes;
  header.vox_offset = kNiftiDataOffset;
  header.scl_slope = 1;
  header.xyzt_units = XYZT_TO_SPACE(input.xyzt_units);
  std::fill_n(header.pixdim, 8, 1);
  std::copy_n(input.pixdim, 4, header.pixdim);
  // The qform and the sform are the fields from qform_code up to intent_name.
  constexpr size_t kFirst = offsetof(nifti_1_header, qform_code);
  std::memcpy(reinterpret_cast<char*>(&header) + kFirst, &listing.header[kFirst],
              offsetof(nifti_1_header, intent_name) - kFirst);
  std::memcpy(header.magic, "n+1", 4);

  const Variable& variable = listing.variables.at(0);
  const bool holds_classes = variable.type != at::kFloat;
  header.datatype = holds_classes ? DT_INT32 : DT_FLOAT32;
  header.intent_code = holds_classes ? NIFTI_INTENT_LABEL : NIFTI_INTENT_NONE;
  header.bitpix = 32;
  Sizes sizes = variable.shape();
  std::ranges::reverse(sizes);
  while (sizes.size() > 3 && sizes.back() == 1) {
    sizes.pop_back();
  }
  const int space = std::min<int>(input.dim[0], 3);
  if ((space < 3 || input.dim[3] == 1) && sizes.size() > 2 && sizes[2] > 1) {
    sizes.insert(sizes.begin() + 2, 1);  // The channels of a slice must not pass for z.
  }
  sizes.resize(std::max<size_t>(sizes.size(), space), 1);
  require(std::equal(input.dim + 1, input.dim + 1 + space, sizes.begin()), path,
          " cannot keep its input's geometry, since the predictions (", variable.describe(),
          ") do not end with the input's axes z, y and x");
  require(sizes.size() <= 7 && std::ranges::max(sizes) <= INT16_MAX, path, " cannot hold ",
          variable.describe(), ": NIfTI has at most 7 axes of ", INT16_MAX, " values");
  std::fill_n(header.dim, 8, 1);
  header.dim[0] = static_cast<int16_t>(sizes.size());
  std::ranges::copy(sizes, header.dim + 1);
  return header;
}

class NiftiSink : public Sink {
 public:
  NiftiSink(const std::string& path, io::OutputFile& file, const Listing& listing) : path_(path) {
    const nifti_1_header header = prediction_header(path, listing);
    // zlib's mode T writes without compression.
    stream_.reset(gzopen(file.partial_path().c_str(),
                         io::lower_case(path).ends_with(".gz") ? "wb1e" : "wTe"));
    check(stream_ != nullptr);
    put({reinterpret_cast<const char*>(&header), sizeof(header)});
    put(std::string(kNiftiDataOffset - kNiftiHeaderBytes, '\0'));
  }

  void write(const std::string& /*variable*/, const Box& /*box*/,
             const at::Tensor& values) override {
    put(bytes_of(values));
  }
  void close() override { check(gzclose(stream_.release()) == Z_OK); }

 private:
  void put(std::string_view bytes) {
    check(gzfwrite(bytes.data(), 1, bytes.size(), stream_.get()) == bytes.size());
  }
  void check(bool succeeded) const {
    if (!succeeded) {
      const std::string cause = std::generic_category().message(errno);
      throw Error(fmt::format("cannot write {}: {}", path_, cause));
    }
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> stream_{nullptr, gzclose};
};

}  // namespace
}  // namespace vitpar::fields::stored

#endif

namespace vitpar::fields::stored {

Format nifti_format() {
  Format format{.name = "NIfTI",
                .endings = {".nii", ".nii.gz"},
                .packages = "libnifti2-dev on Debian, or libitk-devel from conda-forge",
                .has_one_grid = true};
#ifdef VITPAR_WITH_NIFTI
  format.open = [](const std::string& path, int64_t /*cache_bytes*/) -> std::unique_ptr<File> {
    return std::make_unique<NiftiFile>(path);
  };
  format.create = [](const std::string& path, io::OutputFile& file,
                     const Listing& listing) -> std::unique_ptr<Sink> {
    return std::make_unique<NiftiSink>(path, file, listing);
  };
#endif
  return format;
}

}  // namespace vitpar::fields::stored
