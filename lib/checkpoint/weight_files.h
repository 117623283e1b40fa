#pragma once

// The files that hold a Hugging Face folder's weights.

#include "safetensors.h"

namespace vitpar::checkpoint {

// The tensors of those files that transformers would choose.
std::map<std::string, LazyTensor> list_folder_weights(const std::filesystem::path& folder,
                                                      const nlohmann::json& config);

// The tensors of a dict that torch.save wrote. Throws an InputError that names the file.
std::vector<LazyTensor> list_torch_file(const std::filesystem::path& path);

}  // namespace vitpar::checkpoint
