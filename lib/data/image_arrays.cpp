// Datasets that keep each split in one array: IDX files, CIFAR's binary batches and .npy files.

#include "image_arrays.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <optional>
#include <set>

#include "image_set.h"
#include "io/files.h"
#include "token_file.h"
#include "vitpar/core/error.h"
#include "vitpar/ops/softmax_shard.h"

namespace vitpar::data {
namespace {

constexpr int64_t kMostClasses = 1 << 24;
constexpr int64_t kMostUsualClasses = 1 << 15;

// Hashes a tensor's whole storage or, if that is large, evenly spaced blocks of it.
uint64_t fingerprint_of_memory(const at::Tensor& values, uint64_t hash) {
  constexpr size_t kBlockBytes = 1 << 18, kMostBlocks = 1024;
  const auto* bytes = static_cast<const uint8_t*>(values.storage().data());
  const size_t size = values.storage().nbytes();
  const size_t step = std::max(kBlockBytes, size / kMostBlocks);
  for (size_t at = 0; at < size; at += step) {
    hash = scramble(hash + crc32_z(0, bytes + at, std::min(kBlockBytes, size - at)));
  }
  return hash;
}

at::Tensor as_byte_tensor(std::string bytes, at::IntArrayRef shape) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return at::from_blob(owner->data(), shape, [owner](void* /*data*/) {}, at::kByte);
}

// MNIST's format, gzipped or not.
at::Tensor read_idx_array(const std::string& path) {
  constexpr int kUnsignedByte = 8;
  io::GzipReader reader(path);
  const std::string magic = reader.read(4);  // 0, 0, type, axes
  require(magic.size() == 4 && magic[0] == 0 && magic[1] == 0, path,
          " is not an IDX file: it does not start with two zero bytes, a type and a rank");
  require(magic[2] == kUnsignedByte, path, " has the IDX type code ", int{magic[2]},
          "; only unsigned bytes, code ", kUnsignedByte, ", are read");
  std::vector<int64_t> shape;
  int64_t total = 1;
  for (int axis = 0; axis < static_cast<uint8_t>(magic[3]); ++axis) {
    const std::string big_endian = reader.read(4);
    require(big_endian.size() == 4, path, " ends within its header");
    int64_t size = 0;
    for (const uint8_t byte : big_endian) {
      size = (size << 8) | byte;
    }
    require(size > 0 && !__builtin_mul_overflow(total, size, &total), path,
            " is empty or damaged: its axis ", axis, " has size ", size);
    shape.push_back(size);
  }
  std::string values = reader.read(total);
  require(std::ssize(values) == total, path, " is cut short: its header promises ", total,
          " values, and it has ", values.size());
  // Reading to the end also makes zlib verify the checksum.
  require(reader.read(1).empty(), path, " has more than the ", total,
          " values that its header promises");
  return as_byte_tensor(std::move(values), shape);
}

// One spelling for a file's many names: "Train-images.idx3-ubyte.gz" is "-train-images-idx3-ubyte".
std::string canonical_name(const std::filesystem::path& file) {
  std::string name = "-" + io::lower_case(file.filename());
  std::ranges::replace_if(name, [](char letter) { return letter == '.' || letter == '_'; }, '-');
  return name.ends_with("-gz") ? name.substr(0, name.size() - 3) : name;
}

}  // namespace

// An unpacked file sorts before its gzipped twin, and so wins.
std::optional<std::string> find_array_file(const std::vector<std::filesystem::path>& files,
                                           Split split, std::string_view kind) {
  std::optional<std::string> found;
  for (const auto& file : files) {
    const std::string name = canonical_name(file);
    const auto names_split = [&](const std::string& word) {
      const std::string stem = fmt::format("-{}-{}", word, kind);
      return name.ends_with(stem + "-npy") ||
             (name.ends_with("-ubyte") && name.find(stem + "-idx") != std::string::npos);
    };
    if (std::ranges::any_of(words_for(split), names_split) && is_regular_file(file)) {
      found = found.value_or(file.string());
      require(canonical_name(*found) == name, "both ", *found, " and ", file.string(), " hold ",
              name_of(split), " ", kind, "; keep one set in a folder");
    }
  }
  return found;
}

