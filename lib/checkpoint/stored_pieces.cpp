// Reads only the blocks that a slice needs, verifies them, and holds files open against pruning.

#include "stored_pieces.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <torch/csrc/autograd/variable.h>
#include <unistd.h>

#include "io/files.h"
#include "manifest.h"

namespace vitpar::checkpoint {
namespace {

// Every rank opens the checkpoint, so more files than this stay open only if a run may prune them.
constexpr size_t kFilesAlwaysHeld = 256;
constexpr size_t kMostStoredAxes = 16;

int64_t stored_count(const nlohmann::json& value) {
  require(value.is_number_unsigned() && value.get<uint64_t>() < uint64_t{1} << 60,
          "a size, an offset or a checksum is not a whole number from 0 to 2^60");
  return value;
}

std::vector<int64_t> stored_counts(const nlohmann::json& list) {
  require(list.is_array(), "a shape, an offset or the checksums are not a list");
  std::vector<int64_t> counts(list.size());
  std::ranges::transform(list, counts.begin(), stored_count);
  return counts;
}

// Whether a run is saving into `folder`, judged by the lock that its `Saver` holds.
bool is_run_live(const std::filesystem::path& folder) {
  const int lock = ::open((folder / ".lock").c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (lock < 0) {
    return false;
  }
  const bool is_free = ::flock(lock, LOCK_SH | LOCK_NB) == 0;
  ::close(lock);
  return !is_free;
}

// Returns how many files may be held open: at most half of the limit, which is raised if need be.
size_t descriptors_to_spare(size_t wanted) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur / 2 < wanted) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);
  }
  return std::min<size_t>(wanted, limit.rlim_cur / 2);
}

}  // namespace

class StoredPieces::Reader {
 public:
  // Without O_NONBLOCK, a pipe of that name would wait for its writer.
  explicit Reader(std::string name)
      : path(std::move(name)),
        descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    check(descriptor_ >= 0);
  }
  ~Reader() { ::close(descriptor_); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  int64_t size() const {
    struct stat status{};
    check(::fstat(descriptor_, &status) == 0);
    require(S_ISREG(status.st_mode), path, " is not a regular file");
    return status.st_size;
  }

  // Returns the bytes' checksum.
  uint32_t read(int64_t offset, int64_t count, char* out) const {
    for (int64_t done = 0; done < count;) {
      const ssize_t got = ::pread(descriptor_, out + done, count - done, offset + done);
      check(got >= 0);
      require(got > 0, path, " is cut short");
      done += got;
    }
    return io::checksum({out, static_cast<size_t>(count)});
  }

  const std::string path;

 private:
  void check(bool succeeded) const {
    if (!succeeded) {
      const std::string cause = std::generic_category().message(errno);
      throw InputError(fmt::format("cannot read {}: {}", path, cause));
    }
  }

  int descriptor_;
};

StoredPieces::StoredPieces(std::filesystem::path folder, const nlohmann::json& manifest)
    : folder_(std::move(folder)) {
  try {
    require(manifest.at("files").is_object() && manifest.at("tensors").is_object(),
            "the files and the tensors are not listed by name");
    for (const auto& [name, entry] : manifest.at("files").items()) {
      const File file{stored_count(entry.at("bytes")), stored_count(entry.at("header_bytes")),
                      stored_count(entry.at("crc32"))};
      require(name.find_first_of(std::string_view("/\0", 2)) == std::string::npos, "the file ",
              name, " is outside the checkpoint");
      require(file.header_bytes <= file.bytes, name, " is shorter than its header");
      files_[name] = file;
    }
    for (const auto& [name, entry] : manifest.at("tensors").items()) {
      tensors_[name] = parse_tensor(name, entry);
    }
  } catch (const InputError& cause) {
    // The cause may quote a name from the file, which a terminal must not obey.
    std::string text = cause.what();
    std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
    throw InputError(fmt::format("cannot use {}: {}", (folder_ / kManifestName).string(), text));
  }
  hold_files();
}

