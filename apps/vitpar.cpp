#include "vitpar/train/programs.h"

int main(int argc, char** argv) { return vitpar::train::vitpar_main({argv + 1, argv + argc}); }
