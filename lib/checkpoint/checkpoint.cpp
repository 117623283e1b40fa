#include "vitpar/checkpoint/checkpoint.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <mutex>
#include <set>

#include "../data/files.h"
#include "manifest.h"

namespace vitpar::checkpoint {
namespace {

// -1 for any other name than a checkpoint's.
int64_t iteration_of(const std::filesystem::path& path) {
  const std::string name = path.filename();
  int64_t iteration = -1;
  if (name.starts_with("iter_")) {
    std::from_chars(name.data() + 5, name.data() + name.size(), iteration);
  }
  return name == folder_name(iteration) ? iteration : -1;
}

void refuse_foreign(const std::filesystem::path& folder,
                    const std::vector<std::filesystem::path>& entries) {
  for (const auto& entry : entries) {
    const std::string name = entry.filename();
    require(name != "latest_checkpointed_iteration.txt" && name != "zero_to_fp32.py" &&
                !name.starts_with("global_step") && !name.starts_with("mp_rank_") &&
                !name.ends_with("model_states.pt") && !name.ends_with(".distcp"),
            folder.string(), " holds a checkpoint of Megatron-LM, DeepSpeed or GPT-NeoX (", name,
            "). Export it to Hugging Face with that trainer's own tools, then import it with "
            "vitpar convert --to vitpar");
    require(name != "model.safetensors" && name != "model.safetensors.index.json" &&
                name != "pytorch_model.bin",
            folder.string(), " is a Hugging Face model; import it with vitpar convert --to vitpar");
  }
}

}  // namespace

std::vector<std::filesystem::path> list_checkpoints(const std::filesystem::path& folder) {
  std::error_code error;
  if (!std::filesystem::exists(folder, error) && !error) {
    return {};
  }
  auto entries = data::list_folder(folder);
  refuse_foreign(folder, entries);
  std::erase_if(entries, [](const auto& entry) { return iteration_of(entry) < 0; });
  std::ranges::sort(entries, {}, iteration_of);
  if (!entries.empty()) {
    refuse_foreign(entries.back(), data::list_folder(entries.back()));
  }
  return entries;
}

std::optional<std::filesystem::path> find_checkpoint(const std::filesystem::path& path) {
  const auto all = list_checkpoints(path);
  if (!all.empty()) {
    return all.back();
  }
  std::error_code ignored;
  const bool is_one =
      exists(path / kManifestName, ignored) || exists(path / "rank_00000.safetensors", ignored);
  return is_one ? std::optional(path) : std::nullopt;
}

struct Checkpoint::State {
  std::filesystem::path path;
  nlohmann::json manifest;
  Info info;
  std::map<std::string, Entry> tensors;
  std::mutex mutex;
  std::set<std::string> sound_files;

  std::filesystem::path checked_file(const std::string& name) {
    auto file = path / std::filesystem::path(name).filename();
    const std::scoped_lock lock(mutex);
    if (!sound_files.contains(name)) {
      const auto& entry = manifest.at("files").at(name);
      const auto header = read_bytes(file, 0, entry.at("header_bytes"));
      require(entry.at("bytes") == file_size(file), file.string(), " is damaged: it has ",
              file_size(file), " bytes, and was written with ", entry.at("bytes"));
      require(entry.at("crc32") == checksum(view_bytes(header)), file.string(),
              " is damaged: its header does not match its checksum");
      sound_files.insert(name);
    }
    return file;
  }

  // The stored piece's `rows`.
  at::Tensor read_rows(const nlohmann::json& piece, at::ScalarType type, Span rows) {
    const auto file = checked_file(piece.at("file"));
    LazyTensor box{piece.at("key"), piece.at("shape"), type};
    const int64_t size = box.bytes();
    const int64_t row_bytes =
        box.shape.empty() ? size : size / std::exchange(box.shape[0], rows.size());
    const Span wanted{rows.begin * row_bytes, rows.end * row_bytes};
    const Span blocks{wanted.begin / kBlockBytes * kBlockBytes,
                      std::min(round_up(wanted.end, kBlockBytes), size)};
    const auto bytes =
        read_bytes(file, piece.at("start").get<int64_t>() + blocks.begin, blocks.size());
    for (int64_t at = 0; at < blocks.size(); at += kBlockBytes) {
      require(piece.at("crc32").at((blocks.begin + at) / kBlockBytes) ==
                  checksum(view_bytes(bytes).substr(at, kBlockBytes)),
              file.string(), " is damaged: ", box.name, " does not match its checksum");
    }
    return narrow(bytes, 0, wanted.shifted(-blocks.begin)).view(type).view(box.shape);
  }

