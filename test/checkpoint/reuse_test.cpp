// What the programs do with a trained model: generate, inspect, evaluate and fine-tune.

#include "data/image_files.h"
#include "support/commands.h"
#include "vitpar/checkpoint/checkpoint.h"

namespace vitpar::test {

TEST_CASE("vitpar generate continues what a model has learnt", "[checkpoint][device]") {
  const Scratch scratch;
  std::string text;
  for (int i = 0; i < 300; ++i) {
    text += "same run ";
  }
  const std::string folder = scratch / "run";
  output_of(
      concat("pretrain_gpt --preset gpt-tiny --num-layers 1 --hidden-size 16 --seq-length 8 "
             "--train-iters 150 --lr 3e-2 --eval-iters 0 --save ",
             folder, " --data-path ", scratch.write("a.txt", text).string()));
  const std::string line = "vitpar generate --prompt sam --max-new-tokens 12 --load " + folder;
  CHECK(output_of(line + " --temperature 100 --top-k 1") == "same run same r\n");
  CHECK(output_of(line + " --temperature 100") != "same run same r\n");
  CHECK_THAT(output_of("vitpar inspect " + folder),
             ContainsSubstring("iteration   150, after 1800 samples"));
}

TEST_CASE("vitpar inspect finds a run's samples from its folder, or says why not", "[checkpoint]") {
  const Scratch scratch;
  std::string text;
  for (int i = 0; i < 500; ++i) {
    text += concat(i, " ");
  }
  const std::string folder = scratch / "run", moved = scratch / "moved.txt";
  const std::string flags = concat(
      " --preset gpt-tiny --num-layers 1 --hidden-size 16 --seq-length 8 --train-samples 40 "
      "--lr-warmup-samples 0 --lr-decay-samples 40 --global-batch-size 4 --eval-iters 0 "
      "--data-path ",
      scratch.write("a.txt", text).string());
  const std::string train = concat("pretrain_gpt", flags, " --save ", folder, " --load ", folder);
  output_of(train + " --exit-interval 3");
  const auto samples = [&](int iteration) {
    return concat("vitpar inspect ", folder, " --iteration ", iteration);
  };
  for (const int iteration : {1, 3, 10}) {
    CHECK(output_of(samples(iteration)) ==
          output_of(concat("vitpar inspect --iteration ", iteration, flags)));
  }
  CHECK_THAT(error_of(samples(11)), ContainsSubstring("--iteration 11 is beyond the run's 10"));
  CHECK_THAT(error_of(samples(2) + " --seed 5"), ContainsSubstring("--seed cannot be given"));

  output_of(train + " --global-batch-size 2 --exit-interval 5");
  CHECK_THAT(output_of(samples(6)), ContainsSubstring("--- sample 16: "));
  CHECK(output_of(samples(2)) == output_of("vitpar inspect --iteration 2" + flags));
  CHECK_THAT(output_of(samples(4)),
             ContainsSubstring("--- sample 12: ") && !ContainsSubstring("--- sample 14: "));
  CHECK_THAT(error_of(samples(18)), ContainsSubstring("beyond the run's 17"));

  std::filesystem::rename(scratch / "a.txt", moved);
  CHECK_THAT(output_of(samples(6) + " --data-path " + moved), ContainsSubstring("--- sample 17: "));
  scratch.write("a.txt", "other " + text);
  CHECK_THAT(error_of(samples(6)), ContainsSubstring("have changed"));
}

TEST_CASE("a trained ViT is applied to each image of any folder once", "[checkpoint][device]") {
  const Scratch scratch;
  const auto image = [](int level) {
    return data::checks::png_bytes(at::full({4, 4, 1}, level, at::kByte));
  };
  for (int i = 0; i < 7; ++i) {
    scratch.write(concat("set/train/dark/", i, ".png"), image(10 * i));
    scratch.write(concat("set/train/light/", i, ".png"), image(255 - 10 * i));
    scratch.write(concat("new/", i == 6 ? "light/" : "", i, ".png"), image(i % 3 == 0 ? 230 : 20));
  }
  const std::string folder = scratch / "run";
  output_of(
      concat("pretrain_vit --preset vit-tiny --num-layers 1 --patch-dim 2 --train-iters 30 --save ",
             folder, " --data-path ", (scratch / "set").string()));
  output_of(
      concat("pretrain_vit --skip-train --nproc 4 --ulysses-size 2 --micro-batch-size 3 --load ",
             folder, " --data-path ", (scratch / "new").string(), " --predictions-file ",
             (scratch / "out.jsonl").string()));
  const auto rows = read_rows(scratch / "out.jsonl");
  REQUIRE(rows.size() == 7);
  for (size_t i = 0; i < rows.size(); ++i) {
    CHECK(rows[i].at("image").get<std::string>().ends_with(concat("/", i, ".png")));
    CHECK(rows[i].at("class") == (i % 3 == 0 ? "light" : "dark"));
    CHECK(rows[i].value("label", -1) == (i == 6 ? 1 : -1));
  }
}

TEST_CASE("--skip-train judges as the run did, or on a held-out file", "[checkpoint]") {
  const Scratch scratch;
  std::string text;
  for (int i = 0; i < 500; ++i) {
    text += concat(i, " ");
  }
  const std::string folder = scratch / "run", data = scratch.write("a.txt", text);
  const auto verdict = [](const std::string& output) {
    const size_t at = output.find("lm loss value", output.find("validation loss"));
    REQUIRE(at != std::string::npos);
    return output.substr(at, output.find('|', at) - at);
  };
  const std::string batches = " --global-batch-size 4 --micro-batch-size 4 --eval-iters 2 ";
  const std::string trained =
      verdict(output_of(concat("pretrain_gpt --preset gpt-tiny --num-layers 1 --hidden-size 16 "
                               "--seq-length 8 --train-iters 20 "
                               "--split 3,1 --seed 3 --eod-id 32 --eod-mask-loss "
                               "--reset-attention-mask --reset-position-ids",
                               batches, "--save ", folder, " --data-path ", data)));
  const std::string judge = concat("pretrain_gpt --skip-train --load ", folder, batches);
  CHECK(verdict(output_of(judge)) == trained);
  CHECK(verdict(output_of(judge + "--data-path " + data)) == trained);
  CHECK(verdict(output_of(judge +
                          "--preset gpt-tiny --num-layers 1 --hidden-size 16 --seq-length 8")) ==
        trained);
  CHECK_THAT(error_of(judge + "--eval-iters 0"), ContainsSubstring("nothing to evaluate"));

  const std::string whole = output_of(judge + "--split 0,1 --data-path " + data);
  CHECK_THAT(whole, ContainsSubstring("--split was 3,1 and is now 0,1") &&
                        ContainsSubstring("trained on a part"));
  CHECK(verdict(whole) != trained);
  CHECK(verdict(output_of(judge + "--valid-data-path " + data)) == verdict(whole));
  CHECK_THAT(error_of(judge + "--train-data-path " + data),
             ContainsSubstring("nothing to evaluate"));
}

TEST_CASE("a trained ViT knows its classes by name, and refuses values in another unit",
          "[checkpoint]") {
  const Scratch scratch;
  for (int i = 0; i < 7; ++i) {
    for (const auto& [name, level] : {std::pair{"dark", 10 * i}, {"light", 255 - 10 * i}}) {
      const auto pixels = at::full({4, 4, 1}, level, at::kByte);
      scratch.write(concat("set/train/", name, "/", i, ".png"), data::checks::png_bytes(pixels));
      scratch.write(concat("floats/train/", name, "/", i, ".npy"),
                    data::checks::npy_bytes(pixels.to(at::kFloat), "<f4"));
    }
  }
  const std::string at = scratch.path();
  output_of(
      concat("pretrain_vit --preset vit-tiny --num-layers 1 --patch-dim 2 --train-iters 30 --save ",
             at, "/run --data-path ", at, "/set"));
  // Under other names: a trained model knows that they are not its own, and an imported one cannot.
  std::filesystem::copy(scratch / "set/train", scratch / "new",
                        std::filesystem::copy_options::recursive);
  const std::string judge =
      concat("pretrain_vit --skip-train --data-path ", at, "/new --load ", at);
  std::filesystem::rename(scratch / "new/dark", scratch / "new/n01");
  CHECK_THAT(error_of(judge + "/run"),
             ContainsSubstring("leave out 7 of the 14") && ContainsSubstring("new/n01/"));
  CHECK_THAT(output_of(concat(judge, "/run --predictions-file ", at, "/out.jsonl")),
             ContainsSubstring("14 valid images; only the 7 in a folder"));
  std::filesystem::rename(scratch / "new/light", scratch / "new/n02");
  CHECK_THAT(error_of(judge + "/run"),
             ContainsSubstring("no image is in a folder with a class's name"));
  output_of(concat("vitpar convert --to hf --input ", at, "/run --output ", at, "/hf"));
  output_of(concat("vitpar convert --to vitpar --input ", at, "/hf --output ", at, "/back"));
  CHECK_THAT(output_of(judge + "/back"),
             ContainsSubstring("in their order") && ContainsSubstring("accuracy: 1.0000"));

  std::filesystem::remove_all(scratch / "set/train/dark");
  std::filesystem::copy(scratch / "set/train", scratch / "set/test",
                        std::filesystem::copy_options::recursive);
  CHECK_THAT(error_of(concat("pretrain_vit --skip-train --load ", at, "/run")),
             ContainsSubstring("may have been trained on"));
  CHECK_THAT(
      output_of(concat("pretrain_vit --skip-train --allow-changed-data --load ", at, "/run")),
      ContainsSubstring("accuracy: 1.0000"));

  const std::string tune =
      concat("pretrain_vit --finetune --lr 0.01 --train-iters 1 --global-batch-size 2 --load ", at,
             "/run --data-path ", at, "/floats");
  CHECK_THAT(error_of(tune), ContainsSubstring("such as --data-mean 127.5"));
  CHECK_THAT(error_of(concat(tune, " --config ", at, "/run/settings.yaml --train-iters 30 --save ",
                             at, "/tuned")),
             ContainsSubstring("such as --data-mean 127.5"));
  CHECK_THAT(error_of(tune + " --data-std 10"), ContainsSubstring("such as --data-mean 127.5"));
  CHECK_THAT(output_of(tune + " --data-mean 127.5 --data-std 100"), ContainsSubstring("lm loss"));
}

TEST_CASE("fine-tuning on shorter samples keeps a rope model's context", "[checkpoint]") {
  const Scratch scratch;
  const std::string at = scratch.path();
  const std::string recipe =
      "pretrain_gpt --mock-data --lr 0.1 --train-iters 1 --global-batch-size 1 --eval-iters 0 ";
  output_of(concat(recipe,
                   "--num-layers 1 --hidden-size 8 --num-attention-heads 2 --seq-length 8 "
                   "--position-embedding-type rope --save ",
                   at, "/a"));
  const auto [length, context] = GENERATE(table<int, std::string>({{4, "8"}, {16, "16"}}));
  output_of(
      concat(recipe, "--finetune --seq-length ", length, " --load ", at, "/a --save ", at, "/b"));
  CHECK(checkpoint::Checkpoint(scratch / "b").info().settings.at("max-position-embeddings")[0] ==
        context);
}

}  // namespace vitpar::test
