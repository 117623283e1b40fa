// Predicts the steps of many runs again and again, for the fits of `published_runs.py`.
//
// Its one argument is a file with a line of pretrain_gpt's flags, --hardware among them, for each
// run. It first prints a line for each: "ok", or why vitpar would refuse it. Then it answers each
// line of its input with the seconds of all those that are ok. An input line has eight factors for
// the figures of the hardware, in the order of `scaled`.

#include <fstream>
#include <iostream>
#include <sstream>

#include "vitpar/config/command.h"
#include "vitpar/estimate/step_time.h"
#include "vitpar/tasks/language_model.h"

namespace {

using namespace vitpar;

struct Run {
  nn::Inventory model;
  train::RunOptions options;
  train::Hardware hardware;
};

template <typename Value>
std::vector<Value> words_of(const std::string& line) {
  std::istringstream words(line);
  return {std::istream_iterator<Value>(words), {}};
}

Run read_run(const std::string& line) {
  const auto settings = config::parse(config::Program::gpt, words_of<std::string>(line)).settings;
  const train::Recipe recipe = tasks::gpt_recipe("GPT");
  const train::Setup setup = train::set_up(
      recipe, train::find_start(settings, static_cast<int>(settings.world_size.value())));
  return {train::inventory_of(recipe, setup),
          train::run_options(setup.settings, setup.start.resolved),
          train::find_hardware(settings.hardware.value())};
}

void scale(train::Network& network, double latency, double bandwidth) {
  for (train::Network::Link& link : network.links) {
    link = {latency * link.latency_seconds, bandwidth * link.bytes_per_second};
  }
}

train::Hardware scaled(train::Hardware hardware, const std::vector<double>& factors) {
  for (auto& [type, speeds] : hardware.speeds) {
    for (train::Rate* rate : {&speeds.matmul, &speeds.attention}) {
      for (auto& [size, per_second] : rate->by_size) {
        per_second *= factors.at(0);
      }
    }
  }
  hardware.operation_seconds *= factors.at(1);
  scale(hardware.within_node, factors.at(2), factors.at(3));
  scale(hardware.between_nodes, factors.at(4), factors.at(5));
  hardware.between_nodes.links.at(static_cast<size_t>(train::Collective::exchange))
      .latency_seconds *= factors.at(6) / factors.at(4);
  hardware.overlap_cost *= factors.at(7);
  return hardware;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: predict_runs FILE\n";
    return 2;
  }
  std::vector<Run> runs;
  std::ifstream file(argv[1]);
  for (std::string line; std::getline(file, line);) {
    try {
      runs.push_back(read_run(line));
      std::cout << "ok\n";
    } catch (const InputError& error) {
      std::string cause = error.what();
      std::ranges::replace(cause, '\n', ' ');
      std::cout << cause << '\n';
    }
  }
  std::cout.precision(17);
  for (std::string line; std::cout.flush() && std::getline(std::cin, line);) {
    const auto factors = words_of<double>(line);
    for (const Run& run : runs) {
      const train::Hardware hardware = scaled(run.hardware, factors);
      std::cout << predict_step(run.model, run.options, hardware, {.backend = "nccl"}).total()
                << ' ';
    }
    std::cout << '\n';
  }
  return 0;
}
