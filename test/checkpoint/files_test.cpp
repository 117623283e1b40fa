#include <sys/resource.h>

#include <csignal>

#include "checkpoint/host_buffer.h"
#include "support/commands.h"
#include "support/models.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/saver.h"
#include "vitpar/config/command.h"
#include "vitpar/huggingface/convert.h"
#include "vitpar/train/trainer.h"

namespace vitpar::test {
namespace {

using checkpoint::Checkpoint;

void save_whole(checkpoint::Saver& saver, int64_t iteration, const at::Tensor& values) {
  saver.save({{"a", values.sizes().vec(), std::vector<int64_t>(values.dim()), values}},
             {.iteration = iteration, .tokenizer = checkpoint::StoredTokenizer{"Byte"}});
}

std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

TEST_CASE("any stretches of a tensor that ranks save read back as any box",
          "[checkpoint][device]") {
  const Random random(8, "boxes");
  for (uint64_t draw = 0; draw < 30; ++draw) {
    const Scratch scratch;
    uint64_t index = 0;
    const auto below = [&](int64_t end) {
      return static_cast<int64_t>(random.bits(draw, index++) % end);
    };
    std::vector<int64_t> shape(draw % 4);
    std::ranges::generate(shape, [&] { return 1 + below(6); });
    shape = draw == 2 ? std::vector<int64_t>{1500, 1000} : shape;  // of several blocks
    const auto whole = noise("whole", shape);
    dist::Record record{"a", shape};
    std::ranges::transform(shape, std::back_inserter(record.box),
                           [](int64_t size) { return Span{0, size}; });
    std::array<int64_t, 4> cuts{0, below(whole.numel() + 1), below(whole.numel() + 1),
                                whole.numel()};
    std::ranges::sort(cuts);
    run_ranks(3, [&](const dist::World& world) {
      const Span own{cuts[world.rank()], cuts[world.rank() + 1]};
      checkpoint::Saver saver({scratch.path()}, world.all());
      saver.save(own.empty() ? std::vector<checkpoint::Slice>()
                             : checkpoint::slices_of(std::vector<optim::Part>{
                                   {record, own, narrow(whole.flatten(), 0, own)}}),
                 {});
      saver.wait();
    });
    checkpoint::Slice box{"a", shape, {}, whole};
    for (int64_t dim = 0; dim < whole.dim(); ++dim) {
      box.offset.push_back(below(shape[dim]));
      box.values = box.values.narrow(dim, box.offset[dim], 1 + below(shape[dim] - box.offset[dim]));
    }
    const auto expected = std::exchange(box.values, at::zeros_like(box.values, at::kFloat));
    Checkpoint(scratch.path()).read({box});
    CHECK(box.values.equal(expected.to(at::kFloat)));
  }
}

TEST_CASE("snapshots share one buffer, which grows only when it must", "[checkpoint][device]") {
  checkpoint::HostBuffer buffer;
  const auto copy_and_check = [&](const std::string& name, int64_t rows) {
    // Odd sizes of narrow types come before wider ones, and one tensor has strides.
    const Tensors tensors{noise(name, {3}).gt(0), noise(name, {5}, at::kBFloat16), noise(name, {}),
                          leaf(noise(name, {rows, 7}, at::kFloat)).t(), at::arange(3)};
    auto copies = buffer.copy(tensors);
    for (size_t i = 0; i < tensors.size(); ++i) {
      CHECK((copies.at(i).is_contiguous() && copies[i].is_alias_of(copies[0])));
      CHECK((copies[i].dtype() == tensors[i].dtype() && copies[i].equal(tensors[i].cpu())));
    }
    return copies[0];
  };
  const auto first = copy_and_check("first", 1200);
  CHECK(first.storage().nbytes() <= 1200 * 7 * 4 + 5 * 64);
  CHECK(copy_and_check("second", 1200).is_alias_of(first));
  CHECK(copy_and_check("smaller", 10).is_alias_of(first));
  CHECK_FALSE(copy_and_check("larger", 1300).is_alias_of(first));
  CHECK(checkpoint::HostBuffer().copy({}).empty());
}

TEST_CASE("a checkpoint is a snapshot, and old ones go only after a new one", "[checkpoint]") {
  const Scratch scratch;
  const auto values = at::zeros({100'000});
  {
    checkpoint::Saver saver({.folder = scratch.path(), .keep_last = 2}, {});
    for (int64_t iteration = 1; iteration <= 3; ++iteration) {
      save_whole(saver, iteration, values.fill_(iteration));
      values.fill_(-1);
    }
    CHECK(saver.wait().size() == 3);

    // A limit on the size of files stands in for a full disk.
    rlimit outer{};
    getrlimit(RLIMIT_FSIZE, &outer);
    const rlimit small{100'000, outer.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    save_whole(saver, 4, values);
    CHECK_THROWS_WITH(saver.wait(),
                      ContainsSubstring("cannot save iteration 4") &&
                          ContainsSubstring("rank_00000.safetensors: File too large"));
    setrlimit(RLIMIT_FSIZE, &outer);
    std::signal(SIGXFSZ, handler);

    saver.save({{"a", {3}, {0}, at::zeros({2})}}, {.iteration = 5});
    CHECK_THROWS_WITH(saver.wait(), ContainsSubstring("saved 2 elements of a, which has 3"));
  }
  CHECK(names_in(scratch.path()) == words(".lock iter_0000002 iter_0000003"));
  CHECK(Checkpoint(scratch.path()).read("a").eq(3).all().item<bool>());
}

TEST_CASE("a flipped bit, a truncated file and a missing file are each named", "[checkpoint]") {
  const Scratch scratch;
  const auto tokenizer = scratch.write("bytes.json", data::Tokenizer::open()->to_json());
  const auto flags = words(
      concat(kGpt2, " --vocab-size 256 --tokenizer-type HFTokenizer --vocab-file ",
             tokenizer.string(), " --train-iters 2 --lr-warmup-iters 0 --eval-iters 0 --save ",
             scratch.path().string(), " --load ", scratch.path().string()));
  record_run(Program::gpt, flags, 2);
  const auto resume = [&] { BuiltInTrainer(config::parse(Program::gpt, flags).settings, alone()); };
  std::filesystem::copy(scratch / "iter_0000002", scratch / "iter_0000001");  // not fallen back to
  const auto names = names_in(scratch / "iter_0000002");
  REQUIRE(names ==
          words("manifest.json rank_00000.safetensors rank_00001.safetensors tokenizer.json"));
  for (const std::string& name : names) {
    const std::string path = "iter_0000002/" + name;
    const std::string sound = read_file(scratch / path);
    for (const size_t at :
         {size_t{0}, size_t{30}, sound.size() / 3, sound.size() - 4, sound.size() - 1}) {
      CAPTURE(at);
      std::string flipped = sound;
      flipped[at] = static_cast<char>(flipped[at] ^ 1);
      for (const std::string& damaged : {flipped, sound.substr(0, at)}) {
        scratch.write(path, damaged);
        CHECK_THROWS_WITH(resume(), ContainsSubstring(path));
        CHECK_THROWS_WITH(Checkpoint(scratch.path()).verify(), ContainsSubstring(path));
      }
    }
    std::filesystem::remove(scratch / path);
    CHECK_THROWS_WITH(resume(), ContainsSubstring(path));
    scratch.write(path, sound);
  }
  CHECK_NOTHROW(resume());
}

TEST_CASE("a folder that is another run's or another trainer's is left alone", "[checkpoint]") {
  const Scratch scratch;
  const auto claim = [](const std::filesystem::path& folder) { checkpoint::Saver({folder}, {}); };
  {
    checkpoint::Saver saver({scratch / "run"}, {});
    CHECK_THROWS_WITH(claim(scratch / "run"), ContainsSubstring("another job is writing"));
    save_whole(saver, 1, at::ones({1}));
  }
  CHECK_THROWS_WITH(claim(scratch / "run"), ContainsSubstring("already holds iter_0000001"));
  CHECK_THROWS_AS(claim("/proc/none"), InputError);
  for (const char* file : {"latest_checkpointed_iteration.txt", "global_step10/a.pt",
                           "iter_0000010/mp_rank_00/model_optim_rng.pt"}) {
    const Scratch foreign;
    foreign.write(file, "10");
    CHECK_THROWS_WITH(claim(foreign.path()), ContainsSubstring("Hugging Face"));
    CHECK_THROWS_WITH(Checkpoint(foreign.path()), ContainsSubstring("Hugging Face"));
    CHECK(names_in(foreign.path()).size() == 1);
  }
}

TEST_CASE("a model exported and imported again has the same weights and loss", "[checkpoint]") {
  const auto [program, model, family] = GENERATE(table<Program, std::string, std::string>({
      {Program::gpt, kGpt2 + " --untie-embeddings-and-output-weights", "GPT-2"},
      {Program::gpt, kGpt2 + " --disable-bias-linear --position-embedding-type sinusoidal",
       "GPT-2"},
      {Program::gpt, kGpt2 + " --activation relu", "OPT"},
      {Program::gpt,
       kGpt2 + " --parallel-residual --position-embedding-type rope --rotary-percent 0.5",
       "GPT-NeoX"},
      {Program::gpt, kLlama, "Llama"},
      {Program::vit, kVit + " --img-w 4", "ViT"},
  }));
  const Scratch scratch;
  const Run run =
      record_run(program,
                 words(concat(model, program == Program::gpt ? " --eod-mask-loss=false" : "",
                              " --train-iters 3 --tensor-model-parallel-size 2 --save ",
                              (scratch / "run").string())),
                 2);
  CHECK_THAT(huggingface::export_model(scratch / "run", scratch / "hf"),
             ContainsSubstring(" as " + family + " "));
  huggingface::import_model(scratch / "hf", scratch / "back");
  for (const auto& [name, weight] : run.final) {
    CHECK(Checkpoint(scratch / "back").read(name).to(at::kDouble).equal(weight));
  }
  const auto flags =
      words("--mock-data --skip-train --global-batch-size 12 --eval-iters 2 --load " +
            (scratch / "back").string());
  BuiltInTrainer imported(config::parse(program, flags).settings, alone());
  CHECK_THAT(imported.evaluate(data::Split::valid).loss, WithinRel(run.evaluation.loss, 1e-5));
  CHECK_THROWS_WITH(huggingface::export_weights(scratch / "run", scratch / "hf"),
                    ContainsSubstring("not an empty folder"));
  std::filesystem::resize_file(scratch / "hf/model.safetensors", 9000);
  CHECK_THROWS_WITH(huggingface::import_model(scratch / "hf", scratch / "cut"),
                    ContainsSubstring("model.safetensors is cut short"));
  CHECK(names_in(scratch.path()) == words("back hf run"));
}

TEST_CASE("a model that fits no family is told which option prevents it", "[checkpoint]") {
  const auto [program, model, cause] = GENERATE(table<Program, std::string, std::string>({
      {Program::gpt, kGpt2 + " --num-query-groups 2", "GPT-2, but for --num-query-groups 2"},
      {Program::gpt, kLlama + " --parallel-residual", "Llama, but for --parallel-residual"},
      {Program::vit, kVit + " --pooling mean", "--pooling mean"},
  }));
  const Scratch scratch;
  record_run(program, words(concat(model, " --train-iters 3 --save ", (scratch / "run").string())),
             1);
  CHECK_THROWS_WITH(huggingface::export_model(scratch / "run", scratch / "out"),
                    ContainsSubstring(cause));
  CHECK_NOTHROW(huggingface::export_weights(scratch / "run", scratch / "out"));
}

TEST_CASE("a tensor of several blocks reads back whole and in parts, saved with or without a copy",
          "[checkpoint]") {
  const Scratch scratch;
  const auto values = noise("large", {2500, 1000}, at::kFloat).cpu(), live = values.clone();
  checkpoint::Saver saver({.folder = scratch.path()}, alone().all());
  if (GENERATE(false, true)) {
    saver.stop_copying();
  }
  saver.save(std::vector<checkpoint::Slice>{{"w", {2500, 1000}, {0, 0}, live}}, {.iteration = 1});
  live.zero_();
  saver.wait();

  const checkpoint::Checkpoint stored(scratch.path());
  CHECK(stored.read("w").equal(values));
  const auto part = at::empty({1200, 7}, at::kDouble);
  stored.read({{"w", {2500, 1000}, {1100, 5}, part}});
  CHECK(part.equal(values.narrow(0, 1100, 1200).narrow(1, 5, 7).to(at::kDouble)));
  CHECK_THROWS_WITH(stored.read({{"w", {2500, 1000}, {1400, 0}, part}}),
                    ContainsSubstring("is not inside it"));
}

}  // namespace vitpar::test
