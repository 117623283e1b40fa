#pragma once

// --predictions-file: a row of JSON for each held-out image.

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <fstream>

#include "io/files.h"
#include "io/json_fields.h"
#include "vitpar/tasks/image_classifier.h"
#include "vitpar/train/trainer.h"

namespace vitpar::tasks {

class Predictions : public train::Epilogue {
 public:
  explicit Predictions(train::Trainer& trainer)
      : path_(*trainer.settings().predictions_file),
        images_(dynamic_cast<const ImageDataset&>(trainer.dataset()).images()),
        names_(trainer.settings().skip_train ? trainer.setup().start.checkpoint->info().class_names
                                             : images_.class_names()) {
    require(images_.size(data::Split::valid) > 0, "--predictions-file needs valid or test images");
    if (trainer.mesh().world().rank() == 0) {
      open_file();
    }
  }

  void run(train::Trainer& trainer) override {
    for (const data::Split split : {data::Split::valid, data::Split::test}) {
      if (images_.size(split) > 0) {
        predicted_[split] = trainer.predict(split);
      }
    }
  }

  std::string write() override {
    for (const auto& [split, rows] : predicted_) {
      std::vector<std::string> lines(rows.size(0));  // in the order of the set
      for (int64_t sample = 0; sample < std::ssize(lines); ++sample) {
        lines[images_.item_of(split, sample)] =
            line_of(split, sample, rows[sample].const_data_ptr<double>());
      }
      for (const std::string& line : lines) {
        file_->write(line);
      }
    }
    file_->commit();
    return "wrote " + path_.string();
  }

 private:
  void open_file() {
    try {
      require(!exists(path_) || is_regular_file(path_), "it is not a regular file");
      std::array<char, 64> opening{};
      std::ifstream(path_).read(opening.data(), opening.size() - 1);
      require(opening[0] == 0 ||
                  std::string_view(opening.data()).find(R"(","image":)") != std::string_view::npos,
              "it exists and holds no predictions");
      create_directories(absolute(path_).parent_path());
      file_.emplace(path_);
    } catch (const std::exception& cause) {
      throw InputError(fmt::format("--predictions-file {}: {}", path_.string(), cause.what()));
    }
  }

  // `predicted` has the class and its probability, which are NaN if the image could not be read.
  std::string line_of(data::Split split, int64_t sample, const double* predicted) const {
    nlohmann::ordered_json row{{"split", data::name_of(split)},
                               {"image", images_.locate(split, sample)},
                               {"prediction", nullptr},
                               {"probability", predicted[1]}};
    if (!std::isnan(predicted[0])) {
      const auto best = static_cast<size_t>(predicted[0]);
      row["prediction"] = best;
      if (best < names_.size()) {
        row["class"] = names_[best];
      }
    }
    if (images_.label(split, sample) >= 0) {
      row["label"] = images_.label(split, sample);
    }
    return io::dump_json(row) + "\n";
  }

  std::filesystem::path path_;
  const data::ImageData& images_;
  std::vector<std::string> names_;
  std::map<data::Split, at::Tensor> predicted_;
  std::optional<io::OutputFile> file_;
};

}  // namespace vitpar::tasks
