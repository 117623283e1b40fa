// A manifest's checksum shows damage, but not a wrong edit or another writer's mistake.

#include <c10/util/accumulate.h>

#include "../data/json_fields.h"
#include "manifest.h"

namespace vitpar::checkpoint {
namespace {

std::vector<int64_t> sizes_field(const nlohmann::json& object, std::string_view key) {
  require(data::json_member(object, key).is_array(), "it lacks the list ", key);
  std::vector<int64_t> sizes;
  double product = 1;
  for (const auto& value : data::json_list(object, key)) {
    sizes.push_back(data::json_as<int64_t>(value, key));
    product *= key == "shape" ? std::max(static_cast<double>(sizes.back()), 1.0) : 1.0;
    require(sizes.back() >= 0 && product < 1e15, "its ", key, " cannot hold ", sizes.back());
  }
  return sizes;
}

// Each piece lies within its tensor and its file, and together they have all of its elements. So
// nothing that is read is larger than the files.
void check_stored_tensor(const nlohmann::json& tensor, const nlohmann::json& files) {
  const auto shape = sizes_field(tensor, "shape");
  const auto width = static_cast<int64_t>(
      c10::elementSize(type_named(data::json_field<std::string>(tensor, "dtype"))));
  int64_t missing = c10::multiply_integers(shape);
  require(tensor.contains("pieces") && tensor["pieces"].is_array(), "it lacks the list pieces");
  for (const auto& piece : tensor["pieces"]) {
    const auto box = sizes_field(piece, "shape");
    const auto offset = sizes_field(piece, "offset");
    bool fits = box.size() == shape.size() && offset.size() == shape.size();
    for (size_t dim = 0; fits && dim < shape.size(); ++dim) {
      fits = offset[dim] <= shape[dim] - box[dim];
    }
    require(fits, "a piece lies outside the shape");
    const int64_t bytes = c10::multiply_integers(box) * width;
    const auto file = data::json_field<std::string>(piece, "file");
    require(files.contains(file) &&
                count_field(piece, "start") + bytes <= count_field(files[file], "bytes"),
            "a piece lies outside the files");
    require(std::ssize(sizes_field(piece, "crc32")) == (bytes + kBlockBytes - 1) / kBlockBytes,
            "a piece lacks a checksum, or has one too many");
    data::json_field<std::string>(piece, "key");
    missing = std::max<int64_t>(missing - bytes / width, 0);
  }
  require(missing == 0, "it lists no piece for a part");
}

}  // namespace

int64_t count_field(const nlohmann::json& object, std::string_view key,
                    std::optional<int64_t> otherwise) {
  const auto count = otherwise ? data::json_field(object, key, *otherwise)
                               : data::json_field<int64_t>(object, key);
  // Sums and products of counts must not overflow.
  require(count >= 0 && count < int64_t{1} << 56, "its ", key, " cannot be ", count);
  return count;
}

void check_manifest(const nlohmann::json& manifest) {
  const auto format = data::json_field<int64_t>(manifest, "format");
  require(format >= 1 && format <= kFormat, "it has format ", format,
          ", and this vitpar reads formats up to ", kFormat, "; use a later version");
  for (const char* key : {"files", "tensors"}) {
    require(data::json_member(manifest, key).is_object(), "it lacks the object ", key);
  }
  for (const auto& file : manifest["files"]) {
    require(count_field(file, "header_bytes") <= count_field(file, "bytes"),
            "a file's header is longer than the file");
    count_field(file, "crc32");
  }
  for (const auto& [name, tensor] : manifest["tensors"].items()) {
    try {
      check_stored_tensor(tensor, manifest["files"]);
    } catch (const InputError& cause) {
      throw InputError(concat(cause.what(), " of ", data::printable(name.substr(0, 200))));
    }
  }
}

}  // namespace vitpar::checkpoint
