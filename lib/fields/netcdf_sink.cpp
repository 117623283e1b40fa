// Writes NetCDF-4 files, uncompressed.

#ifdef VITPAR_WITH_NETCDF

#include <fmt/format.h>
#include <netcdf.h>

#include <algorithm>
#include <map>
#include <utility>

#include "netcdf_calls.h"
#include "stored.h"
#include "vitpar/core/error.h"

namespace vitpar::fields::stored {
namespace {

class NetcdfSink : public Sink {
 public:
  NetcdfSink(std::string path, io::OutputFile& file, const Listing& listing)
      : path_(std::move(path)) {
    const LibraryLock lock;
    check(file_.create(file.partial_path()), "the file");
    check(nc_set_fill(file_.get(), NC_NOFILL, nullptr), "the file");
    put_attributes(NC_GLOBAL, listing.attributes);
    for (const Variable& variable : listing.variables) {
      define(variable);
    }
    check(nc_enddef(file_.get()), "the header");
    for (const Variable& variable : listing.variables) {
      std::vector<const char*> texts(variable.texts.size());
      std::ranges::transform(variable.texts, texts.begin(),
                             [](auto& text) { return text.c_str(); });
      if (!texts.empty()) {
        check(nc_put_var_string(file_.get(), ids_.at(variable.name), texts.data()), variable.name);
      }
    }
  }

  void write(const std::string& variable, const Box& box, const at::Tensor& values) override {
    const LibraryLock lock;
    const NetcdfBox part(box);
    check(nc_put_vara(file_.get(), ids_.at(variable), part.start.data(), part.count.data(),
                      values.const_data_ptr()),
          variable);
  }
  void close() override { check(file_.close(), "the end"); }

 private:
  void check(int status, const std::string& what) const {
    if (status != NC_NOERR) {
      throw Error(fmt::format("cannot write {} of {}: {}", what, path_, nc_strerror(status)));
    }
  }

  static nc_type id_of(at::ScalarType type) {
    const auto* found = std::ranges::find(kNetcdfTypes, type, &NetcdfType::type);
    return found == kNetcdfTypes.end() ? NC_STRING : found->id;
  }

  void define(const Variable& variable) {
    std::vector<int> dimensions;
    for (const Axis& axis : variable.axes) {
      int& id = dimensions.emplace_back();
      if (nc_inq_dimid(file_.get(), axis.name.c_str(), &id) != NC_NOERR) {
        check(nc_def_dim(file_.get(), axis.name.c_str(), axis.size, &id), axis.name);
      }
    }
    std::string name = variable.name;
    std::ranges::replace(name, '/', '_');
    check(nc_def_var(file_.get(), name.c_str(), id_of(variable.type),
                     static_cast<int>(dimensions.size()), dimensions.data(), &ids_[variable.name]),
          variable.name);
    put_attributes(ids_[variable.name], variable.attributes);
  }

  void put_attributes(int id, const Attributes& attributes) const {
    for (const auto& [name, value] : attributes) {
      const auto& [text, numbers] = value;
      check(numbers.defined()
                ? nc_put_att(file_.get(), id, name.c_str(), id_of(numbers.scalar_type()),
                             numbers.numel(), numbers.const_data_ptr())
                : nc_put_att_text(file_.get(), id, name.c_str(), text.size(), text.data()),
            "the attribute " + name);
    }
  }

  std::string path_;
  NetcdfId file_;
  std::map<std::string, int> ids_;
};

}  // namespace

std::unique_ptr<Sink> create_netcdf(const std::string& path, io::OutputFile& file,
                                    const Listing& listing) {
  return std::make_unique<NetcdfSink>(path, file, listing);
}

}  // namespace vitpar::fields::stored

#endif
