// Writes HDF5 files, with a label on every axis and the coordinates as dimension scales.

#ifdef VITPAR_WITH_HDF5

#include <fmt/format.h>
#include <hdf5_hl.h>

#include <algorithm>
#include <map>

#include "hdf5_calls.h"
#include "stored.h"
#include "vitpar/core/error.h"

namespace vitpar::fields::stored {
namespace {

class Hdf5Sink : public Sink {
 public:
  Hdf5Sink(std::string path, io::OutputFile& file, const Listing& listing)
      : path_(std::move(path)) {
    const LibraryLock lock;
    file_ = owned(H5Fcreate(file.partial_path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT),
                  "the file");
    put_attributes(file_, listing.attributes);
    for (const Variable& variable : listing.variables) {
      define(variable);
    }
    for (const Variable& variable : listing.variables) {
      const hid_t dataset = datasets_.at(variable.name);
      for (unsigned index = 0; index < variable.axes.size(); ++index) {
        const Axis& axis = variable.axes[index];
        check(H5DSset_label(dataset, index, axis.name.c_str()), variable.name);
        if (!axis.coordinate.empty() && axis.coordinate != variable.name) {
          check(H5DSattach_scale(dataset, datasets_.at(axis.coordinate), index), variable.name);
        }
      }
    }
  }

  void write(const std::string& variable, const Box& box, const at::Tensor& values) override {
    const LibraryLock lock;
    const hid_t dataset = datasets_.at(variable);
    check(H5Dwrite(dataset, hdf5_type(values.scalar_type()), hdf5_space(box_sizes(box)),
                   hdf5_selection(dataset, box), H5P_DEFAULT, values.const_data_ptr()),
          variable);
  }

  void close() override {
    const LibraryLock lock;
    for (auto& [name, dataset] : datasets_) {
      check(dataset.close(), name);
    }
    check(file_.close(), "the end");
  }

 private:
  void check(int64_t status, const std::string& what) const {
    if (status < 0) {
      throw Error(fmt::format("cannot write {} of {}: {}", what, path_, hdf5_cause()));
    }
  }
  Hdf5Id owned(hid_t id, const std::string& what) const {
    check(id, what);
    return Hdf5Id(id);
  }

  void define(const Variable& variable) {
    const std::string& name = variable.name;
    const Hdf5Id links(H5Pcreate(H5P_LINK_CREATE));
    H5Pset_create_intermediate_group(links, 1);
    const Hdf5Id type = hdf5_type(variable.type);
    const Hdf5Id& dataset = datasets_[name] =
        owned(H5Dcreate2(file_, name.c_str(), type, hdf5_space(variable.shape()), links,
                         H5P_DEFAULT, H5P_DEFAULT),
              name);
    put_attributes(dataset, variable.attributes);
    if (variable.axes.size() == 1 && variable.axes[0].coordinate == name) {
      check(H5DSset_scale(dataset, name.c_str()), name);
    }
    std::vector<const char*> texts(variable.texts.size());
    std::ranges::transform(variable.texts, texts.begin(), [](auto& text) { return text.c_str(); });
    if (!texts.empty()) {
      check(
          H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<void*>(texts.data())),
          name);
    }
  }

  void put_attributes(hid_t object, const Attributes& attributes) const {
    constexpr size_t kMostBytes = 60000;  // what an object's header has room for
    for (const auto& [name, value] : attributes) {
      const at::Tensor& numbers = value.numbers;
      const bool is_text = !numbers.defined();
      if (!is_text && numbers.nbytes() > kMostBytes) {
        continue;
      }
      const char* text = value.text.c_str();
      const Hdf5Id type = hdf5_type(is_text ? at::ScalarType::Undefined : numbers.scalar_type());
      const Hdf5Id space =
          hdf5_space(is_text || numbers.numel() == 1 ? Sizes{} : Sizes{numbers.numel()});
      const Hdf5Id attribute =
          owned(H5Acreate2(object, name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT), name);
      check(H5Awrite(attribute, type,
                     is_text ? static_cast<const void*>(&text) : numbers.const_data_ptr()),
            name);
    }
  }

  std::string path_;
  Hdf5Id file_;
  std::map<std::string, Hdf5Id> datasets_;
};

}  // namespace

std::unique_ptr<Sink> create_hdf5(const std::string& path, io::OutputFile& file,
                                  const Listing& listing) {
  return std::make_unique<Hdf5Sink>(path, file, listing);
}

}  // namespace vitpar::fields::stored

#endif
