#pragma once

// Converts models between vitpar's checkpoints and Hugging Face folders.

#include <filesystem>

namespace vitpar::huggingface {

// Each function holds one tensor in memory at a time, and returns a one-line report. `output` must
// be absent or an empty folder, and appears only when it is complete. A model that cannot be
// converted throws an InputError that says why.

// Converts a model of a family that docs/hugging-face.md lists to a checkpoint of its weights.
std::string import_model(const std::filesystem::path& input, const std::filesystem::path& output);

// Converts a checkpoint to a Hugging Face folder, with a config and a tokenizer or image processor.
std::string export_model(const std::filesystem::path& input, const std::filesystem::path& output);

// Writes any checkpoint's weights to `output`/weights.safetensors, unsharded, under vitpar's names.
std::string export_weights(const std::filesystem::path& input, const std::filesystem::path& output);

}  // namespace vitpar::huggingface
