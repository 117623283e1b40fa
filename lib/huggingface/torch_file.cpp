// Reads the files of torch.save: a pickle whose tensors are views of storages. Since PyTorch 1.6,
// each storage is a record of a zip archive. In older files, the storages follow the pickle.

#include <ATen/ATen.h>
#include <caffe2/serialize/inline_container.h>
#include <fmt/format.h>

#include <cstring>

#include "companions.h"
#include "pickle.h"
#include "vitpar/core/span.h"
#include "weight_files.h"

namespace vitpar::huggingface {
namespace {

using Pickled = Pickle::Kind;

constexpr std::string_view kOldTorchMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr size_t kLargestTorchPickle = 32 << 20;

struct TorchView {
  LazyTensor tensor;
  std::string storage;
  int64_t first = 0;  // in elements, like the strides
  std::vector<int64_t> strides;
};

at::ScalarType torch_type_named(const std::string& name) {
  static const std::map<std::string, at::ScalarType> kTypes{
      {"DoubleStorage", at::kDouble},
      {"FloatStorage", at::kFloat},
      {"HalfStorage", at::kHalf},
      {"BFloat16Storage", at::kBFloat16},
      {"ComplexFloatStorage", at::kComplexFloat},
      {"LongStorage", at::kLong},
      {"IntStorage", at::kInt},
      {"ShortStorage", at::kShort},
      {"CharStorage", at::kChar},
      {"ByteStorage", at::kByte},
      {"UntypedStorage", at::kByte},
      {"BoolStorage", at::kBool},
      {"float8_e4m3fn", at::kFloat8_e4m3fn},
      {"float8_e5m2", at::kFloat8_e5m2}};
  const auto found = kTypes.find(name.substr(name.rfind('.') + 1));
  require(found != kTypes.end(), "the tensor type ", io::json_excerpt(name), " is not supported");
  return found->second;
}

// The tensors that a pickle of a dict describes.
class TorchDict {
 public:
  explicit TorchDict(std::string_view& bytes) : pickle_(bytes) {
    const Pickle::Value& root = pickle_.root();
    const bool is_ordered =
        root.kind == Pickled::call && function_of(root) == "collections.OrderedDict";
    require(is_ordered || root.kind == Pickled::dict,
            "it holds something else than tensors by name; save the model's state_dict()");
    for (size_t i = is_ordered ? 2 : 0; i < root.items.size(); i += 2) {
      add(root, i);
    }
    if (is_ordered && !pickle_.item(root, 1).items.empty()) {  // Python 2 passed a list of pairs
      const Pickle::Value& pairs = pickle_.item(pickle_.item(root, 1), 0, Pickled::sequence);
      for (size_t i = 0; i < pairs.items.size(); ++i) {
        add(pickle_.item(pairs, i), 0);
      }
    }
  }

  const std::vector<TorchView>& views() const { return views_; }

  int64_t element_bytes(const std::string& storage) const {
    const auto found = storage_types_.find(storage);
    require(found != storage_types_.end(), "it stores more than tensors by name");
    return static_cast<int64_t>(c10::elementSize(found->second));
  }

 private:
  const std::string& function_of(const Pickle::Value& call) const {
    return pickle_.item(call, 0, Pickled::global).text;
  }

  int64_t size_at(const Pickle::Value& list, size_t index) const {
    const int64_t size = pickle_.item(list, index, Pickled::number).number;
    require(size >= 0, "it has a tensor with the size, stride or offset ", size);
    return size;
  }

  std::vector<int64_t> sizes_at(const Pickle::Value& arguments, size_t index) const {
    const Pickle::Value& list = pickle_.item(arguments, index, Pickled::sequence);
    require(list.items.size() <= checkpoint::kMostAxes, "it has a tensor of ", list.items.size(),
            " axes");
    std::vector<int64_t> sizes(list.items.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      sizes[i] = size_at(list, i);
    }
    return sizes;
  }

  // The key at `index`, and the value after it.
  void add(const Pickle::Value& items, size_t index) {
    const std::string& name = pickle_.item(items, index, Pickled::text).text;
    const Pickle::Value* call = &pickle_.item(items, index + 1);
    if (call->kind != Pickled::call) {
      return;  // not a tensor; transformers skips it too
    }
    if (function_of(*call).starts_with("torch._utils._rebuild_parameter")) {
      call = &pickle_.item(pickle_.item(*call, 1), 0, Pickled::call);
    }
    const Pickle::Value* arguments = &pickle_.item(*call, 1);
    std::string_view function = function_of(*call);
    if (function == "torch._tensor._rebuild_from_type_v2") {  // a tensor with attributes
      function = function_of(*arguments);
      arguments = &pickle_.item(*arguments, 2);
    }
    if (!function.starts_with("torch._utils._rebuild_tensor")) {
      throw InputError(fmt::format(
          "{} is not a dense tensor but a call of {}, and vitpar runs no code from a file",
          io::json_excerpt(name), io::json_excerpt(function)));
    }
    // The id holds "storage", the type, key, device and size and, in old files, a view's range.
    const Pickle::Value& id = pickle_.item(pickle_.item(*arguments, 0, Pickled::reference), 0);
    const std::string& storage = pickle_.item(id, 2, Pickled::text).text;
    require(name.size() + storage.size() <= 1024, "it has a tensor with too long a name");
    auto type = storage_types_[storage] = torch_type_named(pickle_.item(id, 1).text);
    if (function.ends_with("v3")) {
      type = torch_type_named(pickle_.item(*arguments, 6).text);
    }
    TorchView view{{name, sizes_at(*arguments, 2), type},
                   storage,
                   size_at(*arguments, 1),
                   sizes_at(*arguments, 3)};
    const bool is_part = id.items.size() > 5 && pickle_.item(id, 5).kind == Pickled::sequence;
    const int64_t start = is_part ? size_at(pickle_.item(id, 5), 1) : 0;
    require(view.strides.size() == view.tensor.shape.size() &&
                !__builtin_add_overflow(view.first, start, &view.first),
            "it describes ", io::json_excerpt(name), " wrongly");
    views_.push_back(std::move(view));
  }

