// How long a save of GPT-2 124M holds training up, beside the time of a step.

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <sstream>

#include "vitpar/config/command.h"
#include "vitpar/tasks/language_model.h"
#include "vitpar/train/trainer.h"

int main() {
  using namespace vitpar;
  using Clock = std::chrono::steady_clock;
  const auto folder = std::filesystem::temp_directory_path() /
                      concat("vitpar-bench-", Clock::now().time_since_epoch().count());
  std::istringstream line(
      "--num-layers 12 --hidden-size 768 --num-attention-heads 12 --seq-length 1024 --vocab-size "
      "50257 --mock-data --hidden-dropout 0 --attention-dropout 0 --global-batch-size 1 "
      "--train-iters 9 --lr 1e-4 --keep-last 1");
  auto settings =
      config::parse(config::Program::gpt, {std::istream_iterator<std::string>(line), {}}).settings;
  settings.save = folder;
  {
    train::Trainer trainer(tasks::gpt_recipe("GPT"), settings, dist::join());
    const auto seconds = [](const auto& work) {
      const auto start = Clock::now();
      work();
      return std::chrono::duration<double>(Clock::now() - start).count();
    };
    trainer.step();
    std::printf(
        "| step, s | snapshot, s | next step, s | held up, in steps |\n| ---: | ---: | ---: | ---: "
        "|\n");
    for (int round = 0; round < 3; ++round) {
      const double plain = seconds([&] { trainer.step(); });
      const double snapshot = seconds([&] { trainer.save(); });
      const double next = seconds([&] { trainer.step(); });
      trainer.saver()->wait();
      std::printf("| %.2f | %.2f | %.2f | **%.2f** |\n", plain, snapshot, next,
                  (snapshot + next - plain) / plain);
    }
  }
  std::filesystem::remove_all(folder);
}
