// logits gpt|vit RANKS INPUT OUTPUT FLAGS...: applies the model that the flags load, under their
// layout, to the tokens or images in INPUT. Both files are torch.save's.

#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iostream>

#include "support/process.h"
#include "support/ranks.h"
#include "support/run.h"
#include "vitpar/config/command.h"
#include "vitpar/models/patchify.h"
#include "vitpar/train/trainer.h"

int main(int argc, char** argv) try {
  using namespace vitpar;
  require(argc > 5, "usage: logits gpt|vit RANKS INPUT OUTPUT FLAGS...");
  const auto program = argv[1] == std::string("gpt") ? config::Program::gpt : config::Program::vit;
  const auto settings = config::parse(program, {argv + 5, argv + argc}).settings;
  const std::string stored = test::read_file(argv[3]);
  const auto input = torch::jit::pickle_load({stored.begin(), stored.end()}).toTensor();
  const auto logits = test::on_ranks(std::stoi(argv[2]), [&](const dist::World& world) {
    test::BuiltInTrainer trainer(settings, world);
    const at::NoGradGuard no_grad;
    auto& model = *trainer.task().children().at(0);
    model.eval();
    if (const auto* gpt = model.as<models::Gpt>()) {
      return gpt->forward(input, {gpt->layout(input.size(1))});
    }
    const auto* vit = model.as<models::Vit>();
    return vit->forward(models::patchify(input, trainer.settings().patch_dim), {vit->layout()});
  });
  const auto bytes = torch::jit::pickle_save(logits.front());
  return std::ofstream(argv[4], std::ios::binary).write(bytes.data(), std::ssize(bytes)).flush()
             ? 0
             : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
