// Reads NetCDF files, classic and NetCDF-4, through libnetcdf.

#include "stored.h"

#ifdef VITPAR_WITH_NETCDF

#include <ATen/ops/empty.h>
#include <netcdf.h>
#include <netcdf_filter.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "netcdf_calls.h"
#include "vitpar/core/error.h"

namespace vitpar::fields::stored {
namespace {

// An enumeration counts as its integers.
NetcdfType netcdf_type(int group, nc_type id) {
  int kind = 0;
  nc_type base = NC_NAT;
  if (id > NC_MAX_ATOMIC_TYPE &&
      nc_inq_user_type(group, id, nullptr, nullptr, &base, nullptr, &kind) == NC_NOERR &&
      kind == NC_ENUM) {
    id = base;
  }
  const auto* found = std::ranges::find(kNetcdfTypes, id, &NetcdfType::id);
  return found == kNetcdfTypes.end() ? NetcdfType{id, at::ScalarType::Undefined, {}} : *found;
}

using NetcdfName = std::array<char, NC_MAX_NAME + 1>;

class NetcdfFile : public File {
 public:
  NetcdfFile(const std::string& path, int64_t cache_bytes)
      : path_(path), cache_bytes_(cache_bytes) {
    check_classic_netcdf(path);
    const LibraryLock lock;
    const int status = file_.open(path);
    require(status == NC_NOERR, path, " is cut short, damaged, being written or no NetCDF file (",
            nc_strerror(status), ")");
  }

  Listing list() override {
    const LibraryLock lock;
    Listing listing{.attributes = attributes(file_.get(), NC_GLOBAL)};
    add_group(file_.get(), "", listing);
    for (Variable& variable : listing.variables) {
      for (Axis& axis : variable.axes) {
        const Variable* found = listing.find_near(axis.name, variable.name);
        axis.coordinate = found == nullptr ? "" : found->name;
      }
    }
    return listing;
  }

  void read(const std::string& variable, const Box& box, const at::Tensor& out) override {
    const LibraryLock lock;
    const auto [group, id] = prepared(variable);
    nc_type type = NC_NAT;
    int rank = 0;
    check(nc_inq_var(group, id, nullptr, &type, &rank, nullptr, nullptr));
    require(netcdf_type(group, type).type == out.scalar_type() && rank == std::ssize(box), path_,
            " has changed since it was first opened");
    const NetcdfBox part(box);
    check(nc_get_vara(group, id, part.start.data(), part.count.data(), out.data_ptr()), variable);
  }

 private:
  void check(int status, const std::string& what = "its header") const {
    require(status == NC_NOERR, "cannot read ", what, " in ", path_, ": ", nc_strerror(status));
  }

  // Returns the ids of the variable's group and of itself.
  std::pair<int, int> prepared(const std::string& variable) {
    if (!ids_.contains(variable)) {
      int group = file_.get();
      int id = 0;
      if (const size_t end = variable.rfind('/'); end != std::string::npos) {
        check(nc_inq_grp_full_ncid(file_.get(), variable.substr(0, end).c_str(), &group), variable);
      }
      check(nc_inq_varid(group, base_name(variable).c_str(), &id), variable);
      // Without a cache, a part of an uncompressed chunk is read alone. A classic file refuses
      // this.
      nc_set_var_chunk_cache(group, id, is_compressed(group, id) ? cache_bytes_ : 0, 4133, 0);
      ids_[variable] = {group, id};
    }
    return ids_.at(variable);
  }

  static bool is_compressed(int group, int id) {
    size_t filters = 0;
    return nc_inq_var_filter_ids(group, id, &filters, nullptr) == NC_NOERR && filters > 0;
  }

  // `get` fills an array of `count` strings that libnetcdf allocates.
  template <typename Get>
  std::vector<std::string> strings(size_t count, Get get) const {
    std::vector<char*> pointers(count);
    check(get(pointers.data()));
    std::vector<std::string> texts(count);
    std::ranges::transform(pointers, texts.begin(),
                           [](const char* text) { return text == nullptr ? "" : text; });
    nc_free_string(count, pointers.data());
    return texts;
  }

