// probe_folders CASE...: in each of these folders, imports source/ to run/ and exports that to
// exported/. If there is an in.pt, the model's logits for it go to logits.pt. The tokens of
// texts.json and the patches of images/ go to result.json, with the reports or the error.
// In place of source/, a folder may have flags.json, with the flags of a GPT that gets random
// weights. If those include --dry-run, the result has only its size and its config.json.

#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iostream>

#include "huggingface/families.h"
#include "support/process.h"
#include "support/ranks.h"
#include "translate/data.h"
#include "translate/stored.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/saver.h"
#include "vitpar/config/command.h"
#include "vitpar/config/resolve.h"
#include "vitpar/huggingface/convert.h"
#include "vitpar/models/patchify.h"
#include "vitpar/translate/model.h"

namespace vitpar {
namespace {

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
  if (exists(folder / "in.pt")) {
    const std::string stored = test::read_file(folder / "in.pt");
    const auto input = torch::jit::pickle_load({stored.begin(), stored.end()}).toTensor();
    const auto bytes = torch::jit::pickle_save(logits_of(checkpoint, settings, input));
    std::ofstream(folder / "logits.pt", std::ios::binary).write(bytes.data(), std::ssize(bytes));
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