StoredPieces::Tensor StoredPieces::parse_tensor(const std::string& name,
                                                const nlohmann::json& entry) {
  Tensor tensor{stored_counts(entry.at("shape")), type_named(entry.at("dtype"))};
  const size_t axes = tensor.shape.size();
  require(axes <= kMostStoredAxes && std::ranges::count(tensor.shape, 0) == 0, name,
          " has no elements, or more than ", kMostStoredAxes, " axes");
  int64_t missing = LazyTensor{name, tensor.shape, tensor.type}.bytes();
  for (const auto& listed : entry.at("pieces")) {
    Piece piece{listed.at("file"),
                listed.at("key"),
                stored_count(listed.at("start")),
                stored_counts(listed.at("offset")),
                stored_counts(listed.at("shape")),
                stored_counts(listed.at("crc32"))};
    bool is_inside = piece.offset.size() == axes && piece.shape.size() == axes;
    for (size_t dim = 0; is_inside && dim < axes; ++dim) {
      is_inside = piece.shape[dim] > 0 && piece.offset[dim] + piece.shape[dim] <= tensor.shape[dim];
    }
    require(is_inside, "a piece of ", name, " is not inside it");
    const int64_t bytes = LazyTensor{name, piece.shape, tensor.type}.bytes();
    const auto file = files_.find(piece.file);
    require(file != files_.end() && bytes <= file->second.bytes - piece.start &&
                bytes <= file->second.bytes - file->second.claimed_bytes,
            "a piece of ", name, " is not inside a listed file");
    require(std::ssize(piece.checksums) == ceil_div(bytes, kBlockBytes), "a piece of ", name,
            " has not one checksum for each block");
    require(bytes <= missing, "pieces of ", name, " overlap");
    file->second.claimed_bytes += bytes;
    missing -= bytes;
    tensor.pieces.push_back(std::move(piece));
  }
  require(missing == 0, "it lists no piece for a part of ", name);
  return tensor;
}

// A file that is not held is opened whenever it is read, and any error comes then.
void StoredPieces::hold_files() {
  if (files_.size() > kFilesAlwaysHeld && !is_run_live(folder_ / "..")) {
    return;
  }
  size_t left = descriptors_to_spare(files_.size());
  for (auto file = files_.begin(); left > 0; ++file, --left) {
    try {
      file->second.held = std::make_shared<const Reader>(path_of(file->first));
    } catch (const InputError&) {
      return;
    }
  }
}

void StoredPieces::close_files() {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, file] : files_) {
    file.held.reset();
  }
}

int64_t StoredPieces::file_bytes() const {
  uint64_t total = 0;  // unsigned, as a file that no piece is in may claim any size
  for (const auto& [name, file] : files_) {
    total += file.bytes;
  }
  return static_cast<int64_t>(total);
}

std::filesystem::path StoredPieces::path_of(const std::string& file) const {
  return folder_ / file;
}

std::shared_ptr<const StoredPieces::Reader> StoredPieces::checked_file(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  File& file = files_.at(name);
  auto reader = file.held ? file.held : std::make_shared<const Reader>(path_of(name));
  if (!file.is_sound) {
    require(reader->size() == file.bytes, reader->path, " is damaged: it has ", reader->size(),
            " bytes, and was written with ", file.bytes);
    std::string header(file.header_bytes, 0);
    require(reader->read(0, file.header_bytes, header.data()) == file.checksum, reader->path,
            " is damaged: its header does not match its checksum");
    file.is_sound = true;
  }
  return reader;
}

const StoredPieces::Tensor& StoredPieces::tensor_named(const std::string& name) const {
  const auto found = tensors_.find(name);
  require(found != tensors_.end(), "the checkpoint ", folder_.string(), " has no ", name);
  return found->second;
}

void StoredPieces::read_blocks(const Piece& piece, int64_t first, const at::Tensor& out) {
  const auto file = checked_file(piece.file);
  const auto size = static_cast<int64_t>(out.nbytes());
  auto* bytes = static_cast<char*>(out.data_ptr());
  at::parallel_for(0, ceil_div(size, kBlockBytes), 1, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t at = block * kBlockBytes;
      const uint32_t sum = file->read(piece.start + first * kBlockBytes + at,
                                      std::min(kBlockBytes, size - at), bytes + at);
      require(sum == piece.checksums[first + block], file->path, " is damaged: ", piece.key,
              " does not match its checksum");
    }
  });
}

