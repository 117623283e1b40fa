// Chooses among our CPU matmuls, a tiled fp32 path for 16-bit types, and LibTorch's matmul.

#include "vitpar/ops/matmul.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>

#include <array>

#include "kernels/launch.h"
#include "vitpar/core/error.h"

namespace vitpar::ops {
namespace {

// On AMD's CPUs MKL spends a tenth of a small matmul's time outside its inner loop. From about this
// many multiplications on, it is as fast as ours with AVX2. It never uses their AVX-512.
constexpr int64_t kLargestOwnMatmul = int64_t{1} << 29;
// Up to this many rows, packing the weight costs more than it gains.
constexpr int64_t kMostStreamedRows = 64;

void check_sides(const at::Tensor& left, const at::Tensor& right) {
  require(left.dim() == 2 && right.dim() == 2 && left.size(1) == right.size(0),
          "matrices of shapes ", left.sizes(), " and ", right.sizes(), " have no product");
}

bool is_on_amd(const at::Tensor& x) {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && x.is_cpu();
#else
  return false;
#endif
}

bool has_avx512() {
  static const bool kHasAvx512 = at::get_cpu_capability() == "AVX512";
  return kHasAvx512;
}

// Whether our kernel can take these as bf16 matrices. Where an operand is contiguous along the
// inner dimension, the kernel reads each two neighbours as one aligned 32-bit word.
bool fits_pairs(const at::Tensor& left, const at::Tensor& right) {
  const auto has_whole_pairs = [](const at::Tensor& x) {
    return x.size(1) % 2 == 0 && x.stride(0) % 2 == 0 &&
           reinterpret_cast<uintptr_t>(x.data_ptr()) % sizeof(float) == 0;
  };
  return left.scalar_type() == at::kBFloat16 && left.dim() == 2 && has_avx512() &&
         kernels::are_pairs_faster() && (left.stride(1) != 1 || has_whole_pairs(left)) &&
         (right.stride(1) == 1 || has_whole_pairs(right.t()));
}

// These two also take batches of matrices, which our kernel has only in fp32.
bool fits_our_kernel(const at::Tensor& left, const at::Tensor& right) {
  const auto is_dense = [](const at::Tensor& x) {
    return !x.is_neg() && (x.stride(-2) == 1 || x.stride(-1) == 1);
  };
  return is_on_amd(left) && (left.scalar_type() == at::kFloat || fits_pairs(left, right)) &&
         kernels::has_kernel(Kernel::matmul, left, {right}) && is_dense(left) && is_dense(right) &&
         right.size(-1) > 0 && right.size(-1) % 16 == 0;
}

bool beats_blas(const at::Tensor& left, const at::Tensor& right) {
  return has_avx512() || left.size(-2) * left.size(-1) * right.size(-1) <= kLargestOwnMatmul;
}

bool has_onednn_matmuls(const char* query) {
  return at::hasMKLDNN() &&
         c10::Dispatcher::singleton().findSchemaOrThrow(query, "").typed<bool()>().call();
}

// With only AVX2, LibTorch multiplies 16-bit matrices in plain loops, 40 times as slowly as in
// fp32. The exception is a CPU whose conversion instructions let oneDNN run the matmul.
bool is_better_widened(const at::Tensor& left, const at::Tensor& right) {
  static const bool kHasOnlyAvx2 = at::get_cpu_capability() == "AVX2";
  if (!kHasOnlyAvx2 || !left.is_cpu() || left.element_size() != 2 ||
      left.dtype() != right.dtype()) {
    return false;
  }
  static const bool kHasBf16 = has_onednn_matmuls("mkldnn::_is_mkldnn_bf16_supported");
  static const bool kHasFp16 = has_onednn_matmuls("mkldnn::_is_mkldnn_fp16_supported");
  return !(left.scalar_type() == at::kBFloat16 ? kHasBf16 : kHasFp16);
}

// Whether this is a few rows times a linear layer's weight, as in generation.
bool is_better_streamed(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias) {
  const auto is_dense = [](const at::Tensor& x, int64_t dim) {
    return !x.is_neg() && x.stride(dim) == 1;
  };
  return left.size(0) <= kMostStreamedRows && right.size(1) > 0 && is_dense(left, 1) &&
         is_dense(right, 0) && (!bias.defined() || is_dense(bias, 0)) &&
         (is_on_amd(left) || is_better_widened(left, right)) && kernels::has_decoding_kernels() &&
         kernels::has_kernel(Kernel::matmul, left, {right, bias});
}

// Calls `take(rows, columns, result in fp32)` for each tile, so that neither operand is converted
// to fp32 as a whole.
template <typename Take>
void multiply_widened(const at::Tensor& left, const at::Tensor& right, const Take& take) {
  constexpr int64_t kSide = 384;
  const auto piece = [](int64_t first, int64_t size) {
    return Span{first, std::min(first + kSide, size)};
  };
  for (int64_t i = 0; i < left.size(0); i += kSide) {
    for (int64_t j = 0; j < right.size(1); j += kSide) {
      const Span rows = piece(i, left.size(0));
      const Span columns = piece(j, right.size(1));
      const auto sum = at::zeros({rows.size(), columns.size()}, at::kFloat);
      for (int64_t k = 0; k < left.size(1); k += kSide) {
        const Span terms = piece(k, left.size(1));
        accumulate_matmul(sum, widen(narrow(narrow(left, 0, rows), 1, terms)),
                          widen(narrow(narrow(right, 0, terms), 1, columns)));
      }
      take(rows, columns, sum);
    }
  }
}

template <typename T = float>
kernels::MatrixOf<T> matrix_of(const at::Tensor& x) {
  if (!x.defined()) {
    return {};
  }
  return {x.data_ptr<T>(), x.dim() > 1 ? x.stride(-2) : 0, x.stride(-1)};
}

// Computes out = start + left x right. `start` is undefined, one row for all, or `out`.
void multiply(const at::Tensor& left, const at::Tensor& right, const at::Tensor& start,
              const at::Tensor& out) {
  const auto run = [&]<typename In, typename Out>(In, Out) {
    kernels::multiply(kernels::MatmulOf<In, Out>{left.size(0), right.size(1), left.size(1),
                                                 matrix_of<In>(left), matrix_of<In>(right),
                                                 matrix_of<Out>(start), matrix_of<Out>(out)});
  };
  if (left.scalar_type() == at::kFloat) {
    run(float{}, float{});
  } else if (out.scalar_type() == at::kFloat) {
    run(at::BFloat16{}, float{});
  } else {
    run(at::BFloat16{}, at::BFloat16{});
  }
}

}  // namespace

bool has_own_matmul(const at::Tensor& left, const at::Tensor& right) {
  return fits_our_kernel(left, right) && beats_blas(left, right);
}

at::Tensor matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias) {
  check_sides(left, right);
  auto out = at::empty({left.size(0), right.size(1)}, left.options());
  matmul_into(out, left, right, bias);
  return out;
}

