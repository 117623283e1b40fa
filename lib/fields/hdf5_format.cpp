// Reads HDF5 files through libhdf5: datasets, their attributes, and the labels and scales of axes.

#include "stored.h"

#ifdef VITPAR_WITH_HDF5

#include <ATen/ops/empty.h>
#include <fmt/format.h>
#include <hdf5_hl.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>

#include "hdf5_calls.h"
#include "vitpar/core/error.h"

namespace vitpar::fields::stored {
namespace {

// An enumeration, which is how h5py stores bools, counts as its integers.
at::ScalarType tensor_type(hid_t type) {
  const size_t size = H5Tget_size(type);
  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_ENUM) {
    return tensor_type(Hdf5Id(H5Tget_super(type)));
  }
  if (kind == H5T_FLOAT) {
    return size == 2 && H5Tget_ebias(type) == 15 ? at::kHalf : size <= 4 ? at::kFloat : at::kDouble;
  }
  if (kind != H5T_INTEGER) {
    return at::ScalarType::Undefined;
  }
  const size_t width = size == 1 ? 0 : size == 2 ? 1 : size <= 4 ? 2 : 3;
  return H5Tget_sign(type) == H5T_SGN_NONE
             ? std::array{at::kByte, at::kUInt16, at::kUInt32, at::kUInt64}.at(width)
             : std::array{at::kChar, at::kShort, at::kInt, at::kLong}.at(width);
}

// Returns the strings of an attribute or a dataset, or none if it holds others or very many.
// `get` reads all values, as a type, into a buffer.
template <typename Get>
std::vector<std::string> hdf5_strings(hid_t type, int64_t count, Get get) {
  const auto width = static_cast<int64_t>(H5Tget_size(type));
  std::vector<std::string> texts;
  if (H5Tget_class(type) != H5T_STRING || count < 1 || count > kMostSmallValues ||
      width > 64 * kMostSmallValues / count) {
    return texts;
  }
  if (H5Tis_variable_str(type) > 0) {
    std::vector<char*> pointers(count);
    if (get(type, static_cast<void*>(pointers.data())) >= 0) {
      for (char* text : pointers) {
        texts.emplace_back(text == nullptr ? "" : text);
        H5free_memory(text);
      }
    }
  } else if (std::string letters(count * width, '\0'); get(type, letters.data()) >= 0) {
    for (int64_t index = 0; index < count; ++index) {
      std::string text = letters.substr(index * width, width);
      text.resize(std::min(text.find('\0'), text.size()));
      texts.push_back(text.substr(0, text.find_last_not_of(' ') + 1));
    }
  }
  return texts;
}

// A callback that appends the name of each link or attribute to a vector.
template <typename Info>
herr_t add_hdf5_name(hid_t /*owner*/, const char* name, const Info* /*info*/, void* names) {
  static_cast<std::vector<std::string>*>(names)->emplace_back(name);
  return 0;
}

// `get` is like H5Iget_name without its first argument.
template <typename Get>
std::string hdf5_name(Get get) {
  std::string name(std::max<ssize_t>(get(nullptr, 0), 0), '\0');
  get(name.data(), name.size() + 1);
  return name;
}

class Hdf5File : public File {
 public:
  Hdf5File(const std::string& path, int64_t cache_bytes) : path_(path), cache_bytes_(cache_bytes) {
    const LibraryLock lock;
    const hid_t id = H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
    require(id >= 0, path, " is cut short, damaged, being written or no HDF5 file (", hdf5_cause(),
            ")");
    file_ = Hdf5Id(id);
  }

  Listing list() override {
    const LibraryLock lock;
    std::vector<std::string> names;
    check(H5Lvisit(file_, H5_INDEX_NAME, H5_ITER_INC, add_hdf5_name, &names), "the groups");
    Variable root;
    add_attributes(file_, root);
    Listing listing{.attributes = root.attributes};
    for (const std::string& name : names) {
      const Hdf5Id object(H5Oopen(file_, name.c_str(), H5P_DEFAULT));
      if (object < 0) {
        listing.variables.push_back({.name = name, .problem = "cannot be opened: " + hdf5_cause()});
      } else if (H5Iget_type(object) == H5I_DATASET) {
        listing.variables.push_back(describe(object, name));
      }
    }
    return listing;
  }