  void fill(const Slice& slice) {
    const auto entry = tensors.find(slice.name);
    require(entry != tensors.end(), "the checkpoint ", path.string(), " has no ", slice.name);
    require(entry->second.shape == slice.shape, slice.name, " has the shape ",
            at::IntArrayRef(slice.shape), " here, but ", at::IntArrayRef(entry->second.shape),
            " in ", path.string());
    const auto covered = at::zeros(slice.values.sizes(), at::kBool);
    for (const auto& piece : manifest.at("tensors").at(slice.name).at("pieces")) {
      std::vector<Span> common;
      common.reserve(slice.shape.size());
      for (size_t dim = 0; dim < slice.shape.size(); ++dim) {
        common.push_back(intersect(
            Span{0, piece.at("shape").at(dim)}.shifted(piece.at("offset").at(dim)),
            Span{0, slice.values.size(static_cast<int64_t>(dim))}.shifted(slice.offset[dim])));
      }
      if (std::ranges::any_of(common, &Span::empty)) {
        continue;
      }
      const auto in_piece = [&](size_t dim) {
        return common[dim].shifted(-piece.at("offset").at(dim).get<int64_t>());
      };
      auto source = read_rows(piece, entry->second.type, common.empty() ? Span{0, 1} : in_piece(0));
      auto target = slice.values;
      auto mark = covered;
      for (int64_t dim = 0; dim < target.dim(); ++dim) {
        source = dim == 0 ? source : narrow(source, dim, in_piece(dim));
        target = narrow(target, dim, common[dim].shifted(-slice.offset[dim]));
        mark = narrow(mark, dim, common[dim].shifted(-slice.offset[dim]));
      }
      target.copy_(source);
      mark.fill_(true);
    }
    require(covered.all().item<bool>(), (path / kManifestName).string(),
            " lists no piece for a part of ", slice.name);
  }
};

Checkpoint::Checkpoint(const std::filesystem::path& path) : state_(std::make_shared<State>()) {
  const auto found = find_checkpoint(path);
  require(found.has_value(), "there is no checkpoint in ", path.string());
  state_->path = *found;
  state_->manifest = read_manifest(*found);
  try {
    state_->info = read_info(*found, state_->manifest);
    for (const auto& [name, tensor] : state_->manifest.at("tensors").items()) {
      state_->tensors[name] = {tensor.at("shape"), type_named(tensor.at("dtype"))};
    }
  } catch (const nlohmann::json::exception& cause) {
    throw InputError(concat("cannot use ", (*found / kManifestName).string(), ": ", cause.what()));
  }
}

const std::filesystem::path& Checkpoint::path() const { return state_->path; }
const Info& Checkpoint::info() const { return state_->info; }
const std::map<std::string, Checkpoint::Entry>& Checkpoint::tensors() const {
  return state_->tensors;
}

void Checkpoint::read(const std::vector<Slice>& slices) const {
  const at::NoGradGuard no_grad;
  for (const Slice& slice : slices) {
    state_->fill(slice);
  }
}

at::Tensor Checkpoint::read(const std::string& name) const {
  require(tensors().contains(name), "the checkpoint ", path().string(), " has no ", name);
  const auto& [shape, type] = tensors().at(name);
  const Slice whole{name, shape, std::vector<int64_t>(shape.size()), at::empty(shape, type)};
  state_->fill(whole);
  return whole.values;
}

void Checkpoint::restore(optim::AdamW& optimizer) const {
  require(info().optimizer.has_value(), path().string(), " holds weights alone");
  optimizer.load([&](const auto& parts) { read(slices_of(parts)); }, info().optimizer);
}

void Checkpoint::restore_weights(optim::AdamW& optimizer, const std::string& skipped) const {
  optimizer.load([&](const auto& parts) {
    auto slices = slices_of(parts, /*with_moments=*/false);
    std::erase_if(slices, [&](const Slice& slice) {
      return !skipped.empty() && slice.name.starts_with(skipped);
    });
    read(slices);
  });
}

std::string Checkpoint::verify() const {
  int64_t parameters = 0;
  for (const auto& [name, entry] : tensors()) {
    const int64_t elements = read(name).numel();
    parameters += name.starts_with("optimizer/") ? 0 : elements;
  }
  int64_t bytes = 0;
  for (const auto& file : state_->manifest.at("files")) {
    bytes += file.at("bytes").get<int64_t>();
  }
  std::string model;
  for (const char* name : {"num-layers", "hidden-size", "num-attention-heads", "seq-length",
                           "vocab-size", "img-d", "img-h", "img-w", "patch-dim", "num-classes"}) {
    if (const auto found = info().settings.find(name); found != info().settings.end()) {
      model += fmt::format(" --{} {}", name, fmt::join(found->second, " "));
    }
  }
  return data::printable(fmt::format(
      "{}: a checkpoint of format {}; all checksums match\nmodel      {}\nparameters  "
      "{}\niteration   {}, after {} samples\noptimizer   {}\ntokenizer   {}\nfiles       {}, with "
      "{} bytes\n",
      path().string(), info().format, model.empty() ? " not described" : model, parameters,
      info().iteration, info().consumed_samples,
      info().optimizer ? concat("AdamW, after ", info().optimizer->steps, " updates") : "none",
      info().tokenizer ? info().tokenizer->info().type : "none",
      state_->manifest.at("files").size(), bytes));
}

}  // namespace vitpar::checkpoint
