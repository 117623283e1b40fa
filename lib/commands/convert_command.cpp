// `vitpar convert`.

#include <iostream>
#include <map>

#include "commands.h"
#include "vitpar/core/error.h"
#include "vitpar/huggingface/convert.h"

namespace vitpar::train {

void convert_command(const config::Settings& settings) {
  require(settings.input.size() == 1 && settings.output && settings.to,
          "one --input, --output and --to are required; see vitpar convert --help");
  const auto convert = std::map{std::pair{std::string("hf"), huggingface::export_model},
                                {"safetensors", huggingface::export_weights},
                                {"vitpar", huggingface::import_model}}
                           .at(*settings.to);
  std::cout << convert(settings.input[0], *settings.output) << '\n';
}

}  // namespace vitpar::train
