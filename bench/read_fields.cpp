// vitpar's side of the readers in bench/fields.py: read_fields FILE AXES
// Prints the processor seconds that one thread takes for the file's records after the first.

#include <ATen/Parallel.h>

#include <ctime>
#include <iostream>

#include "process/tensor_heap.h"
#include "vitpar/core/error.h"
#include "vitpar/fields/source.h"

int main(int argc, char** argv) try {
  using namespace vitpar;
  require(argc == 3, "usage: read_fields FILE AXES");
  at::set_num_threads(1);
  train::install_tensor_heap();  // as the trainers do
  const fields::Source source({.paths = {argv[1]}, .axes = argv[2]});
  fields::Box whole;
  for (const int64_t side : source.extent(0)) {
    whole.push_back({0, side});
  }
  source.read(0, whole);  // to warm up
  const std::clock_t start = std::clock();
  for (int64_t record = 1; record < source.records(); ++record) {
    source.read(record, whole);
  }
  std::cout << static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
