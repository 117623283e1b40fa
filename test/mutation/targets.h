#pragma once

// Each sample, with the calls that the programs make on it.

#include <functional>
#include <optional>

#include "commands/generation_plan.h"
#include "samples.h"
#include "translate/stored.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/config/command.h"
#include "vitpar/config/values.h"
#include "vitpar/core/error.h"
#include "vitpar/data/images.h"
#include "vitpar/data/tokenizer.h"
#include "vitpar/train/recipe.h"

namespace vitpar::test::mutation {

// The calls of one case. Those that stand for another program go on after a refusal.
struct Calls {
  std::vector<std::string> refusals;

  void attempt(const std::function<void()>& call) {
    try {
      call();
    } catch (const InputError& error) {
      refusals.emplace_back(error.what());
    }
  }
};

struct Target {
  std::filesystem::path file;
  Form form;
  std::function<void(Calls&)> use;  // which may write under out/
  double cpu_seconds = 10;
};

inline auto read_settings(config::Program program, const std::string& flags) {
  return [=](Calls& /*calls*/) {
    const auto settings = config::parse(program, words(flags)).settings;
    config::to_yaml(config::pinned(settings, config::resolve(settings, 4)));
  };
}

inline void use_tokenizer(const data::Tokenizer& tokenizer) {
  const std::string text = "the cat<s> ate  12 th\u00E9s \u4E2D\U0001F600 </s>\n<x>";
  const auto encoded = tokenizer.encode(text);
  std::vector<int64_t> ids(encoded.begin(), encoded.end());
  ids.insert(ids.end(), {-1, 0, 3, tokenizer.info().vocab_size - 1, tokenizer.info().vocab_size});
  tokenizer.decode(ids);
  tokenizer.encode("");
  tokenizer.last_cut(text);
  tokenizer.to_json();
}

inline auto open_tokenizer(const data::TokenizerOptions& options) {
  return [=](Calls& /*calls*/) { use_tokenizer(*data::Tokenizer::open(options)); };
}

inline void read_images(const data::ImageData& images) {
  for (const data::Split split : {data::Split::train, data::Split::valid}) {
    if (images.size(split) > 0) {
      images.read(split, 0, std::min<int64_t>(images.size(split), 4));
    }
  }
}

inline void start_run(config::Program program, const std::string& flags) {
  const auto setup = set_up(config::parse(program, words(flags)).settings);
  if (program == config::Program::vit) {
    read_images(images_of(setup));
  }
}

// As inspect, convert and a trainer would. A run's checkpoint is resumed, and any other fine-tuned.
inline void use_checkpoint(const std::string& folder, bool is_vit, Calls& calls) {
  const checkpoint::Checkpoint opened(folder);
  calls.attempt([&] { opened.verify(); });
  calls.attempt([&] { huggingface::export_model(folder, "out/model"); });
  if (const auto tokenizer = train::tokenizer_of(opened.info())) {
    calls.attempt([&] { use_tokenizer(*tokenizer); });
    calls.attempt([&] {
      train::plan_generation({.program = config::Program::generate}, opened.info(),
                             train::built_in_settings(opened.info()), *tokenizer);
    });
  }
  const auto program = is_vit ? config::Program::vit : config::Program::gpt;
  const std::string load =
      "--load " + folder +
      (is_vit ? " --data-path images " : " --data-path text/a.txt --split 1,1 ");
  calls.attempt(
      [&] { start_run(program, load + "--lr 0.01 --train-iters 2 --global-batch-size 2"); });
  if (folder.ends_with("-run")) {
    calls.attempt([&] { start_run(program, load + "--skip-train"); });
    calls.attempt([&] { huggingface::export_weights(folder, "out/weights"); });
  }
}

inline auto import_folder(const std::string& folder) {
  return [=](Calls& calls) {
    huggingface::import_model(folder, "out/imported");
    use_checkpoint("out/imported", folder == "vit", calls);
  };
}

inline auto open_arrays(const std::string& folder) {
  return [=](Calls& calls) {
    const data::ImageOptions options{.folder = folder, .patch_size = 2};
    calls.attempt([&] { data::describe_images(options); });
    const data::ImageData images(options);
    images.fingerprint();
    images.notes();
    read_images(images);
  };
}

inline std::vector<Target> all_targets() {
  using config::Program;
  const data::TokenizerOptions pair{"GPT2BPETokenizer", "pair/vocab.json", "pair/merges.txt"};
  const auto folder = [](const std::string& name) {
    return open_tokenizer({.type = "HFTokenizer", .model = name});
  };
  std::vector<Target> targets{
      {"settings/run.yaml", kText, read_settings(Program::gpt, "--config settings/run.yaml")},
      {"settings/run.json", kJson, read_settings(Program::vit, "--config settings/run.json")},
      {"settings/neox.yml", kJson, read_settings(Program::gpt, "--neox-config settings/neox.yml")},
      {"llama/generation_config.json", kJson, import_folder("llama")},
      {"llama/tokenizer_config.json", kJson, import_folder("llama")},
      {"vit/preprocessor_config.json", kJson, import_folder("vit")},
      {"gpt2/model.safetensors", safetensors, import_folder("gpt2")},
      {"vit/model.safetensors", safetensors, import_folder("vit")},
      {"neox/model.safetensors.index.json", kJson, import_folder("neox")},
      {"bytes/tokenizer.json", kJson, folder("bytes")},
      {"split/tokenizer.json", kJson, folder("split")},
      {"split/tokenizer_config.json", kJson, folder("split")},
      {"letters/tokenizer.json", kJson, folder("letters")},
      {"unigram/tokenizer.json", kJson, folder("unigram")},
      {"pieces/tokenizer.json", kJson, folder("pieces")},
      {"pair/vocab.json", kJson, open_tokenizer(pair)},
      {"pair/merges.txt", kText, open_tokenizer(pair)},
      {"images/train_images.npy", npy, open_arrays("images")},
      {"images/train_labels.npy", npy, open_arrays("images")},
      {"floats/train_images.npy", npy, open_arrays("floats")},
      {"floats/valid_images.npy", npy, open_arrays("floats")}};
  for (const std::string family : {"gpt2", "opt", "neox", "llama", "experts", "vit"}) {
    targets.push_back({family + "/config.json", kJson, import_folder(family)});
  }
  for (const std::string model : {"models/unigram.model", "models/bpe.model"}) {
    targets.push_back(
        {model, binary, open_tokenizer({.type = "GPTSentencePieceTokenizer", .model = model})});
  }
  for (const std::string run : {"gpt2-run", "vit-run", "llama-import", "vit-import"}) {
    targets.push_back({concat(run, "/iter_000000", run.ends_with("-run") ? 1 : 0, "/manifest.json"),
                       manifest,
                       [=](Calls& calls) { use_checkpoint(run, run.starts_with("vit"), calls); }});
  }
  return targets;
}

}  // namespace vitpar::test::mutation
