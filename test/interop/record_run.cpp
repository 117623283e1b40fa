// record_run gpt|vit OUT.pt FLAGS...
// Trains on one rank and writes the weights, batches, gradients and losses for torch.load.

#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iostream>

#include "support/ranks.h"
#include "support/run.h"
#include "vitpar/config/command.h"

namespace {

using namespace vitpar;

void record(const std::vector<std::string>& args) {
  require(args.size() >= 2, "usage: record_run gpt|vit OUT.pt FLAGS...");
  const auto program = args[0] == "gpt" ? config::Program::gpt : config::Program::vit;
  const std::vector<std::string> flags(args.begin() + 2, args.end());
  const auto run = test::record_run(program, flags, 1);

  c10::Dict<std::string, at::Tensor> out;
  for (const auto& [prefix, tensors] : {std::pair{"initial/", &run.initial},
                                        {"gradient/", &run.gradients},
                                        {"final/", &run.final}}) {
    for (const auto& [name, tensor] : *tensors) {
      out.insert(prefix + name, tensor);
    }
  }
  test::BuiltInTrainer trainer(config::parse(program, flags).settings, test::alone());
  const int64_t size = trainer.resolved().global_batch_size;
  std::map<std::string, std::vector<double>> series;
  for (const auto& step : run.steps) {
    const auto batch = test::read_whole(trainer.setup(), data::Split::train,
                                        {step.consumed_samples - size, step.consumed_samples});
    out.insert(concat("inputs/", step.iteration), batch.inputs[0].contiguous());
    out.insert(concat("targets/", step.iteration), batch.targets[0].contiguous());
    series["loss"].push_back(step.loss);
    series["grad_norm"].push_back(step.grad_norm);
    series["lr"].push_back(step.lr);
    for (const auto& [name, value] : step.metrics) {
      series[name].push_back(value);
    }
  }
  for (const auto& [name, values] : series) {
    out.insert(name, at::tensor(values, at::kDouble));
  }
  const auto bytes = torch::jit::pickle_save(out);
  std::ofstream file(args[1], std::ios::binary);
  require(file.write(bytes.data(), std::ssize(bytes)).flush().good(), "cannot write ", args[1]);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    record({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
