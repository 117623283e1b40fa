#pragma once

#include <filesystem>

namespace vitpar::checkpoint {

// Each of these holds one tensor at a time, and returns a line on what it wrote. `output` must be
// absent or an empty folder, and appears only when it is complete. A model that cannot be converted
// throws an InputError that says why.

// From a Hugging Face folder of GPT-2, OPT, GPT-NeoX, Llama or ViT to a checkpoint of its weights.
std::string import_model(const std::filesystem::path& input, const std::filesystem::path& output);

// From a checkpoint to such a folder, with its configuration and its tokenizer or image processor.
std::string export_model(const std::filesystem::path& input, const std::filesystem::path& output);

// From any checkpoint to `output`/weights.safetensors, with whole weights under vitpar's names.
std::string export_weights(const std::filesystem::path& input, const std::filesystem::path& output);

}  // namespace vitpar::checkpoint
