// A ViT's image processor and class names, on import and export. test/interop has the pixels.

#include <nlohmann/json.hpp>
#include <zlib.h>

#include "support/commands.h"
#include "support/resave.h"
#include "support/scratch.h"
#include "vitpar/huggingface/convert.h"

namespace vitpar::test {
namespace {

// The folder of a ViT for 8 x 8 x 3 and three classes, whose files a test replaces.
class ProcessorFolder {
 public:
  ProcessorFolder() {
    output_of(concat("pretrain_vit --shapes-data --img-h 8 --num-channels 3 --num-classes 3 ",
                     "--patch-dim 4 --num-layers 1 --hidden-size 4 --num-attention-heads 1 ",
                     "--global-batch-size 1 --train-iters 1 --lr 0 --eval-iters 0 --data-mean 0.5 ",
                     "--data-std 0.5 --save ", (scratch_ / "trained").string()));
    huggingface::export_model(scratch_ / "trained", scratch_ / "source");
    config_ = json_at(scratch_ / "source/config.json");
    config_.erase("id2label");
    config_.erase("label2id");
    config_["num_labels"] = 3;
  }

  static nlohmann::json json_at(const std::filesystem::path& path) {
    return nlohmann::json::parse(read_file(path));
  }

  // The report, or the message of an InputError.
  std::string import_with(const std::string& processor, const std::string& config_keys = "{}") {
    nlohmann::json config = config_;
    config.update(nlohmann::json::parse(config_keys));
    scratch_.write("source/config.json", config.dump());
    scratch_.write("source/preprocessor_config.json", processor);
    try {
      return huggingface::import_model(scratch_ / "source", run_ = next_folder());
    } catch (const InputError& error) {
      return concat("refused: ", error.what());
    }
  }

  checkpoint::Info imported() const { return checkpoint::Checkpoint(run_).info(); }
  std::string setting(const std::string& name) const {
    return c10::Join(" ", imported().settings[name]);
  }

  // Of the latest import, as if a run had made the change.
  template <typename Change>
  std::filesystem::path export_after(const Change& change, int format = checkpoint::kFormat) {
    const auto changed = next_folder();
    auto exported = next_folder();
    resave(run_, changed, change);
    const auto manifest = checkpoint::Checkpoint(changed).path() / "manifest.json";
    auto content = json_at(manifest);
    content["format"] = format;
    content.erase("crc32");
    std::string body = content.dump();
    body.pop_back();
    const auto sum = crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size());
    scratch_.write(manifest, concat(body, ",\n\"crc32\": ", sum, "}\n"));
    huggingface::export_model(changed, exported);
    return exported;
  }

 private:
  std::filesystem::path next_folder() { return scratch_ / std::to_string(folders_++); }

  Scratch scratch_;
  nlohmann::json config_;
  std::filesystem::path run_;
  int folders_ = 0;
};

}  // namespace

