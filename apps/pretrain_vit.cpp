#include "vitpar/train/programs.h"

int main(int argc, char** argv) {
  return vitpar::train::pretrain_main(vitpar::config::Program::vit, {argv + 1, argv + argc});
}