  Pickle pickle_;
  std::vector<TorchView> views_;
  std::map<std::string, at::ScalarType> storage_types_;
};

// `storage` is a byte range of the file. Only the range that the view touches is ever read.
LazyTensor lazy_torch_view(const std::filesystem::path& path, const TorchView& view, Span storage,
                           bool big_endian) {
  LazyTensor tensor = view.tensor;
  const auto width = static_cast<int64_t>(c10::elementSize(tensor.type));
  const auto file_bytes = static_cast<int64_t>(file_size(path));
  require(storage.end <= file_bytes, "it is cut short");
  const int64_t room = storage.size() / width - view.first;
  int64_t reach = tensor.bytes() == 0 ? 0 : 1;
  // A stride of 0 lets a small file claim any size.
  bool fits = reach <= room && tensor.bytes() <= file_bytes;
  for (size_t axis = 0; fits && reach > 0 && axis < tensor.shape.size(); ++axis) {
    const int64_t steps = tensor.shape[axis] - 1;
    fits = steps == 0 || view.strides[axis] <= (room - reach) / steps;
    reach += fits ? steps * view.strides[axis] : 0;
  }
  require(fits, io::json_excerpt(tensor.name), " is larger than its storage");
  tensor.make = [=, start = storage.begin + view.first * width] {
    auto bytes = checkpoint::read_bytes(path, start, reach * width);
    bytes = big_endian ? bytes.view({reach, width}).flip(1).flatten() : bytes;
    return bytes.view(view.tensor.type).as_strided(view.tensor.shape, view.strides).contiguous();
  };
  return tensor;
}

std::vector<LazyTensor> list_torch_archive(const std::filesystem::path& path,
                                           std::string_view file) {
  caffe2::serialize::PyTorchStreamReader archive(path.string());
  const auto record = [&](const std::string& name) {
    require(archive.hasRecord(name), "it lacks the record ", io::json_excerpt(name));
    require(archive.getRecordSize(name) <= kLargestTorchPickle, "its ", name, " is too large");
    const auto [bytes, size] = archive.getRecord(name);
    return std::string(static_cast<const char*>(bytes.get()), size);
  };
  const bool big_endian = archive.hasRecord("byteorder") && record("byteorder") == "big";
  const std::string pickle = record("data.pkl");
  std::string_view unread = pickle;
  const TorchDict dict(unread);
  std::vector<LazyTensor> tensors;
  for (const TorchView& view : dict.views()) {
    const std::string name = "data/" + view.storage;
    require(archive.hasRecord(name), "it lacks the record ", io::json_excerpt(name));
    // transformers maps these records, so it cannot read compressed ones either.
    require(
        file.substr(archive.getRecordHeaderOffset(name) + 8, 2) == std::string_view("\0\0", 2),
        "it was compressed after torch.save wrote it; load it with torch.load and save it anew");
    const size_t begin = archive.getRecordOffset(name);
    const size_t size = archive.getRecordSize(name);
    require(begin <= file.size() && size <= file.size(), "it is cut short");
    const Span storage{static_cast<int64_t>(begin), static_cast<int64_t>(begin + size)};
    tensors.push_back(lazy_torch_view(path, view, storage, big_endian));
  }
  return tensors;
}

std::vector<LazyTensor> list_old_torch_file(const std::filesystem::path& path,
                                            std::string_view file) {
  std::string_view unread = file;
  require(file.starts_with('\x80') && Pickle(unread).root().text == kOldTorchMagic,
          "torch.save did not write it; a clone without Git LFS has only a pointer there");
  const Pickle version(unread);
  const Pickle machine(unread);  // unused: the storages are little-endian on any machine
  const TorchDict dict(unread);
  const Pickle keys(unread);
  std::map<std::string, Span> storages;
  for (size_t i = 0; i < keys.root().items.size(); ++i) {
    const std::string& key = keys.item(keys.root(), i, Pickled::text).text;
    const int64_t width = dict.element_bytes(key);
    int64_t count = 0;
    require(unread.size() >= sizeof count, "it is cut short");
    std::memcpy(&count, unread.data(), sizeof count);
    unread.remove_prefix(sizeof count);
    require(count >= 0 && count <= std::ssize(unread) / width, "it is cut short");
    storages[key] = Span{0, count * width}.shifted(std::ssize(file) - std::ssize(unread));
    unread.remove_prefix(count * width);
  }
  std::vector<LazyTensor> tensors;
  for (const TorchView& view : dict.views()) {
    tensors.push_back(lazy_torch_view(path, view, storages[view.storage], /*big_endian=*/false));
  }
  return tensors;
}

}  // namespace

std::vector<LazyTensor> list_torch_file(const std::filesystem::path& path) {
  const io::MappedFile file(path);
  const std::string failure = fmt::format("cannot use {}: ", path.string());
  try {
    return file.bytes().starts_with("PK") ? list_torch_archive(path, file.bytes())
                                          : list_old_torch_file(path, file.bytes());
  } catch (const InputError& cause) {
    throw InputError(failure + cause.what());
  } catch (const std::exception&) {  // LibTorch's messages come with a trace of the stack
    throw InputError(failure + "its zip archive is cut short, damaged or not torch.save's");
  }
}

}  // namespace vitpar::huggingface
