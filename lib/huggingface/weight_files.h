#pragma once

// Lists the tensors in a Hugging Face folder's weight files, without loading them.

#include "checkpoint/safetensors.h"

namespace vitpar::huggingface {

using checkpoint::LazyTensor;

// Lists the tensors of the weight files that transformers would choose.
std::map<std::string, LazyTensor> list_folder_weights(const std::filesystem::path& folder,
                                                      const nlohmann::json& config);

// The tensors of a dict that torch.save wrote. Throws an InputError that names the file.
std::vector<LazyTensor> list_torch_file(const std::filesystem::path& path);

}  // namespace vitpar::huggingface
