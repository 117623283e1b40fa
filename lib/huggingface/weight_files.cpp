// Chooses among safetensors files, torch.save files and sharded indexes in transformers' order,
// and takes stacked experts apart.

#include "weight_files.h"

#include <fmt/format.h>

#include <set>

#include "companions.h"

namespace vitpar::huggingface {
namespace {

// The hub's cache is made of links that leave the folder, so only the name is checked.
std::filesystem::path weight_file_named(const std::filesystem::path& folder,
                                        const nlohmann::json& name, std::string_view key) {
  const auto path =
      std::filesystem::path(name.is_string() ? name.get<std::string>() : "").lexically_normal();
  require(!path.empty() && path.is_relative() && *path.begin() != "..", key, " has ",
          io::json_excerpt(name), ", which is not the name of a file inside the folder");
  return folder / path;
}

std::filesystem::path chosen_weight_file(const std::filesystem::path& folder,
                                         const nlohmann::json& config) {
  if (const auto name = config.value("transformers_weights", nlohmann::json()); !name.is_null()) {
    return weight_file_named(folder, name, "transformers_weights");
  }
  for (const char* name : {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                           "pytorch_model.bin.index.json"}) {
    if (std::error_code absent; is_regular_file(folder / name, absent)) {
      return folder / name;
    }
  }
  std::vector<std::string> others;
  for (const auto& path : io::list_folder(folder)) {
    for (const char* kind : {".safetensors", ".bin", ".pt", ".h5", ".msgpack", ".gguf", ".onnx"}) {
      if (path.extension() == kind) {
        others.push_back(path.filename().string() + (exists(path) ? "" : " (a broken link)"));
      }
    }
  }
  throw InputError(
      fmt::format("it has no model.safetensors or pytorch_model.bin, and no index of such files{}",
                  others.empty() ? "" : "; it has only " + first_few_names(others)));
}

std::set<std::filesystem::path> shards_in_index(const std::filesystem::path& folder,
                                                const std::filesystem::path& index) {
  const auto map = read_json_object(index).value("weight_map", nlohmann::json());
  require(map.is_object() && !map.empty(), index.string(),
          " has no weight_map from tensors to files");
  const std::string key = "the weight_map of " + index.filename().string();
  std::set<std::filesystem::path> shards;
  for (const auto& name : map) {
    shards.insert(weight_file_named(folder, name, key));
  }
  return shards;
}

}  // namespace

std::map<std::string, LazyTensor> list_folder_weights(const std::filesystem::path& folder,
                                                      const nlohmann::json& config) {
  const auto chosen = chosen_weight_file(folder, config);
  const auto files = chosen.string().ends_with(".index.json")
                         ? shards_in_index(folder, chosen)
                         : std::set<std::filesystem::path>{chosen};
  // The index only names the files. Of two tensors with one name, the later file's wins.
  std::map<std::string, LazyTensor> tensors;
  for (const auto& file : files) {
    for (const LazyTensor& tensor : file.extension() == ".safetensors"
                                        ? checkpoint::list_safetensors(file)
                                        : list_torch_file(file)) {
      tensors[tensor.name] = tensor;
    }
  }
  return tensors;
}

std::map<std::string, LazyTensor> with_experts_apart(std::map<std::string, LazyTensor> tensors,
                                                     int64_t experts) {
  // The matrices of one stack are asked for in turn, so only the latest stack is kept.
  const auto latest = std::make_shared<std::pair<std::string, at::Tensor>>();
  for (const auto& [name, stack] : std::map(tensors)) {
    const bool is_gated = name.ends_with(".experts.gate_up_proj");
    if (experts == 1 || (!is_gated && !name.ends_with(".experts.down_proj"))) {
      continue;
    }
    const auto kinds = is_gated ? std::vector{"gate", "up"} : std::vector{"down"};
    require(stack.shape.size() == 3 && stack.shape[0] == experts &&
                stack.shape[1] % std::ssize(kinds) == 0,
            name, " has the shape ", at::IntArrayRef(stack.shape),
            ", where config.json means a stack of ", experts, " matrices");
    const int64_t rows = stack.shape[1] / std::ssize(kinds);
    tensors.erase(name);
    for (int64_t i = 0; i < experts * std::ssize(kinds); ++i) {
      const int64_t expert = i / std::ssize(kinds), part = i % std::ssize(kinds);
      const auto make = [=, whole = stack] {
        if (latest->first != whole.name) {
          *latest = {whole.name, whole.make()};
        }
        return latest->second[expert].narrow(0, part * rows, rows);
      };
      const std::string own =
          fmt::format("{}.{}.{}_proj.weight", name.substr(0, name.rfind('.')), expert, kinds[part]);
      tensors[own] = {own, {rows, stack.shape[2]}, stack.type, make};
    }
  }
  return tensors;
}

}  // namespace vitpar::huggingface
