#pragma once

// Decides whether an operation runs as our kernel, and launches the kernels on tensors.

#include "cpu_jobs.h"
#include "vitpar/core/error.h"
#include "vitpar/dist/tensor.h"
#include "vitpar/kernels/switches.h"

namespace vitpar::ops::kernels {

// Whether the build has this kernel for this kind of device and this type.
bool is_built_for(Kernel kernel, c10::Device device, c10::ScalarType type);

// Whether `kernel` is available for the first tensor and switched on, and the other tensors, if
// defined, have the first's type and device. An operation asks in forward, and its backward keeps
// to the answer.
bool has_kernel(Kernel kernel, const at::Tensor& first,
                std::initializer_list<at::Tensor> others = {});

// While a Trial lives, its thread uses this kernel and no other, whatever the switches say.
struct Trial {
  explicit Trial(Kernel tried);
  ~Trial();
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  Kernel kernel;
  bool was_taken = false;
};

// The driver refused a launch, which leaves the device usable.
class LaunchError : public Error {
 public:
  explicit LaunchError(const char* message)
      : Error("a CUDA kernel did not start: " + std::string(message) +
              "; --kernels reference runs without our kernels"),
        cause(message) {}

  const char* cause;  // one of CUDA's constant strings
};

// Runs the job on the device and in the type of `like`. Returns its fp32 sums over rows.
at::Tensor launch(const Job& job, const at::Tensor& like, int64_t rows, int64_t width,
                  int64_t sum_count = 0);
// These are for the CPU only.
void attend(const Attention& job);
void multiply(const Matmul& job);
void multiply_batch(const BatchedMatmul& job);
// The next two belong to the switches `matmul` and `attention`, and exist if this says so.
bool has_decoding_kernels();
void project(const Projection& job);
void attend_cached(const CachedAttention& job);

Type type_of(const at::Tensor& x);
Mask mask_of(const Random& random, double probability, int64_t first_sample);

inline void* data_of(const at::Tensor& x) { return x.defined() ? x.data_ptr() : nullptr; }
inline at::Tensor dense(const at::Tensor& x) { return x.defined() ? x.contiguous() : x; }
inline Strided strided(const at::Tensor& x) {
  return {x.data_ptr(), x.stride(0), x.stride(1), x.stride(2)};
}

}  // namespace vitpar::ops::kernels
