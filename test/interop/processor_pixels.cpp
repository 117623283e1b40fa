// processor_pixels FOLDER...: imports each folder's `source`, and writes the model's input for each
// file of its `images` to `pixels`, as raw floats. The model is exported to `exported`, and without
// the source's files to `rewritten`. What the import said, or why it failed, goes to `report`.

#include <fstream>

#include "support/resave.h"
#include "support/run.h"
#include "vitpar/config/command.h"
#include "vitpar/huggingface/convert.h"
#include "vitpar/train/recipe.h"

namespace {

using namespace vitpar;

std::string convert_and_read(const std::filesystem::path& folder) {
  std::string report = huggingface::import_model(folder / "source", folder / "run");
  huggingface::export_model(folder / "run", folder / "exported");
  test::resave(folder / "run", folder / "bare", [](auto& info) { info.companions.clear(); });
  huggingface::export_model(folder / "bare", folder / "rewritten");

  const std::vector<std::string> flags{"--skip-train",      "--load",          folder / "run",
                                       "--data-path",       folder / "images", "--predictions-file",
                                       folder / "unwritten"};
  const auto setup = test::set_up(config::parse(config::Program::vit, flags).settings);
  const data::ImageData& images = test::images_of(setup);
  create_directory(folder / "pixels");
  for (int64_t i = 0; i < images.size(data::Split::valid); ++i) {
    const at::Tensor values = images.read(data::Split::valid, i, 1).patches;
    const std::filesystem::path image = images.locate(data::Split::valid, i);
    std::ofstream(folder / "pixels" / image.filename(), std::ios::binary)
        .write(static_cast<const char*>(values.const_data_ptr()),
               static_cast<std::streamsize>(values.nbytes()));
  }
  return report;
}

}  // namespace

int main(int argc, char** argv) {
  for (const std::filesystem::path folder : std::vector<std::string>(argv + 1, argv + argc)) {
    std::ofstream report(folder / "report");
    try {
      report << convert_and_read(folder);
    } catch (const std::exception& error) {
      report << "error: " << error.what();
    }
  }
}
