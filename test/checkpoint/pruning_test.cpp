#include <zlib.h>

#include "support/commands.h"
#include "support/models.h"
#include "tasks/head_rows.h"
#include "vitpar/checkpoint/saver.h"
#include "vitpar/config/command.h"

namespace vitpar::test {
namespace {

void save_numbered(checkpoint::Saver& saver, int64_t iteration, bool by_clock = false) {
  saver.save({{"a", {2, 3}, {0, 0}, at::full({2, 3}, iteration, at::kFloat)}},
             {.iteration = iteration, .companions = {{"config.json", "{}"}}, .by_clock = by_clock});
  saver.wait();
}

std::string iterations_kept(const std::filesystem::path& folder) {
  std::string text;
  for (const auto& path : checkpoint::list_checkpoints(folder)) {
    text += exists(path / "manifest.json") ? path.filename().string().substr(11) : "-";
  }
  return text;
}

void rewrite_manifest(const std::filesystem::path& path, nlohmann::json manifest) {
  manifest.erase("crc32");
  std::string body = manifest.dump();
  body.pop_back();
  std::ofstream(path) << body << ",\n\"crc32\": "
                      << crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size())
                      << "}\n";
}

}  // namespace

TEST_CASE("pruning takes only what a run has saved", "[checkpoint][endings]") {
  const Scratch scratch;
  checkpoint::Saver saver({.folder = scratch.path(), .keep_last = 1}, {});
  save_numbered(saver, 0);  // weights alone, as an import leaves them
  scratch.write("iter_0000001/notes", "mine");
  save_numbered(saver, 2);
  scratch.write("iter_0000002/scores.json", "mine");
  scratch.write("iter_0000002/source/README", "mine");
  save_numbered(saver, 3);
  CHECK(iterations_kept(scratch.path()) == "0--3");
  std::set<std::string> left;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(scratch / "iter_0000002")) {
    left.insert(entry.path().filename());
  }
  CHECK(left == std::set<std::string>{"README", "scores.json", "source"});
  CHECK(read_file(scratch / "iter_0000001/notes") == "mine");

  save_numbered(saver, 4, /*by_clock=*/true);
  save_numbered(saver, 5, /*by_clock=*/true);
  CHECK(iterations_kept(scratch.path()) == "0--35");
  const checkpoint::Checkpoint opened(scratch.path());
  save_numbered(saver, 6);
  CHECK(iterations_kept(scratch.path()) == "0--6");
  CHECK(opened.read("a").eq(5).all().item<bool>());
  opened.close_files();
  CHECK_THROWS_AS(opened.read("a"), InputError);

  saver.stop_pruning();
  save_numbered(saver, 7);
  CHECK(iterations_kept(scratch.path()) == "0--67");
  CHECK_THROWS_WITH(checkpoint::refuse_another_run({"s3://bucket/run"}),
                    ContainsSubstring("is a URL"));
}

TEST_CASE("a false manifest with a right checksum is refused", "[checkpoint][endings]") {
  using nlohmann::json;
  const Scratch scratch;
  checkpoint::Saver saver({scratch.path()}, {});
  save_numbered(saver, 1);
  const auto path = scratch / "iter_0000001/manifest.json";
  const json sound = json::parse(read_file(path));
  rewrite_manifest(path, sound);
  REQUIRE_NOTHROW(checkpoint::Checkpoint(scratch.path()).verify());

  const std::string piece = "/tensors/a/pieces/0/", file = "/files/rank_00000.safetensors/";
  const auto check_refused = [&](const json& manifest) {
    CAPTURE(manifest.dump());
    rewrite_manifest(path, manifest);
    CHECK_THROWS_AS(checkpoint::Checkpoint(scratch.path()).verify(), InputError);
  };
  for (const std::string& place : std::vector<std::string>{
           "/files", "/tensors/a", "/tensors/a/shape", "/tensors/a/shape/0", "/tensors/a/dtype",
           "/tensors/a/pieces", piece + "file", piece + "start", piece + "offset",
           piece + "offset/1", piece + "shape", piece + "shape/0", piece + "crc32", file + "bytes",
           file + "header_bytes"}) {
    for (const json& value : json::parse(
             R"([-1, 1e300, 9223372036854775807, 1099511627776, "../x", null, [], [[1]]])")) {
      json manifest = sound;
      manifest[json::json_pointer(place)] = value;
      check_refused(manifest);
    }
  }
  // This one agrees with itself, and only the file's true size gives it away.
  json huge = sound;
  huge["tensors"]["a"]["shape"] = huge[json::json_pointer(piece + "shape")] = {1 << 18, 1 << 18};
  huge[json::json_pointer(piece + "crc32")] = std::vector<int>(1 << 16);
  huge[json::json_pointer(file + "bytes")] = int64_t{1} << 40;
  rewrite_manifest(path, huge);
  CHECK_THROWS_WITH(checkpoint::Checkpoint(scratch.path()).verify(),
                    ContainsSubstring("is damaged: it has"));
}

TEST_CASE("a head's rows go to their classes under any layout", "[checkpoint][endings]") {
  const Scratch scratch;
  const std::string model = kVolumeVit + " --train-iters 3 --eval-iters 0 --fp64 ";
  record_run(Program::vit, words(model + "--save " + (scratch / "old").string()), 1);
  const checkpoint::Checkpoint old(scratch / "old");
  const std::vector<int64_t> rows{6, -1, 0, 3, -1};
  for (const std::string layout :
       {"--zero-stage 3", "--zero-stage 1 --tensor-model-parallel-size 2",
        "--pipeline-model-parallel-size 2 --zero-stage 2"}) {
    CAPTURE(layout);
    const Scratch folder;
    const auto settings =
        config::parse(Program::vit, words(concat(model, "--num-classes 5 --seed 7 ", layout)))
            .settings;
    run_ranks(4, [&](const dist::World& world) {
      BuiltInTrainer trainer(settings, world);
      auto& optimizer = trainer.optimizer();
      checkpoint::Saver saver({folder.path()}, world.all());
      saver.save(optimizer, {.iteration = 1});
      tasks::restore_adapted(old, optimizer, [&](const std::string& name) {
        return tasks::adapt_head(old, name, rows);
      });
      saver.save(optimizer, {.iteration = 2});
      saver.wait();
    });
    const checkpoint::Checkpoint fresh(folder / "iter_0000001"), mixed(folder / "iter_0000002");
    CHECK(mixed.read("head_hidden.weight").equal(old.read("head_hidden.weight")));
    for (const std::string name : {"head.weight", "head.bias"}) {
      for (int64_t i = 0; i < 5; ++i) {
        CHECK(
            mixed.read(name)[i].equal(rows[i] < 0 ? fresh.read(name)[i] : old.read(name)[rows[i]]));
      }
    }
  }
}

}  // namespace vitpar::test