TEST_CASE("an image processor becomes options, and a wrong key is named", "[checkpoint]") {
  using Catch::Matchers::ContainsSubstring;
  ProcessorFolder folder;
  folder.import_with(R"({"feature_extractor_type": "ConvNextFeatureExtractor", "size": 8,
                         "crop_pct": 0.7, "do_rescale": false, "image_std": [50, 60, 70]})");
  CHECK(folder.setting("img-resize") == "shortest-edge");
  CHECK(folder.setting("img-resize-to") == "11");
  CHECK(folder.setting("img-resample") == "bicubic");
  CHECK(folder.setting("img-rescale") == "1");
  CHECK(folder.setting("data-std") == "50 60 70");

  // What transformers could not feed to this model is adapted, and said.
  CHECK_THAT(folder.import_with(R"({"image_processor_type": "DeiTImageProcessor"})"),
             ContainsSubstring("makes images of 224 x 224"));
  CHECK(folder.setting("img-resize-to") == "9 9");
  CHECK_THAT(folder.import_with(R"({"size": 8, "image_mean": [0.25, 0.75]})"),
             ContainsSubstring("image_mean has 2 values"));
  CHECK_THAT(folder.import_with(R"({"size": 8, "image_processor_type": "OwnImageProcessor"})"),
             ContainsSubstring("OwnImageProcessor is unknown"));
  CHECK(folder.setting("img-resize") == "squash");

  const std::vector<std::string> wrong_sizes{
      "0",  "-8",         "1e300", "8.5",  "99999999999999999999", R"("8")",
      "[]", "[8, [[8]]]", "{}",    "true", R"({"height": 8})",     R"({"min_pixels": 8})"};
  const std::map<std::string, std::vector<std::string>> wrong{
      {"size", wrong_sizes},
      {"crop_size", wrong_sizes},
      {"pad_size", wrong_sizes},
      {"resample", {"8", "-1", "2.5", "[2]", R"("sharp")"}},
      {"rescale_factor", {"0", "-1", "1e300", "[1]"}},
      {"image_mean", {"[]", "{}", R"(["a"])", "[[1]]", "1e300"}},
      {"image_std", {"0", "[1, 1, -1]", R"({"a": 1})"}},
      {"do_resize", {R"("no")", "[]"}},
      {"image_processor_type", {"3", "[]"}}};
  for (const auto& [key, values] : wrong) {
    for (const std::string& value : values) {
      nlohmann::json keys{{"do_center_crop", true}, {"do_pad", true}};
      keys[key] = nlohmann::json::parse(value);
      CAPTURE(key, value);
      CHECK_THAT(folder.import_with(keys.dump()), ContainsSubstring(": " + key + " must be"));
    }
  }
  CHECK_THAT(folder.import_with("[]"), ContainsSubstring("must be an object"));
}

TEST_CASE("an export keeps the source's processor and names until a run changes them",
          "[checkpoint]") {
  using Names = std::vector<std::string>;
  ProcessorFolder folder;
  const std::string own = R"({"size":8,   "note": "as it was"})";
  const auto processor_after = [&](const auto& change, int format = checkpoint::kFormat) {
    return read_file(folder.export_after(change, format) / "preprocessor_config.json");
  };
  folder.import_with(own, R"({"id2label": {"2": "c", "0": "a", "01": 7}})");
  CHECK(folder.imported().class_names == Names{"a", "7", "c"});
  CHECK(processor_after([](auto& info) { info.settings["img-resize-to"] = {"8"}; }) == own);
  auto written = nlohmann::json::parse(
      processor_after([](auto& info) { info.settings["data-mean"] = {"0.25"}; }));
  CHECK(written["image_mean"] == nlohmann::json{0.25, 0.25, 0.25});
  CHECK(written["do_resize"] == true);
  CHECK(written["do_rescale"] == true);
  written = nlohmann::json::parse(processor_after([](auto& info) { info.raw_values = true; }));
  CHECK(written["do_resize"] == false);
  CHECK(written["do_rescale"] == false);

  // Format 1 has no word on the values, but no image has such a deviation.
  for (const std::string stddev : {"0.25", "70"}) {
    const auto train = [&](auto& info) {
      info.iteration = 5;
      info.settings["data-std"] = {stddev};
    };
    written = nlohmann::json::parse(processor_after(train, 1));
    CHECK(written["do_rescale"] == (stddev == "0.25"));
  }

  folder.import_with(own, R"({"label2id": {"x": "2", "y": 0, "z": 1},
                              "problem_type": "multi_label_classification"})");
  CHECK(folder.imported().class_names == Names{"y", "z", "x"});
  const auto fine_tune = [](auto& info) {
    info.iteration = 5;
    info.class_names = Names{"p", "q"};
    CHECK(std::exchange(info.settings["task"][0], "classify") == "multilabel");
  };
  auto config = ProcessorFolder::json_at(folder.export_after(fine_tune) / "config.json");
  CHECK(config["id2label"] == nlohmann::json{{"0", "p"}, {"1", "q"}, {"2", "LABEL_2"}});
  CHECK(config["label2id"] == nlohmann::json{{"p", 0}, {"q", 1}, {"LABEL_2", 2}});
  CHECK(!config.contains("problem_type"));

  for (const char* labels : {R"({"id2label": {"first": "a", "1": "b", "2": "c"}})",
                             R"({"id2label": {"0": ["a"], "1": "b", "2": "c"}})"}) {
    CHECK_THAT(folder.import_with(own, labels),
               Catch::Matchers::ContainsSubstring("id2label must"));
  }
}

}  // namespace vitpar::test
