// A ViT that tells generated solids apart. The ranks form a ring that shares every volume, and each
// reads and embeds only its own patches.
//
//   vitpar launch --nproc 2 build/examples/vit_3d

#include <iostream>

#include "vitpar/data/images.h"
#include "vitpar/models/vit.h"
#include "vitpar/optim/adamw.h"

int main() try {
  using namespace vitpar;
  const auto world = dist::join();
  const dist::Mesh mesh(world, {.ring = world.size()});

  const data::ImageData volumes(
      {.shapes = true, .height = 16, .width = 16, .depth = 16, .patch_size = 4});
  const auto& shape = volumes.geometry();
  const models::Vit vit({.transformer = {.layers = 2, .hidden = 32, .heads = 2},
                         .patches = shape.patch_count,
                         .patch_elements = shape.patch_elements,
                         .classes = shape.classes,
                         .pooling = models::Pooling::mean},
                        {.mesh = mesh});
  optim::AdamW optimizer(vit.named_parameters(), mesh, {.lr = 2e-3, .clip = 1});

  const int64_t batch = 32;
  double loss = 0;
  for (int64_t step = 0; step < 400; ++step) {
    const auto [patches, labels] =
        volumes.read(data::Split::train, step * batch, batch, vit.local_patches());
    optimizer.zero_grad();
    const auto sum = vit.loss_sum(patches.to(mesh.device()), labels.to(mesh.device()),
                                  {.layout = vit.layout(), .first_sample = step * batch});
    (sum / batch).backward();
    loss = optimizer.step(sum / batch).loss;
    if (world.rank() == 0 && step % 50 == 49) {
      std::cout << "step " << step + 1 << ": loss " << loss << '\n';
    }
  }
  return loss < 0.8 ? 0 : 1;  // guessing would give 1.6
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
