// Trains a GPT language model.

#include "vitpar/tasks/language_model.h"

int main(int argc, char** argv) {
  return vitpar::train::main(argc, argv, vitpar::tasks::gpt_recipe("GPT"));
}
