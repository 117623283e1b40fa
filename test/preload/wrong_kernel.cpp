// Plants a wrong kernel in the program that preloads this library. See `with_wrong_kernel`.
#include "support/wrong_kernel.h"

#include <c10/util/Exception.h>

#include <cstdlib>
#include <memory>

namespace vitpar::test {
namespace {

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

std::unique_ptr<WrongKernel> plant() {
  if (variable("RANK", "0") != variable("WRONG_KERNEL_RANK", "0")) {
    return nullptr;
  }
  const std::string fault = variable("WRONG_KERNEL", "");
  if (fault != "device") {
    return std::make_unique<WrongKernel>(fault);
  }
  return std::make_unique<WrongKernel>("norm", []() -> bool {
    C10_THROW_ERROR(Error, "CUDA error: an illegal memory access was encountered\nand advice");
  });
}

const auto kPlanted = plant();

}  // namespace
}  // namespace vitpar::test
