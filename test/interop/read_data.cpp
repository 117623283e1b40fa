// read_data gpt|vit FILE FLAGS...: writes the run's train inputs and targets to FILE, for
// torch.load.

#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iostream>

#include "support/run.h"
#include "vitpar/config/command.h"

int main(int argc, char** argv) try {
  using namespace vitpar;
  require(argc > 3, "usage: read_data gpt|vit FILE FLAGS...");
  const auto program = argv[1] == std::string("gpt") ? config::Program::gpt : config::Program::vit;
  const auto settings = config::parse(program, {argv + 3, argv + argc}).settings;
  const auto setup = test::set_up(settings);
  const auto batch =
      test::read_whole(setup, data::Split::train, {0, setup.start.resolved.train_samples});
  const auto bytes =
      torch::jit::pickle_save(c10::List<at::Tensor>({batch.inputs[0], batch.targets[0]}));
  return std::ofstream(argv[2], std::ios::binary).write(bytes.data(), std::ssize(bytes)).flush()
             ? 0
             : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
