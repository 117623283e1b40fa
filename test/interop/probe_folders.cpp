// probe_folders CASE...: in each of these folders, imports source/ to run/ and exports that to
// exported/. If there is an in.pt, the model's logits for it go to logits.pt. The tokens of
// texts.json and the patches of images/ go to result.json, with the reports or the error.
// In place of source/, a folder may have flags.json, with the flags of a GPT that gets random
// weights. If those include --dry-run, the result has only its size and its config.json.
// A ViT's folder may have tune.json, with the flags of a run that starts from run/. That run's
// outputs for in.pt then go to logits.pt, and its weights are exported to tuned/.

#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iostream>

#include "huggingface/families.h"
#include "support/process.h"
#include "support/ranks.h"
#include "support/run.h"
#include "translate/data.h"
#include "translate/stored.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/saver.h"
#include "vitpar/config/command.h"
#include "vitpar/config/resolve.h"
#include "vitpar/huggingface/convert.h"
#include "vitpar/models/patchify.h"
#include "vitpar/tasks/masked_autoencoder.h"
#include "vitpar/translate/model.h"

namespace vitpar {
namespace {

at::Tensor tensor_in(const std::filesystem::path& file) {
  const std::string stored = test::read_file(file);
  return torch::jit::pickle_load({stored.begin(), stored.end()}).toTensor();
}

void save_logits(const std::filesystem::path& folder, const c10::IValue& logits) {
  const auto bytes = torch::jit::pickle_save(logits);
  std::ofstream(folder / "logits.pt", std::ios::binary).write(bytes.data(), std::ssize(bytes));
}

// Saves the hidden states and the logits, or a masked autoencoder's predictions and its loss for
// the patches of visible.pt.
void probe_tuning(const std::filesystem::path& folder, nlohmann::json& result) {
  std::vector<std::string> flags = nlohmann::json::parse(test::read_file(folder / "tune.json"));
  flags.insert(flags.end(), {"--finetune", "--load", folder / "run", "--save", folder / "tuning"});
  const dist::World world = test::alone();
  test::BuiltInTrainer trainer(config::parse(config::Program::vit, flags).settings, world);
  trainer.save();
  trainer.saver()->wait();
  result["tuned"] = huggingface::export_model(folder / "tuning", folder / "tuned");
  const at::NoGradGuard no_grad;
  trainer.task().eval();
  const auto patches = models::patchify(tensor_in(folder / "in.pt"), trainer.settings().patch_dim);
  const ops::Microbatch microbatch{trainer.task().layout()};
  if (const auto* task = dynamic_cast<tasks::MaskedAutoencoder*>(&trainer.task())) {
    const auto visible = tensor_in(folder / "visible.pt");
    const auto painted = task->mae().forward(0, patches, visible, microbatch);
    const train::Loss loss = task->loss_of(painted, patches, visible);
    save_logits(folder, std::tuple(painted, loss.sum / loss.count));
    return;
  }
  const auto& vit = dynamic_cast<tasks::VitTask&>(trainer.task()).vit();
  save_logits(folder,
              std::tuple(vit.hidden_states(patches, microbatch), vit.forward(patches, microbatch)));
}

at::Tensor logits_of(const checkpoint::Checkpoint& checkpoint, const config::Settings& settings,
                     const at::Tensor& input) {
  const dist::World world = test::alone();
  const nn::Scope scope{.mesh = dist::Mesh(world)};
  const auto load = [&](torch::nn::Module& model) {
    model.eval();
    checkpoint.read(checkpoint::slices_of(model.named_parameters()));
  };
  const at::NoGradGuard no_grad;
  if (settings.program == config::Program::gpt) {
    models::Gpt gpt(train::gpt_options(settings), scope);
    load(gpt);
    return gpt.forward(input, {gpt.layout(input.size(1))});
  }
  models::Vit vit(train::vit_options(settings), scope);
  load(vit);
  return vit.forward(models::patchify(input, settings.patch_dim), {vit.layout()});
}

// By the images' names.
nlohmann::json patches_of(const std::filesystem::path& folder, const checkpoint::Info& info,
                          const config::Settings& settings) {
  auto options = train::image_options(settings);
  options.folder = folder;
  options.normalisation_is_stored = true;
  options.known_classes = info.class_names;
  options.classes = settings.num_classes.value_or(1);
  const data::ImageData images(options);
  nlohmann::json patches;
  for (int64_t i = 0; i < images.size(data::Split::valid); ++i) {
    const auto values = images.read(data::Split::valid, i, 1).patches.contiguous();
    const auto* first = values.const_data_ptr<float>();
    const std::filesystem::path image = images.locate(data::Split::valid, i);
    patches[image.filename().string()] = std::vector<float>(first, first + values.numel());
  }
  return patches;
}

void save_random_gpt(const config::Settings& settings, const std::filesystem::path& folder) {
  const dist::World world = test::alone();
  const models::Gpt gpt(train::gpt_options(settings), {.mesh = dist::Mesh(world)});
  const at::NoGradGuard no_grad;
  at::manual_seed(0);
  for (const auto& parameter : gpt.named_parameters()) {
    parameter.value().normal_(parameter.key().ends_with("norm.weight") ? 1 : 0, 0.1);
  }
  checkpoint::Info info;
  info.program = config::stored_name(settings);
  info.settings = config::values_of(settings);
  if (settings.tokenizer_type) {
    train::store_tokenizer(data::Tokenizer::open({.type = *settings.tokenizer_type,
                                                  .model = settings.tokenizer_model.value_or("")}),
                           info);
  }
  checkpoint::Saver saver({folder}, {});
  saver.save(checkpoint::slices_of(gpt.named_parameters()), info);
  saver.wait();
}

void probe(const std::filesystem::path& folder, nlohmann::json& result) {
  if (exists(folder / "flags.json")) {
    const std::vector<std::string> flags =
        nlohmann::json::parse(test::read_file(folder / "flags.json"));
    const auto given = config::parse(config::Program::gpt, flags).settings;
    const auto settings = config::pinned(given, config::resolve(given, 1));
    if (settings.dry_run) {
      result["config"] = config_from(huggingface::family_for(settings), settings);
      result["parameters"] = nn::inventory_of([&](const nn::Scope& scope) {
                               return models::Gpt(train::gpt_options(settings), scope).layout(1);
                             }).parameters();
      return;
    }
    save_random_gpt(settings, folder / "run");
  } else {
    result["imported"] = huggingface::import_model(folder / "source", folder / "run");
  }
  result["exported"] = huggingface::export_model(folder / "run", folder / "exported");
  const checkpoint::Checkpoint checkpoint(folder / "run");
  const checkpoint::Info& info = checkpoint.info();
  const auto settings = train::built_in_settings(info);
  result["settings"] = info.settings;
  if (exists(folder / "tune.json")) {
    probe_tuning(folder, result);
  } else if (exists(folder / "in.pt")) {
    save_logits(folder, logits_of(checkpoint, settings, tensor_in(folder / "in.pt")));
  }
  if (exists(folder / "texts.json") && info.tokenizer) {
    for (const auto& text : nlohmann::json::parse(test::read_file(folder / "texts.json"))) {
      result["tokens"].push_back(train::tokenizer_of(info)->encode(text.get<std::string>()));
    }
  }
  if (exists(folder / "images")) {
    result["patches"] = patches_of(folder / "images", info, settings);
  }
}

}  // namespace
}  // namespace vitpar

int main(int argc, char** argv) try {
  for (int i = 1; i < argc; ++i) {
    const std::filesystem::path folder = argv[i];
    nlohmann::json result;
    try {
      vitpar::probe(folder, result);
    } catch (const vitpar::InputError& error) {
      result["refused"] = error.what();
    }
    std::ofstream(folder / "result.json")
        << result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