at::Tensor StoredPieces::read_rows(const Piece& piece, at::ScalarType type, Span rows) {
  checked_file(piece.file);  // so that a false shape cannot cause a huge allocation
  LazyTensor box{piece.key, piece.shape, type};
  const int64_t size = box.bytes();
  const int64_t row_bytes =
      box.shape.empty() ? size : size / std::exchange(box.shape[0], rows.size());
  const Span wanted{rows.begin * row_bytes, rows.end * row_bytes};
  const Span blocks{wanted.begin / kBlockBytes * kBlockBytes,
                    std::min(round_up(wanted.end, kBlockBytes), size)};
  const auto bytes = at::empty({blocks.size()}, at::kByte);
  read_blocks(piece, blocks.begin / kBlockBytes, bytes);
  return narrow(bytes, 0, wanted.shifted(-blocks.begin)).view(type).view(box.shape);
}

void StoredPieces::fill(const Slice& slice) {
  const Tensor& tensor = tensor_named(slice.name);
  require(tensor.shape == slice.shape, slice.name, " has the shape ", at::IntArrayRef(slice.shape),
          " here, but ", at::IntArrayRef(tensor.shape), " in ", folder_.string());
  for (int64_t dim = 0; dim < slice.values.dim(); ++dim) {
    require(slice.values.numel() == 0 ||
                (slice.offset.at(dim) >= 0 &&
                 slice.offset.at(dim) + slice.values.size(dim) <= tensor.shape.at(dim)),
            "the slice of ", slice.name, " is not inside it");
  }
  // Under the layout that saved it, a slice is one piece, and needs no copy.
  for (const Piece& piece : tensor.pieces) {
    if (piece.offset == slice.offset && piece.shape == slice.values.sizes() &&
        slice.values.is_cpu() && !slice.values.is_inference() && slice.values.is_contiguous() &&
        slice.values.scalar_type() == tensor.type) {
      read_blocks(piece, 0, slice.values);
      torch::autograd::impl::bump_version(slice.values);  // as `copy_` would
      return;
    }
  }
  // Pieces might overlap and leave a gap. A single one is whole, by its size.
  const auto covered =
      tensor.pieces.size() > 1 ? at::zeros(slice.values.sizes(), at::kBool) : at::Tensor();
  for (const Piece& piece : tensor.pieces) {
    std::vector<Span> common;
    common.reserve(slice.shape.size());
    for (size_t dim = 0; dim < slice.shape.size(); ++dim) {
      common.push_back(intersect(
          Span{0, piece.shape[dim]}.shifted(piece.offset[dim]),
          Span{0, slice.values.size(static_cast<int64_t>(dim))}.shifted(slice.offset[dim])));
    }
    if (std::ranges::any_of(common, &Span::empty)) {
      continue;
    }
    const auto in_piece = [&](size_t dim) { return common[dim].shifted(-piece.offset[dim]); };
    auto source = read_rows(piece, tensor.type, common.empty() ? Span{0, 1} : in_piece(0));
    auto target = slice.values;
    auto mark = covered;
    for (int64_t dim = 0; dim < target.dim(); ++dim) {
      source = dim == 0 ? source : narrow(source, dim, in_piece(dim));
      target = narrow(target, dim, common[dim].shifted(-slice.offset[dim]));
      mark = mark.defined() ? narrow(mark, dim, common[dim].shifted(-slice.offset[dim])) : mark;
    }
    target.copy_(source);
    if (mark.defined()) {
      mark.fill_(true);
    }
  }
  require(!covered.defined() || covered.all().item<bool>(), (folder_ / kManifestName).string(),
          " lists no piece for a part of ", slice.name);
}

at::Tensor StoredPieces::read(const std::string& name) {
  const Tensor& tensor = tensor_named(name);
  // The files' sizes are checked first, so that a false shape cannot cause a huge allocation.
  for (const Piece& piece : tensor.pieces) {
    checked_file(piece.file);
  }
  const Slice whole{name, tensor.shape, std::vector<int64_t>(tensor.shape.size()),
                    at::empty(tensor.shape, tensor.type)};
  fill(whole);
  return whole.values;
}

}  // namespace vitpar::checkpoint
