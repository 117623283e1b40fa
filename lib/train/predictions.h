#pragma once

#include <nlohmann/json.hpp>

#include <fstream>

#include "../data/files.h"
#include "vitpar/train/trainer.h"

namespace vitpar::train {

// --predictions-file.
class Predictions {
 public:
  Predictions(const std::filesystem::path& path, Trainer& trainer)
      : images_(*trainer.task().images()),
        names_(trainer.settings().skip_train ? trainer.start().checkpoint->info().class_names
                                             : images_.class_names()) {
    require(images_.size(data::Split::valid) > 0, "--predictions-file needs valid or test images");
    try {
      require(!exists(path) || is_regular_file(path), "it is not a regular file");
      std::array<char, 64> opening{};
      std::ifstream(path).read(opening.data(), opening.size() - 1);
      require(opening[0] == 0 ||
                  std::string_view(opening.data()).find(R"(","image":)") != std::string_view::npos,
              "it exists and holds no predictions");
      create_directories(absolute(path).parent_path());
      file_.emplace(path);
    } catch (const std::exception& cause) {
      throw InputError(concat("--predictions-file ", path.string(), ": ", cause.what()));
    }
  }

  // In the order of the set. `guesses` are from `Trainer::predict`.
  void write(data::Split split, const at::Tensor& guesses) {
    std::vector<std::string> lines(guesses.size(0));
    for (int64_t sample = 0; sample < std::ssize(lines); ++sample) {
      const auto best = guesses[sample][0].item<int64_t>();
      nlohmann::ordered_json row{{"split", data::name_of(split)},
                                 {"image", images_.locate(split, sample)},
                                 {"prediction", best},
                                 {"probability", guesses[sample][1].item<double>()}};
      if (best < 0) {  // it could not be read
        row["prediction"] = row["probability"] = nullptr;
      } else if (best < std::ssize(names_)) {
        row["class"] = names_[best];
      }
      if (images_.label(split, sample) >= 0) {
        row["label"] = images_.label(split, sample);
      }
      lines[images_.item_of(split, sample)] =
          row.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
    }
    for (const std::string& line : lines) {
      file_->write(line);
    }
  }

  void commit() { file_->commit(); }

 private:
  const data::ImageData& images_;
  std::vector<std::string> names_;
  std::optional<data::OutputFile> file_;
};

}  // namespace vitpar::train
