#pragma once

// Reads any slice of a checkpoint's tensors from the shards that the ranks saved.

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>

#include "vitpar/checkpoint/contents.h"

namespace vitpar::checkpoint {

// A piece is one stored shard, which the manifest locates in a rank's file. Everything that the
// manifest says is checked, so no read needs more memory than the files hold.
class StoredPieces {
 public:
  struct Piece {
    std::string file, key;
    int64_t start = 0;
    std::vector<int64_t> offset, shape, checksums;
  };
  struct Tensor {
    std::vector<int64_t> shape;
    at::ScalarType type = at::kFloat;
    std::vector<Piece> pieces;
  };

  // Throws an InputError, or the JSON library's error for a missing key.
  StoredPieces(std::filesystem::path folder, const nlohmann::json& manifest);

  const std::map<std::string, Tensor>& tensors() const { return tensors_; }
  size_t file_count() const { return files_.size(); }
  int64_t file_bytes() const;

  // These implement `Checkpoint`'s `read` and `close_files`. Any thread may call them.
  void fill(const Slice& slice);
  at::Tensor read(const std::string& name);
  void close_files();

 private:
  class Reader;
  struct File {
    int64_t bytes = 0, header_bytes = 0, checksum = 0;
    int64_t claimed_bytes = 0;  // by the pieces
    bool is_sound = false;
    std::shared_ptr<const Reader> held;
  };

  Tensor parse_tensor(const std::string& name, const nlohmann::json& entry);
  void hold_files();
  std::filesystem::path path_of(const std::string& file) const;
  std::shared_ptr<const Reader> checked_file(const std::string& name);
  const Tensor& tensor_named(const std::string& name) const;
  // Fills the dense tensor `out` with the piece's blocks from number `first` on, and verifies them.
  void read_blocks(const Piece& piece, int64_t first, const at::Tensor& out);
  at::Tensor read_rows(const Piece& piece, at::ScalarType type, Span rows);

  std::filesystem::path folder_;
  std::map<std::string, Tensor> tensors_;
  std::mutex mutex_;  // guards `files_`
  std::map<std::string, File> files_;
};

}  // namespace vitpar::checkpoint
