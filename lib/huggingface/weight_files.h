#pragma once

// Lists the tensors in a Hugging Face folder's weight files, without loading them.

#include "checkpoint/safetensors.h"

namespace vitpar::huggingface {

using checkpoint::LazyTensor;

// Lists the tensors of the weight files that transformers would choose.
std::map<std::string, LazyTensor> list_folder_weights(const std::filesystem::path& folder,
                                                      const nlohmann::json& config);

// transformers 5 can save a layer's experts as two stacks. Returns the tensors with a matrix for
// each expert in place of those, as in "mlp.experts.3.up_proj.weight".
std::map<std::string, LazyTensor> with_experts_apart(std::map<std::string, LazyTensor> tensors,
                                                     int64_t experts);

// The tensors of a dict that torch.save wrote. Throws an InputError that names the file.
std::vector<LazyTensor> list_torch_file(const std::filesystem::path& path);

}  // namespace vitpar::huggingface
