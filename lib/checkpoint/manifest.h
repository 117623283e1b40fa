#pragma once

// The layout of a checkpoint on disk: each rank's file, and the manifest that lists their tensors.

#include "safetensors.h"
#include "vitpar/checkpoint/contents.h"

namespace vitpar::checkpoint {

inline constexpr const char* kManifestName = "manifest.json";
inline constexpr const char* kCompanionFolder = "source";
// The name of `optim::Part::missed_steps`, which is stored like a kind of state unless it is zero.
inline constexpr const char* kMissedSteps = "missed_steps";
// Where the weights' own names hold their average, the trained weights are a state of this name.
inline constexpr const char* kTrainedWeights = "trained_weights";
// A stored shard has a checksum per block, so that a part of the shard can be read and verified.
inline constexpr int64_t kBlockBytes = int64_t{1} << 22;

// Such as "iter_0000500".
std::string folder_name(int64_t iteration);

// A shard to be written: its values, the global tensor's shape, and its offset in that tensor.
struct LazyPiece {
  LazyTensor box;
  std::vector<int64_t> shape, offset;
};

// Writes one rank's file into `folder`, and returns its part of the manifest.
nlohmann::json write_pieces(const std::filesystem::path& folder, int rank,
                            const std::vector<LazyPiece>& pieces);

// Writes the tokenizer and the manifest, from all the ranks' parts, and syncs the folder.
void write_manifest(const std::filesystem::path& folder, const Info& info,
                    const std::vector<nlohmann::json>& parts);

// Checks the manifest's own checksum and its format. `StoredPieces` checks its tensors.
nlohmann::json read_manifest(const std::filesystem::path& folder);
Info read_info(const std::filesystem::path& folder, const nlohmann::json& manifest);

}  // namespace vitpar::checkpoint
