// Chooses what a run of pretrain_vit writes besides its logs and checkpoints.

#include "predictions.h"
#include "vit_parts.h"

namespace vitpar::tasks {

std::unique_ptr<train::Epilogue> vit_epilogue(train::Trainer& trainer) {
  return trainer.settings().predictions_file ? std::make_unique<Predictions>(trainer) : nullptr;
}

}  // namespace vitpar::tasks
