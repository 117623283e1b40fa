// The tool that preprocesses, inspects, converts, generates, launches and tests.

#include "vitpar/commands/programs.h"

int main(int argc, char** argv) { return vitpar::train::vitpar_main({argv + 1, argv + argc}); }
