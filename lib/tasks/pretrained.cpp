// Starts a ViT from a checkpoint's weights.

#include <fmt/format.h>

#include "head_rows.h"
#include "vit_parts.h"
#include "vitpar/tasks/image_classifier.h"

namespace vitpar::tasks {

void check_pretrained(train::Setup& setup) {
  if (const auto rows = head_rows(setup)) {
    require(!setup.settings.skip_train, setup.start.checkpoint->path().string(),
            " has no head for these classes; fine-tune it first");
    setup.notes.push_back(rows->empty()
                              ? "the model gets a new head"
                              : fmt::format("the head keeps its rows for {} of the {} classes",
                                            std::ssize(*rows) - std::ranges::count(*rows, -1),
                                            rows->size()));
  }
}

void load_pretrained(const train::Setup& setup, const train::Task& /*task*/,
                     optim::Optimizer& optimizer) {
  const auto rows = head_rows(setup);
  rows ? restore_for_classes(*setup.start.checkpoint, optimizer, *rows)
       : setup.start.checkpoint->restore_weights(optimizer);
}

}  // namespace vitpar::tasks