  Attributes attributes(int group, int id) const {
    Attributes found;
    int count = 0;
    check(nc_inq_varnatts(group, id, &count));
    for (int index = 0; index < count; ++index) {
      NetcdfName buffer{};
      const char* name = buffer.data();
      nc_type stored_type = NC_NAT;
      size_t length = 0;
      check(nc_inq_attname(group, id, index, buffer.data()));
      check(nc_inq_att(group, id, name, &stored_type, &length));
      const at::ScalarType type = netcdf_type(group, stored_type).type;
      if (length == 0 || length > kMostSmallValues) {
        continue;
      }
      if (stored_type == NC_CHAR) {
        std::string text(length, '\0');
        check(nc_get_att_text(group, id, name, text.data()));
        found[name].text = text.substr(0, text.find('\0'));
      } else if (stored_type == NC_STRING) {
        for (const std::string& text :
             strings(length, [&](char** out) { return nc_get_att_string(group, id, name, out); })) {
          found[name].text += (found[name].text.empty() ? "" : " ") + text;
        }
      } else if (type != at::ScalarType::Undefined) {
        found[name].numbers = at::empty({static_cast<int64_t>(length)}, type);
        check(nc_get_att(group, id, name, found[name].numbers.data_ptr()));
      }
    }
    return found;
  }

  Variable describe(int group, int id, const std::string& prefix) const {
    NetcdfName name{};
    nc_type stored_type = NC_NAT;
    int rank = 0;
    check(nc_inq_var(group, id, name.data(), &stored_type, &rank, nullptr, nullptr));
    const NetcdfType type = netcdf_type(group, stored_type);
    Variable variable{.name = prefix + name.data(),
                      .type = type.type,
                      .attributes = attributes(group, id),
                      .default_fill = type.default_fill};
    std::vector<int> dimensions(rank);
    check(nc_inq_vardimid(group, id, dimensions.data()));
    int unlimited = -1;
    nc_inq_unlimdim(group, &unlimited);
    for (const int dimension : dimensions) {
      size_t size = 0;
      check(nc_inq_dim(group, dimension, name.data(), &size));
      variable.axes.push_back(
          {name.data(), static_cast<int64_t>(size), "", dimension == unlimited});
    }
    variable.is_coordinate = rank == 1 && variable.axes[0].name == base_name(variable.name);
    if (is_compressed(group, id)) {
      std::vector<size_t> chunk(rank);
      check(nc_inq_var_chunking(group, id, nullptr, chunk.data()));
      variable.compressed_chunk.assign(chunk.begin(), chunk.end());
    }
    const int64_t count = capped_product(variable.shape());
    const bool is_small = count > 0 && count <= kMostSmallValues;
    if (stored_type == NC_STRING && rank == 1 && is_small) {
      variable.texts =
          strings(count, [&](char** out) { return nc_get_var_string(group, id, out); });
    } else if (stored_type == NC_CHAR && rank == 2 && is_small) {
      std::string letters(count, '\0');
      check(nc_get_var_text(group, id, letters.data()));
      for (int64_t at = 0, width = variable.axes[1].size; at < count; at += width) {
        const std::string text = letters.substr(at, width);
        variable.texts.push_back(text.substr(0, text.find('\0')));
      }
      variable.axes.pop_back();
    }
    return variable;
  }

  void add_group(int group, const std::string& prefix, Listing& listing) const {
    int count = 0;
    check(nc_inq_nvars(group, &count));
    for (int id = 0; id < count; ++id) {
      listing.variables.push_back(describe(group, id, prefix));
    }
    check(nc_inq_grps(group, &count, nullptr));
    std::vector<int> children(count);
    check(nc_inq_grps(group, nullptr, children.data()));
    for (const int child : children) {
      NetcdfName name{};
      check(nc_inq_grpname(child, name.data()));
      add_group(child, prefix + name.data() + "/", listing);
    }
  }

  std::string path_;
  int64_t cache_bytes_;
  NetcdfId file_;
  std::map<std::string, std::pair<int, int>> ids_;
};

}  // namespace
}  // namespace vitpar::fields::stored

#endif

namespace vitpar::fields::stored {

Format netcdf_format() {
  Format format{.name = "NetCDF",
                .endings = {".nc", ".nc4", ".nc3", ".cdf", ".netcdf"},
                .packages = "libnetcdf-dev on Debian, or libnetcdf from conda-forge",
                .has_names = true};
#ifdef VITPAR_WITH_NETCDF
  format.open = [](const std::string& path, int64_t cache_bytes) -> std::unique_ptr<File> {
    return std::make_unique<NetcdfFile>(path, cache_bytes);
  };
  format.create = create_netcdf;
#endif
  return format;
}

}  // namespace vitpar::fields::stored
