#pragma once

// The table of positions that a checkpoint holds, or that its settings imply.

#include <ATen/ops/arange.h>

#include <cmath>

#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/translate/model.h"

namespace vitpar::train {

// Returns whether a model computes its table of positions, and so stores none.
inline bool has_fixed_positions(const config::Settings& settings) {
  return settings.position_embedding_type == "sincos" ||
         settings.position_embedding_type == "sinusoidal";
}

// Returns the table [rows, width] that such a model computes.
inline at::Tensor fixed_positions(const config::Settings& settings, int64_t rows, int64_t width,
                                  at::ScalarType type) {
  return settings.position_embedding_type == "sincos"
             ? ops::axial_sinusoid(at::arange(rows), vit_options(settings).token_grid(), width,
                                   type)
             : ops::sinusoid(at::arange(rows), width, type);
}

// Returns the grid that a stored ViT has positions for. That is its input's, except in an imported
// DINOv2, which keeps its published square table whatever size its image processor makes.
inline ops::TokenGrid stored_grid(const checkpoint::Checkpoint& checkpoint,
                                  const config::Settings& stored) {
  const models::VitOptions model = vit_options(stored);
  ops::TokenGrid grid = model.token_grid();
  const auto table = checkpoint.tensors().find("positions.weight");
  if (table == checkpoint.tensors().end() || table->second.shape.size() != 2 ||
      table->second.shape[0] == model.tokens()) {
    return grid;
  }
  const int64_t patches = table->second.shape[0] - grid.class_tokens;
  const int64_t side = std::llround(std::sqrt(std::max<int64_t>(patches, 1)));
  require(grid.sides.size() == 2 && side * side == patches, "the settings of ",
          checkpoint.path().string(), " mean ", model.tokens(), " positions, but it has ",
          table->second.shape[0]);
  grid.sides = {side, side};
  return grid;
}

}  // namespace vitpar::train
