#pragma once

#include <string>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::train {

// The programs' `main`s. `args` is the command line without the program's name. They own the
// process, print their errors and return the exit status: 0, 2 for a wrong setting or unusable
// input, or 1 for a failure at run time. After Ctrl-C, SIGHUP or a closed pipe, a trainer saves and
// then dies by that signal.

// `pretrain_gpt` and `pretrain_vit`.
int pretrain_main(config::Program program, const std::vector<std::string>& args);

// `vitpar` and its subcommands.
int vitpar_main(const std::vector<std::string>& args);

}  // namespace vitpar::train
