#pragma once

// The `main` of the program `vitpar`.

#include <string>
#include <vector>

namespace vitpar::train {

// `args` is the command line without the program's name. This owns the process, prints its errors
// and returns the exit status: 0, 2 for a wrong setting or unusable input, or 1 for a failure.
int vitpar_main(const std::vector<std::string>& args);

}  // namespace vitpar::train
