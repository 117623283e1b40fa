// Layer-wise decay of the learning rate, as MAE fine-tunes with it.

#include <fmt/format.h>

#include <cmath>

#include "vitpar/tasks/vit_task.h"

namespace vitpar::tasks {

// Of L blocks, block i learns at decay^(L - i) times the rate, and the embeddings as block -1
// would.
std::vector<optim::ParameterGroup> layer_groups(const train::Setup& setup) {
  const config::Settings& s = setup.settings;
  if (s.layer_decay == 1) {
    return {};
  }
  const int64_t layers = s.num_layers.value_or(0);
  const auto factor = [&](int64_t layer) { return std::pow(s.layer_decay, layers - layer); };
  std::vector<optim::ParameterGroup> groups{{{"patches.*"}, factor(-1)}};
  if (train::vit_options(s).class_tokens() > 0) {
    groups[0].names.emplace_back("class_token");
  }
  if (s.position_embedding_type == "learned_absolute") {
    groups[0].names.emplace_back("positions.*");
  }
  for (int64_t layer = 0; layer < layers; ++layer) {
    groups.push_back({{fmt::format("transformer.layers.{}.*", layer)}, factor(layer)});
  }
  return groups;
}

}  // namespace vitpar::tasks
