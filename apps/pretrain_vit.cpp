// Trains a ViT image classifier.

#include "vitpar/tasks/image_classifier.h"

int main(int argc, char** argv) {
  return vitpar::train::main(argc, argv, vitpar::tasks::vit_recipe("ViT"));
}
