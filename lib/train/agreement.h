#pragma once

// `choose_kernels`, `find_start` and `open_input`, with a check that every rank has the same. Every
// rank calls them.

#include "vitpar/dist/world.h"
#include "vitpar/train/input.h"

namespace vitpar::train {

// Acts on --kernels. Returns a line for the user, or an empty string.
std::string agreed_kernels(const config::Settings& settings, const dist::World& world);
Start agreed_start(const config::Settings& settings, const dist::World& world);
Input agreed_input(const Start& start, const dist::World& world);

}  // namespace vitpar::train