void matmul_into(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right,
                 const at::Tensor& bias) {
  check_sides(left, right);
  require(!bias.defined() || bias.sizes() == right.sizes().slice(1),
          "matmul: the bias does not fit ", right.size(1), " columns");
  require(out.sizes() == at::IntArrayRef{left.size(0), right.size(1)} && out.is_contiguous() &&
              out.dtype() == left.dtype() && out.device() == left.device(),
          "matmul: a result of shape ", out.sizes(), " does not fit ", left.sizes(), " x ",
          right.sizes());
  const at::NoGradGuard no_grad;
  const bool bias_fits =
      !bias.defined() || (bias.is_contiguous() && bias.dtype() == left.dtype() && bias.is_cpu());
  if (is_better_streamed(left, right, bias)) {
    kernels::project({kernels::type_of(left), left.size(0), right.size(1), left.size(1),
                      left.stride(0), right.stride(1), left.data_ptr(), right.data_ptr(),
                      kernels::data_of(bias), out.data_ptr()});
  } else if (is_better_widened(left, right)) {
    multiply_widened(left, right, [&](Span rows, Span columns, const at::Tensor& part) {
      narrow(narrow(out, 0, rows), 1, columns)
          .copy_(bias.defined() ? part.add_(narrow(bias, 0, columns)) : part);
    });
  } else if (bias_fits && has_own_matmul(left, right)) {
    multiply(left, right, bias, out);
  } else {
    auto result = out;
    bias.defined() ? at::addmm_out(result, bias, left, right) : at::mm_out(result, left, right);
  }
}

