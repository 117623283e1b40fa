// vitpar's side of bench/images.py: read_images FOLDER crop-flip|full SIDE BATCH COUNT
// Prints the processor seconds that one thread takes for COUNT normalised train images.

#include <ctime>
#include <iostream>

#include "vitpar/core/error.h"
#include "vitpar/data/images.h"

int main(int argc, char** argv) try {
  using namespace vitpar;
  const std::vector<std::string> args(argv + 1, argv + argc);
  require(args.size() == 5, "usage: read_images FOLDER crop-flip|full SIDE BATCH COUNT");
  const int64_t side = std::stoll(args[2]), batch = std::stoll(args[3]);
  const int64_t count = std::stoll(args[4]);
  const data::ImageData images(
      {.folder = args[0],
       .height = side,
       .width = side,
       .mean = {0.485, 0.456, 0.406},
       .stddev = {0.229, 0.224, 0.225},
       .augment = args[1] == "full" ? data::Augment::full : data::Augment::crop_flip});
  images.read(data::Split::train, count, batch);  // to warm up
  const std::clock_t start = std::clock();
  for (int64_t first = 0; first < count; first += batch) {
    images.read(data::Split::train, first, std::min(batch, count - first));
  }
  std::cout << static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