namespace {

class ImageArrays final : public ImageSet {
 public:
  explicit ImageArrays(const ImageOptions& options) : options_(options) {
    info_.name = options.folder;
    const auto files = io::list_folder(options.folder);
    for (const Split split : kSplits) {
      const auto images = find_array_file(files, split, "images");
      const auto labels =
          options.needs_labels ? find_array_file(files, split, "labels") : std::nullopt;
      if (!images && !labels) {
        continue;
      }
      require(images && (labels || !options.needs_labels), options.folder, " has ",
              images ? *images : *labels, " but no file of ", name_of(split),
              images ? " labels" : " images");
      Part part{*images, with_all_axes(*images, read_array(*images), options)};
      if (labels) {
        const StoredArray numbers = read_array(*labels);
        add_labels(part, *labels, numbers.native(numbers.values));
      }
      add(split, part);
    }
    if (is_empty()) {
      add_cifar();
    }
    require(is_empty() || info_.sizes[0] > 0 || options.known_classes, options.folder,
            " has no file of train images");
  }

  bool is_empty() const { return info_.format.empty(); }

  int64_t label(Split split, int64_t item) const override {
    const at::Tensor& labels = parts_[index_of(split)].labels;
    return labels.defined() ? labels.const_data_ptr<int64_t>()[item] : ops::kIgnoreTarget;
  }
  Picture open(Split split, int64_t item) const override {
    return parts_[index_of(split)].images.picture(item);
  }
  std::string locate(Split split, int64_t item) const override {
    return fmt::format("{}, image {}", parts_[index_of(split)].path, item);
  }

  std::vector<int64_t> train_groups() const override {
    std::set<int64_t> seen;
    std::vector<int64_t> groups;
    for (int64_t item = 0; item < info_.sizes[0]; ++item) {
      const int64_t own = label(Split::train, item);
      if (!seen.insert(own).second && own != groups.back()) {
        return {};
      }
      groups.push_back(own);
    }
    return seen.size() > 1 ? groups : std::vector<int64_t>();
  }

  uint64_t fingerprint() const override {
    const auto& [path, images, labels] = parts_[0];
    const at::Tensor& values = images.array.values;
    uint64_t hash = fingerprint_of(io::bytes_of<int64_t>(values.sizes()), values.element_size());
    if (labels.defined()) {
      hash = fingerprint_of(io::bytes_of<int64_t>({labels.const_data_ptr<int64_t>(),
                                                   static_cast<size_t>(labels.numel())}),
                            hash);
    }
    return fingerprint_of_memory(values, hash);
  }

 private:
  struct Part {
    std::string path;
    ArrayAxes images;
    at::Tensor labels;  // undefined if none are needed
  };

  StoredArray read_array(const std::string& path) {
    const bool is_npy = io::lower_case(path).ends_with(".npy");
    info_.format = is_npy ? ".npy arrays" : "IDX files";
    return is_npy ? open_npy(path) : StoredArray{read_idx_array(path)};
  }