at::Tensor batched_matmul(const at::Tensor& left, const at::Tensor& right,
                          const BatchedMatmulOptions& options) {
  const auto& [alpha, start, beta, is_symmetric] = options;
  require(left.dim() == 3 && right.dim() == 3 && left.size(0) == right.size(0) &&
              left.size(2) == right.size(1),
          "batches of shapes ", left.sizes(), " and ", right.sizes(), " have no product");
  const std::array shape{left.size(0), left.size(1), right.size(2)};
  require(!start.defined() || (start.sizes() == shape && start.dtype() == left.dtype() &&
                               start.device() == left.device()),
          "batched_matmul: the start does not fit products of shape ", at::IntArrayRef(shape));
  require(!is_symmetric || shape[1] == shape[2], "products of shape ", at::IntArrayRef(shape),
          " cannot be symmetric");
  const at::NoGradGuard no_grad;
  if (is_better_widened(left, right)) {
    const auto wide_start = start.defined() ? widen(start) : start;
    return batched_matmul(widen(left), widen(right), {alpha, wide_start, beta, is_symmetric})
        .to(left.dtype());
  }
  if (fits_our_kernel(left, right) && (is_symmetric || beats_blas(left, right))) {
    auto out = at::empty(shape, left.options());
    const auto dense_start = start.defined() ? start.contiguous() : start;
    kernels::multiply_batch(
        {{shape[1], shape[2], left.size(2), matrix_of(left), matrix_of(right), {}, matrix_of(out)},
         shape[0],
         left.stride(0),
         right.stride(0),
         static_cast<const float*>(kernels::data_of(dense_start)),
         static_cast<float>(beta),
         static_cast<float>(alpha),
         is_symmetric});
    return out;
  }
  if (start.defined()) {
    return at::baddbmm(start, left, right, beta, alpha);
  }
  return alpha == 1 ? at::bmm(left, right) : at::bmm(left, right).mul_(alpha);
}

void accumulate(const at::Tensor& sum, const at::Tensor& term) {
  // On the CPU, ATen would first write a widened copy of `term`.
  const bool widening = sum.is_cpu() && sum.scalar_type() == at::kFloat &&
                        term.scalar_type() == at::kBFloat16 && sum.sizes() == term.sizes() &&
                        sum.is_contiguous() && term.is_contiguous();
  if (!widening) {
    sum.add_(term);
    return;
  }
  auto* out = sum.data_ptr<float>();
  const auto* in = term.const_data_ptr<at::BFloat16>();
  at::parallel_for(0, sum.numel(), at::internal::GRAIN_SIZE, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      out[i] += static_cast<float>(in[i]);
    }
  });
}

void accumulate_matmul(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right) {
  check_sides(left, right);
  require(sum.sizes() == at::IntArrayRef{left.size(0), right.size(1)},
          "accumulate_matmul: a sum of shape ", sum.sizes(), " does not fit ", left.sizes(), " x ",
          right.sizes());
  const bool sum_fits = sum.is_cpu() && sum.is_contiguous() &&
                        (sum.scalar_type() == at::kFloat || sum.dtype() == left.dtype());
  if (sum_fits && has_own_matmul(left, right)) {
    multiply(left, right, sum, sum);
  } else if (is_better_widened(left, right)) {
    multiply_widened(left, right, [&](Span rows, Span columns, const at::Tensor& part) {
      narrow(narrow(sum, 0, rows), 1, columns).add_(part);
    });
  } else if (sum.scalar_type() == left.scalar_type()) {
    sum.addmm_(left, right);
  } else if (sum.is_cuda() && sum.scalar_type() == at::kFloat) {
    auto out = sum;
    at::addmm_out(out, sum, left, right, at::kFloat);
  } else {
    // This is PyTorch's own call: it sums in fp32 and rounds once. The one call of LibTorch that
    // adds into fp32 on a CPU, brgemm, takes no transposed operand and made a step twice as slow.
    accumulate(sum, at::mm(left, right));
  }
}

}  // namespace vitpar::ops
