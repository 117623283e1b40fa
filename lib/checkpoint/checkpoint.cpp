// Finds a run's checkpoints, opens one while its run may prune it, and restores from it.

#include "vitpar/checkpoint/checkpoint.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/util/accumulate.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>

#include "io/files.h"
#include "io/json_fields.h"
#include "manifest.h"
#include "stored_pieces.h"
#include "vitpar/dist/sharded_weights.h"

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
  auto entries = io::list_folder(folder);
  refuse_foreign(folder, entries);
  std::erase_if(entries, [](const auto& entry) { return iteration_of(entry) < 0; });
  std::ranges::sort(entries, {}, iteration_of);
  try {
    if (!entries.empty()) {
      refuse_foreign(entries.back(), io::list_folder(entries.back()));
    }
  } catch (const InputError&) {
    if (exists(symlink_status(entries.back(), error))) {
      throw;
    }
    return list_checkpoints(folder);  // a live run has pruned it meanwhile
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
  Info info;
  std::map<std::string, Entry> tensors;
  std::optional<StoredPieces> pieces;

  void open(const std::filesystem::path& folder) {
    path = folder;
    const auto manifest = read_manifest(folder);
    io::reading_file(folder / kManifestName, [&] { pieces.emplace(folder, manifest); });
    info = read_info(folder, manifest);
    for (const auto& [name, tensor] : pieces->tensors()) {
      tensors[name] = {tensor.shape, tensor.type};
    }
  }
};

// Pruning takes the manifest first. So if that is still there, the files were opened in time.
Checkpoint::Checkpoint(const std::filesystem::path& path) {
  for (auto found = find_checkpoint(path);;) {
    require(found.has_value(), "there is no checkpoint in ", path.string());
    const auto is_superseded = [&] {
      std::error_code ignored;
      if (exists(*found / kManifestName, ignored)) {
        return false;
      }
      const auto tried = std::exchange(found, find_checkpoint(path));
      return tried != found;
    };
    state_ = std::make_shared<State>();
    try {
      state_->open(*found);
    } catch (const InputError&) {
      if (!is_superseded()) {
        throw;
      }
      continue;
    }
    if (!is_superseded()) {
      return;
    }
  }
}

void Checkpoint::close_files() const { state_->pieces->close_files(); }

const std::filesystem::path& Checkpoint::path() const { return state_->path; }
const Info& Checkpoint::info() const { return state_->info; }
const std::map<std::string, Checkpoint::Entry>& Checkpoint::tensors() const {
  return state_->tensors;
}

void Checkpoint::read(const std::vector<Slice>& slices) const {
  const at::NoGradGuard no_grad;
  for (const Slice& slice : slices) {
    state_->pieces->fill(slice);
  }
}

at::Tensor Checkpoint::read(const std::string& name) const { return state_->pieces->read(name); }

void Checkpoint::restore(optim::Optimizer& optimizer) const {
  require(info().optimizer.has_value(), path().string(), " holds weights alone");
  require(info().optimizer->rule == optimizer.rule().name(), path().string(),
          " holds the state of the optimizer ", info().optimizer->rule, ", not ",
          optimizer.rule().name(), "; only its weights can be taken");
  const auto fill = [&](std::vector<optim::Part> parts) {
    // Format 1 had frozen weights only if the caller passed them.
    std::erase_if(parts, [&](const optim::Part& part) {
      return info().format == 1 && !part.gradient.defined() &&
             !tensors().contains(part.record.name);
    });
    std::vector<Slice> slices;
    for (const optim::Part& part : parts) {
      const auto names = optimizer.rule().rule_for(part.record).state_names();
      const auto stores = [&](std::string_view state) {
        return tensors().contains(state_name(state, part.record.name));
      };
      // A weight that was frozen starts with no state, and has missed every step.
      const bool was_frozen = !names.empty() && std::ranges::none_of(names, stores);
      for (const at::Tensor& state : was_frozen ? part.state : Tensors()) {
        state.zero_();
      }
      if (part.missed_steps.defined()) {
        part.missed_steps.fill_(was_frozen ? info().optimizer->steps : 0);
        if (stores(kMissedSteps)) {
          read({{state_name(kMissedSteps, part.record.name), {}, {}, part.missed_steps}});
        }
      }
      for (Slice& slice :
           slices_of(std::vector{part}, was_frozen ? std::vector<std::string>() : names)) {
        if (slice.name == part.record.name && stores(kTrainedWeights)) {
          slice.name = state_name(kTrainedWeights, slice.name);
        }
        slices.push_back(std::move(slice));
      }
      if (part.average.defined() && info().optimizer->averaged_steps > 0) {
        std::ranges::move(
            slices_of(std::vector{optim::Part{part.record, part.elements, part.average}}),
            std::back_inserter(slices));
      }
    }
    read(slices);
  };
  optimizer.load(fill, info().optimizer);
}

void Checkpoint::restore(const torch::nn::Module& module, optim::Optimizer& optimizer) const {
  restore(optimizer);
  read(slices_of(module.named_buffers()));
}

void Checkpoint::restore(const torch::nn::Module& module) const {
  const dist::WholeWeights whole(module.parameters());
  read(slices_of(module.named_parameters()));
  read(slices_of(module.named_buffers()));
}

void Checkpoint::restore_weights(optim::Optimizer& optimizer) const {
  optimizer.load([&](const auto& parts) { read(slices_of(parts)); });
}

std::string Checkpoint::verify() const {
  int64_t parameters = 0;
  std::vector<std::string> names;
  for (const auto& [name, entry] : tensors()) {
    names.push_back(name);
    parameters += is_state_name(name) ? 0 : c10::multiply_integers(entry.shape);
  }
  at::parallel_for(0, std::ssize(names), 1, [&](int64_t begin, int64_t end) {
    std::for_each(names.begin() + begin, names.begin() + end,
                  [&](const std::string& name) { read(name); });
  });
  std::string model;
  for (const char* name : {"num-layers", "hidden-size", "num-attention-heads", "seq-length",
                           "vocab-size", "img-d", "img-h", "img-w", "patch-dim", "num-classes"}) {
    if (const auto found = info().settings.find(name); found != info().settings.end()) {
      model += fmt::format(" --{} {}", name, fmt::join(found->second, " "));
    }
  }
  const auto& optimizer = info().optimizer;
  return fmt::format(
      "{}: a checkpoint of format {}; all checksums match\nmodel      {}\nparameters  "
      "{}\niteration   {}, after {} samples\noptimizer   {}\ntokenizer   {}\nfiles       {}, with "
      "{} bytes\n",
      path().string(), info().format, model.empty() ? " not described" : model, parameters,
      info().iteration, info().consumed_samples,
      optimizer
          ? fmt::format("{}, after {} updates{}",
                        optimizer->rule == "adam" ? "AdamW" : optimizer->rule, optimizer->steps,
                        optimizer->averaged_steps > 0 ? "; the model is the weights' average" : "")
          : "none",
      info().tokenizer ? info().tokenizer->type : "none", state_->pieces->file_count(),
      state_->pieces->file_bytes());
}

}  // namespace vitpar::checkpoint
