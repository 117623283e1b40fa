// A ViT that learns generated shapes: vitpar launch --nproc 2 build/examples/vit

#include "vitpar/models/vit.h"

#include <iostream>

#include "vitpar/data/images.h"
#include "vitpar/optim/adamw.h"

int main() try {
  using namespace vitpar;
  const dist::Mesh mesh(dist::join());
  const data::ImageData images({.shapes = true, .patch_size = 7});
  const auto& shape = images.geometry();
  const models::Vit vit({.transformer = {.layers = 2, .hidden = 64, .heads = 4},
                         .patches = shape.patch_count,
                         .patch_elements = shape.patch_elements,
                         .classes = shape.classes},
                        {.mesh = mesh});
  optim::AdamW optimizer(vit.named_parameters(), mesh, {.lr = 1e-3, .clip = 1});

  const int64_t batch = 128;  // over all ranks
  double loss = 0;
  for (int64_t step = 0; step < 300; ++step) {
    const Span own = split(batch, mesh.data().size(), mesh.data().rank()).shifted(step * batch);
    const auto [patches, labels] = images.read(data::Split::train, own.begin, own.size());
    optimizer.zero_grad();
    const auto sum = vit.loss_sum(patches.to(mesh.device()), labels.to(mesh.device()),
                                  {.layout = vit.layout(), .first_sample = own.begin});
    (sum / batch).backward();
    loss = optimizer.step(sum / batch).loss;
    if (mesh.world().rank() == 0 && step % 50 == 49) {
      std::cout << "step " << step + 1 << ": loss " << loss << '\n';
    }
  }
  return loss < 0.8 ? 0 : 1;  // guessing would give 1.6
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