  // A record is the labels, of which the last is the finest, and then a plane for each colour.
  void add_cifar() {
    const std::filesystem::path folder = options_.folder;
    const bool hundred = exists(folder / "train.bin");
    if (!hundred && !exists(folder / "data_batch_1.bin")) {
      return;
    }
    info_.format = hundred ? "CIFAR-100 batches" : "CIFAR-10 batches";
    info_.classes = hundred ? 100 : 10;
    const int64_t label_bytes = hundred ? 2 : 1;
    const int64_t record = label_bytes + int64_t{3} * 32 * 32;
    for (const Split split : {Split::train, Split::test}) {
      const bool batches = !hundred && split == Split::train;
      std::string bytes;
      std::string path;
      for (int batch = 1; batch <= (batches ? 5 : 1); ++batch) {
        path =
            folder / (batches ? fmt::format("data_batch_{}.bin", batch)
                              : fmt::format("{}{}.bin", name_of(split), hundred ? "" : "_batch"));
        const io::MappedFile file(path);
        require(!file.bytes().empty() && file.bytes().size() % record == 0, path,
                " is cut short, or is not made of CIFAR's records of ", record, " bytes");
        for (int64_t at = label_bytes - 1; at < std::ssize(file.bytes()); at += record) {
          require(static_cast<uint8_t>(file.bytes()[at]) < info_.classes, path, ": record ",
                  at / record, " has no valid label");
        }
        bytes += file.bytes();
      }
      const int64_t count = std::ssize(bytes) / record;
      const auto records = as_byte_tensor(std::move(bytes), {count, record});
      path = batches ? (folder / "data_batch_*.bin").string() : path;
      const auto pixels = records.slice(1, label_bytes).unflatten(1, {3, 32, 32}).movedim(1, -1);
      Part part{path, with_all_axes(path, {pixels}, options_)};
      if (options_.needs_labels) {
        add_labels(part, path, records.select(1, label_bytes - 1));
      }
      add(split, part);
    }
  }

  void add(Split split, const Part& part) {
    const auto& [path, axes, labels] = part;
    const at::Tensor& images = axes.array.values;
    const auto extent = as_sides(axes.extent(), axes.is_volume);
    const bool bounded = images.scalar_type() == at::kByte;
    if (info_.extent.empty()) {
      info_.extent = extent;
      info_.channels = images.size(4);
      info_.bounded = bounded;
    }
    require(extent == info_.extent && images.size(4) == info_.channels && bounded == info_.bounded,
            "the images in ", path, " differ in size or type from the train images: they are ",
            describe_image(extent, images.size(4)), bounded ? ", of bytes" : ", not of bytes",
            ", and those are ", describe_image(info_.extent, info_.channels),
            info_.bounded ? ", of bytes" : ", not of bytes");
    const size_t place = claim_place(split);
    info_.sizes[place] = images.size(0);
    parts_[place] = part;
  }

  void add_labels(Part& part, const std::string& labels_path, const at::Tensor& stored_labels) {
    const std::string& path = part.path;
    const at::Tensor& images = part.images.array.values;
    require(stored_labels.dim() > 0 && stored_labels.numel() == stored_labels.size(0), labels_path,
            " has the shape ", stored_labels.sizes(), "; labels are one class number per image");
    require(images.size(0) == stored_labels.size(0), path, " has ", images.size(0), " images, but ",
            labels_path, " has ", stored_labels.size(0), " labels");
    const auto exact = stored_labels.flatten().to(at::kDouble);
    const auto wrong = exact.ne(exact.clamp(0, kMostClasses - 1).round()).nonzero();
    if (wrong.numel() > 0) {
      const auto item = wrong[0].item<int64_t>();
      throw InputError(fmt::format("{}: label {} is {}, which is no class number from 0 to {}",
                                   labels_path, item, exact[item].item<double>(),
                                   kMostClasses - 1));
    }
    const int64_t largest = exact.max().item<int64_t>();
    require(info_.sizes[0] == 0 || largest < std::max(info_.classes, options_.classes.value_or(0)),
            labels_path, " has the label ", largest, ", but the train labels end at ",
            info_.classes - 1, "; if that is meant, give --num-classes");
    // A single wrong label would otherwise create a classifier head that exhausts memory.
    require(largest < std::max({kMostUsualClasses, images.size(0), options_.classes.value_or(0)}),
            labels_path, " has the label ", largest, " among only ", images.size(0),
            " images; if that many classes are meant, give --num-classes");
    info_.classes = std::max(info_.classes, largest + 1);
    part.labels = exact.to(at::kLong).contiguous();
  }

  ImageOptions options_;
  std::array<Part, 3> parts_;
};

}  // namespace

std::unique_ptr<ImageSet> open_image_arrays(const ImageOptions& options) {
  auto set = std::make_unique<ImageArrays>(options);
  return set->is_empty() ? nullptr : std::move(set);
}

}  // namespace vitpar::data