  void read(const std::string& variable, const Box& box, const at::Tensor& out) override {
    const LibraryLock lock;
    const hid_t dataset = prepared(variable);
    const Hdf5Id type = hdf5_type(out.scalar_type());
    const Hdf5Id memory = hdf5_space(box_sizes(box));
    const Hdf5Id selection = hdf5_selection(dataset, box);
    check(H5Dread(dataset, type, memory, selection, H5P_DEFAULT, out.data_ptr()), variable);
  }

 private:
  void check(int64_t status, const std::string& what) const {
    if (status < 0) {
      throw InputError(fmt::format("cannot read {} in {}: {}", what, path_, hdf5_cause()));
    }
  }

  hid_t prepared(const std::string& variable) {
    if (!datasets_.contains(variable)) {
      const Hdf5Id access(H5Pcreate(H5P_DATASET_ACCESS));
      // Without a cache, a part of an uncompressed chunk is read alone.
      H5Pset_chunk_cache(access, 4133, is_filtered(variable) ? cache_bytes_ : 0, 0);
      Hdf5Id dataset(H5Dopen2(file_, variable.c_str(), access));
      check(dataset, variable);
      datasets_[variable] = std::move(dataset);
    }
    return datasets_.at(variable);
  }

  bool is_filtered(const std::string& variable) const {
    const Hdf5Id dataset(H5Dopen2(file_, variable.c_str(), H5P_DEFAULT));
    return H5Pget_nfilters(Hdf5Id(H5Dget_create_plist(dataset))) > 0;
  }

