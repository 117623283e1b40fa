#pragma once

// `choose_kernels`, `find_start` and `set_up`, with a check that every rank has the same. Every
// rank calls them.

#include "vitpar/dist/world.h"
#include "vitpar/train/recipe.h"

namespace vitpar::train {

// Acts on --kernels. Returns a line for the user, or an empty string.
std::string agreed_kernels(const config::Settings& settings, const dist::World& world);
Start agreed_start(const config::Settings& settings, const dist::World& world);
Setup agreed_setup(const Recipe& recipe, const Start& start, const dist::World& world);

}  // namespace vitpar::train