  void add_attributes(hid_t object, Variable& variable) const {
    static const std::set<std::string> kInternal{"CLASS", "DIMENSION_LIST", "REFERENCE_LIST"};
    std::vector<std::string> names;
    check(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, nullptr, add_hdf5_name, &names),
          "the attributes of /" + variable.name);
    for (const std::string& name : names) {
      const Hdf5Id attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT));
      check(attribute, "the attribute " + name);
      const Hdf5Id stored_type(H5Aget_type(attribute));
      const int64_t count = H5Sget_simple_extent_npoints(Hdf5Id(H5Aget_space(attribute)));
      const at::ScalarType type = tensor_type(stored_type);
      const std::vector<std::string> texts = hdf5_strings(
          stored_type, count, [&](hid_t as, void* out) { return H5Aread(attribute, as, out); });
      if (name == "DIMENSION_LABELS") {
        for (size_t axis = 0; axis < std::min(texts.size(), variable.axes.size()); ++axis) {
          variable.axes[axis].name = texts[axis];
        }
      } else if (name == "NAME" && variable.is_coordinate) {
        // NetCDF-4 keeps a dimension that has no coordinate as a scale without values.
        if (!texts.empty() && texts[0].starts_with("This is a netCDF dimension")) {
          variable.type = at::ScalarType::Undefined;
        }
      } else if (kInternal.contains(name)) {
        continue;
      } else if (type != at::ScalarType::Undefined && count > 0 && count <= kMostSmallValues) {
        const at::Tensor numbers = variable.attributes[name].numbers = at::empty({count}, type);
        check(H5Aread(attribute, hdf5_type(type), numbers.data_ptr()), "the attribute " + name);
      } else {
        for (const std::string& text : texts) {
          std::string& joined = variable.attributes[name].text;
          joined += (joined.empty() ? "" : " ") + text;
        }
      }
    }
  }

  // libhdf5 would return fill values in place of a virtual dataset's missing source.
  void check_sources(hid_t dataset, hid_t creation, Variable& variable) const {
    size_t count = 0;
    H5Pget_virtual_count(creation, &count);
    const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
    for (size_t index = 0; index < count && std::getenv("HDF5_VDS_PREFIX") == nullptr; ++index) {
      const std::filesystem::path source = hdf5_name([&](char* out, size_t size) {
        return H5Pget_virtual_filename(creation, index, out, size);
      });
      const std::string name = hdf5_name([&](char* out, size_t size) {
        return H5Pget_virtual_dsetname(creation, index, out, size);
      });
      if ((source.native() + name).find('%') != std::string::npos) {  // a pattern
        continue;
      }
      const auto holds_it = [&](hid_t place) {
        return place >= 0 && Hdf5Id(H5Oopen(place, name.c_str(), H5P_DEFAULT)) >= 0;
      };
      const auto file_holds_it = [&](const std::filesystem::path& path) {
        return holds_it(Hdf5Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT)));
      };
      if (source == "." ? !holds_it(Hdf5Id(H5Iget_file_id(dataset)))
                        : !file_holds_it(folder / source) && !file_holds_it(source) &&
                              !file_holds_it(folder / source.filename())) {
        variable.problem =
            fmt::format("takes its values from {} in {}, which is missing", name, source.string());
      }
    }
  }

  void add_storage(hid_t dataset, Variable& variable) const {
    const Hdf5Id creation(H5Dget_create_plist(dataset));
    const bool is_virtual = H5Pget_layout(creation) == H5D_VIRTUAL;
    if (is_virtual) {
      check_sources(dataset, creation, variable);
    }
    const std::string home =
        hdf5_name([&](char* out, size_t size) { return H5Fget_name(dataset, out, size); });
    variable.is_stored_elsewhere =
        is_virtual || H5Pget_external_count(creation) > 0 || home != path_;
    for (int index = 0; index < H5Pget_nfilters(creation); ++index) {
      std::array<char, 64> name{};
      const H5Z_filter_t filter = H5Pget_filter2(creation, index, nullptr, nullptr, nullptr,
                                                 name.size() - 1, name.data(), nullptr);
      if (H5Zfilter_avail(filter) <= 0) {
        variable.problem = fmt::format(
            "is compressed with the filter {} ({}); set HDF5_PLUGIN_PATH to its plugin, or save it "
            "with gzip",
            name.data(), filter);
      }
      std::vector<hsize_t> chunk(variable.axes.size());
      H5Pget_chunk(creation, static_cast<int>(chunk.size()), chunk.data());
      variable.compressed_chunk.assign(chunk.begin(), chunk.end());
    }
  }

  Variable describe(hid_t dataset, const std::string& name) const {
    const Hdf5Id type(H5Dget_type(dataset));
    const Hdf5Id space(H5Dget_space(dataset));
    std::array<hsize_t, H5S_MAX_RANK> sizes{};
    std::array<hsize_t, H5S_MAX_RANK> limits{};
    const int rank = H5Sget_simple_extent_dims(space, sizes.data(), limits.data());
    check(rank, name);
    Variable variable{.name = name, .is_coordinate = H5DSis_scale(dataset) > 0};
    if (H5Sget_simple_extent_type(space) != H5S_NULL) {
      variable.type = tensor_type(type);
    }
    for (int axis = 0; axis < rank; ++axis) {
      variable.axes.push_back({.size = static_cast<int64_t>(sizes.at(axis)),
                               .is_unlimited = limits.at(axis) == H5S_UNLIMITED});
    }
    add_attributes(dataset, variable);
    add_storage(dataset, variable);
    if (rank == 1) {
      variable.texts = hdf5_strings(type, variable.axes[0].size, [&](hid_t as, void* out) {
        return H5Dread(dataset, as, H5S_ALL, H5S_ALL, H5P_DEFAULT, out);
      });
    }
    const auto keep_first = [](hid_t /*user*/, unsigned /*axis*/, hid_t scale,
                               void* out) -> herr_t {
      const std::string path =
          hdf5_name([&](char* text, size_t size) { return H5Iget_name(scale, text, size); });
      *static_cast<std::string*>(out) = path.substr(path.starts_with('/') ? 1 : 0);
      return 1;
    };
    for (int index = 0; index < rank; ++index) {
      Axis& axis = variable.axes[index];
      if (variable.is_coordinate && rank == 1) {
        axis.coordinate = name;
      } else if (H5DSget_num_scales(dataset, index) > 0) {
        H5DSiterate_scales(dataset, index, nullptr, keep_first, &axis.coordinate);
      }
      axis.name = axis.name.empty() ? base_name(axis.coordinate) : axis.name;
    }
    return variable;
  }

  std::string path_;
  int64_t cache_bytes_;
  Hdf5Id file_;
  std::map<std::string, Hdf5Id> datasets_;
};

}  // namespace
}  // namespace vitpar::fields::stored

#endif

namespace vitpar::fields::stored {

Format hdf5_format() {
  Format format{.name = "HDF5",
                .endings = {".h5", ".hdf5", ".hdf", ".he5"},
                .packages = "libhdf5-dev on Debian, or hdf5 from conda-forge",
                .has_names = true};
#ifdef VITPAR_WITH_HDF5
  format.open = [](const std::string& path, int64_t cache_bytes) -> std::unique_ptr<File> {
    return std::make_unique<Hdf5File>(path, cache_bytes);
  };
  format.create = create_hdf5;
#endif
  return format;
}

}  // namespace vitpar::fields::stored
