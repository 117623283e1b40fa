// The matmuls of groups of rows, in the way that suits the device and the groups' sizes.

#include "vitpar/ops/grouped.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>

#include <algorithm>
#include <atomic>
#include <bit>

#include "vitpar/dist/device.h"
#include "vitpar/kernels/switches.h"

namespace vitpar::ops {
namespace {

// A GPU makes this many multiplications in about the time that it takes to launch a kernel.
constexpr int64_t kSmallLaunch = int64_t{1} << 30;

// matrices: [groups, in, out], or their transposes. A GPU's grouped and batched matmuls are tried
// by the start-up check of the permute kernel, so they are used only where that kernel is.
Grouping way_for(const Groups& groups, const at::Tensor& rows, const at::Tensor& matrices) {
  const int64_t in = matrices.size(1), out = matrices.size(2);
  if (rows.numel() == 0 || matrices.numel() == 0) {
    return Grouping::each;
  }
  if (groups.way() || rows.is_cpu() || !is_kernel_enabled(Kernel::permute)) {
    return groups.way().value_or(Grouping::each);
  }
  // For any other GPU, type or alignment, LibTorch would loop or refuse.
  const int generation = dist::cuda_generation(rows.device());
  const bool has_one_kernel = (generation == 9 || generation == 10) &&
                              rows.scalar_type() == at::kBFloat16 && in % 8 == 0 && out % 8 == 0 &&
                              groups.count() < 1024;
  return has_one_kernel ? Grouping::grouped : Grouping::padded;
}

// Returns the rows of the largest group that joins the padded batch, or 0 if there is no batch. A
// larger group is worth a launch of its own, or would more than double the batch's work and memory.
int64_t batched_rows(Grouping way, const Groups& groups, const at::Tensor& matrices) {
  if (way != Grouping::padded) {
    return 0;
  }
  const int64_t limit = std::min(kSmallLaunch / (matrices.size(1) * matrices.size(2)),
                                 2 * ceil_div(groups.spans().back().end, groups.count()));
  int64_t largest = 0;
  for (const Span rows : groups.spans()) {
    largest = std::max(largest, rows.size() <= limit ? rows.size() : 0);
  }
  return largest;
}

// Calls `visit(group, rows)` for each group of more than `batched` rows. A thread that has a whole
// group keeps that group's weight in its own cache, and waits for no other thread.
template <typename Visit>
void for_each_group(const Groups& groups, int64_t batched, at::Device device, const Visit& visit) {
  const std::vector<Span>& spans = groups.spans();
  std::vector<int64_t> order;
  int64_t left = 0;
  for (int64_t group = 0; group < groups.count(); ++group) {
    if (spans[group].size() > batched) {
      order.push_back(group);
      left += spans[group].size();
    }
  }
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t group) { return spans[group].size(); });

  // All threads share a group that is more than half of what is left for each thread.
  const int64_t threads = at::get_num_threads();
  std::atomic<size_t> next = 0;
  for (; next < order.size(); ++next) {
    const Span rows = spans[order[next]];
    if (device.is_cpu() && threads > 1 && 2 * threads * rows.size() <= left) {
      break;
    }
    visit(order[next], rows);
    left -= rows.size();
  }
  if (next == order.size()) {
    return;
  }
  const at::ThreadLocalState callers;
  at::parallel_for(0, threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    const at::ThreadLocalStateGuard same(callers);
    for (size_t i = next++; i < order.size(); i = next++) {
      visit(order[i], spans[order[i]]);
    }
  });
}

// oneDNN runs the CPU's 16-bit matmuls that we do not, and compiles a kernel for each new shape.
// With groups of ever-changing sizes that took a third of a step, and over a gigabyte. So this
// appends rows of zeros up to one of a few sizes, which adds at most an eighth to all but the
// smallest groups.
at::Tensor in_usual_size(const at::Tensor& rows) {
  constexpr int64_t kLeastStep = 8, kLargestStep = 64;
  const int64_t count = rows.size(0);
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count)) / 8);
  const int64_t size = round_up(count, std::clamp(step, kLeastStep, kLargestStep));
  if (!rows.is_cpu() || rows.element_size() != 2 || count < kLeastStep || size == count) {
    return rows;
  }
  return at::cat({rows, at::zeros({size - count, rows.size(1)}, rows.options())});
}

// Returns the group of each row, as int64 [rows].
at::Tensor group_of_rows(const Groups& groups, const at::Tensor& rows) {
  const at::Tensor& ends = groups.ends(rows.device());
  return at::searchsorted(ends, at::arange(rows.size(0), ends.options()), /*out_int32=*/false,
                          /*right=*/true);
}

// Lays the groups of up to `size` rows out as [groups, size, width], with zeros in the gaps. The
// rows of the other groups all go to one spare row.
class Padding {
 public:
  Padding(const Groups& groups, const at::Tensor& rows, int64_t size)
      : groups_(groups.count()), size_(size) {
    const at::Tensor& ends = groups.ends(rows.device());
    const auto group = group_of_rows(groups, rows);
    const auto start = at::constant_pad_nd(ends, {1, -1}).index_select(0, group);
    places_ = (at::arange(rows.size(0), group.options()) - start + group * size)
                  .masked_fill_((ends.index_select(0, group) - start).gt(size), groups_ * size);
  }

  at::Tensor pad(const at::Tensor& rows) const {
    return at::zeros({groups_ * size_ + 1, rows.size(1)}, rows.options())
        .index_copy_(0, places_, rows)
        .narrow(0, 0, groups_ * size_)
        .unflatten(0, {groups_, size_});
  }

  // The rows of the other groups get arbitrary values.
  at::Tensor unpad(const at::Tensor& padded) const {
    return padded.flatten(0, 1).index_select(0, places_.clamp_max(groups_ * size_ - 1));
  }

 private:
  int64_t groups_, size_;
  at::Tensor places_;
};

// rows: [rows, in]; matrices: [groups, in, out]; bias: [groups, out], or undefined.
at::Tensor multiply_groups(const at::Tensor& rows, const at::Tensor& matrices,
                           const at::Tensor& bias, const Groups& groups) {
  const auto with_bias = [&](const at::Tensor& out) {
    return bias.defined() ? out.add_(bias.index_select(0, group_of_rows(groups, rows))) : out;
  };
  const Grouping way = way_for(groups, rows, matrices);
  if (way == Grouping::grouped) {
    return with_bias(at::_grouped_mm(rows, matrices, groups.ends(rows.device())));
  }
  const int64_t batched = batched_rows(way, groups, matrices);
  at::Tensor out;
  if (batched > 0) {
    const Padding padding(groups, rows, batched);
    out = with_bias(padding.unpad(batched_matmul(padding.pad(rows), matrices)));
  } else {
    out = at::empty({rows.size(0), matrices.size(2)}, rows.options());
  }
  for_each_group(groups, batched, rows.device(), [&](int64_t group, Span own) {
    auto left = narrow(rows, 0, own);
    left = has_own_matmul(left, matrices[group]) ? left : in_usual_size(left);
    const auto own_bias = bias.defined() ? bias[group] : bias;
    if (left.size(0) == own.size()) {
      matmul_into(narrow(out, 0, own), left, matrices[group], own_bias);
    } else {
      narrow(out, 0, own)
          .copy_(ops::matmul(left, matrices[group], own_bias).slice(0, 0, own.size()));
    }
  });
  return out;
}

// sums: [groups, out, in]. Adds each group's gradᵀ x rows to its sum.
void accumulate_groups(const at::Tensor& sums, const at::Tensor& grad, const at::Tensor& rows,
                       const Groups& groups) {
  const Grouping way = way_for(groups, rows, sums);
  if (way == Grouping::grouped) {
    // On Blackwell, the kernel leaves the result of an empty group unwritten.
    const at::Tensor& ends = groups.ends(rows.device());
    const auto is_empty = ends.eq(at::constant_pad_nd(ends, {1, -1})).view({-1, 1, 1});
    accumulate(sums, at::_grouped_mm(grad.t(), rows, ends).masked_fill_(is_empty, 0));
    return;
  }
  const int64_t batched = batched_rows(way, groups, sums);
  if (batched > 0) {
    const Padding padding(groups, rows, batched);
    accumulate(sums, batched_matmul(padding.pad(grad).mT(), padding.pad(rows)));
  }
  for_each_group(groups, batched, rows.device(), [&](int64_t group, Span own) {
    const auto left = narrow(grad, 0, own), right = narrow(rows, 0, own);
    if (has_own_matmul(left.t(), right)) {
      accumulate_matmul(sums[group], left.t(), right);
    } else {
      accumulate_matmul(sums[group], in_usual_size(left).t(), in_usual_size(right));
    }
  });
}

// sums: [groups, out]. Adds each group's rows to its sum. Where one launch must do for all groups,
// that is a matmul, which unlike `index_add_` adds in a fixed order.
void accumulate_group_sums(const at::Tensor& sums, const at::Tensor& grad, const Groups& groups,
                           Grouping way) {
  if ((way == Grouping::each && grad.is_cpu()) || grad.numel() == 0) {
    for_each_group(groups, 0, grad.device(), [&](int64_t group, Span own) {
      sums[group].add_(narrow(grad, 0, own).sum(0, false, sums.scalar_type()));
    });
    return;
  }
  const auto group = group_of_rows(groups, grad);
  const auto is_member = at::arange(groups.count(), group.options()).unsqueeze(1).eq(group);
  accumulate_matmul(sums, is_member.to(grad.dtype()), grad);
}

}  // namespace

Groups::Groups(at::Tensor sizes, std::optional<Grouping> way)
    : sizes_(std::move(sizes)), way_(way) {
  require(sizes_.dim() == 1 && sizes_.numel() > 0 && sizes_.scalar_type() == at::kLong,
          "Groups: the sizes must be int64 [groups]; got ", sizes_.dtype(), sizes_.sizes());
}

const std::vector<Span>& Groups::spans() const {
  std::vector<Span>& spans = fetched_->spans;
  if (spans.empty()) {
    const auto on_host = sizes_.cpu();
    const auto sizes = on_host.accessor<int64_t, 1>();
    for (int64_t group = 0, end = 0; group < count(); end += sizes[group++]) {
      spans.push_back({end, end + sizes[group]});
    }
  }
  return spans;
}

const at::Tensor& Groups::ends(at::Device device) const {
  if (!fetched_->ends.defined()) {
    fetched_->ends = upload(sizes_.cumsum(0, at::kInt), device);
  }
  return fetched_->ends;
}

at::Tensor grouped_linear(const LinearInput& x, const at::Tensor& weights, const at::Tensor& bias,
                          const Groups& groups,
                          const std::shared_ptr<dist::DeferredWork>& deferred) {
  require(x.value.dim() == 2 && weights.dim() == 2 && x.value.size(1) == weights.size(1) &&
              weights.size(0) % groups.count() == 0 &&
              (!bias.defined() || bias.sizes() == weights.sizes().slice(0, 1)),
          "grouped_linear: an input of shape ", x.value.sizes(), " does not fit ", groups.count(),
          " weights of shape ", weights.sizes(), " in all, or their bias");
  require(!x.value.is_cpu() || groups.spans().back().end == x.value.size(0),
          "grouped_linear: the groups do not add up to the input's ", x.value.size(0), " rows");
  const auto by_group = [count = groups.count()](const at::Tensor& all) {
    return all.defined() ? all.unflatten(0, {count, all.size(0) / count}) : all;
  };
  const auto backward = [=, remake = x.remake](const dist::BackwardCall& in) {
    const auto grad = in.grads[0].contiguous();
    const auto matrices = by_group(in.saved[1]);
    Tensors grads(3);
    if (in.needed[1]) {
      const auto add = [=, rows = (remake ? remake(in.saved[0]) : in.saved[0]).contiguous()](
                           const at::Tensor& sum) {
        accumulate_groups(by_group(sum), grad, rows, groups);
      };
      grads[1] = dist::contribute(weights, add, deferred.get());
    }
    if (in.needed[2]) {
      const auto add = [=, way = way_for(groups, grad, matrices)](const at::Tensor& sum) {
        accumulate_group_sums(by_group(sum), grad, groups, way);
      };
      grads[2] = dist::contribute(bias, add, deferred.get());
    }
    if (in.needed[0]) {
      grads[0] = multiply_groups(grad, matrices, {}, groups);
    }
    return grads;
  };
  return dist::differentiable({x.value, weights, bias}, [&]() -> dist::Taped {
    return {{multiply_groups(x.value.contiguous(), by_group(weights).mT(), by_group(bias), groups)},
            {x.kept, weights},
            backward};
  })[0];
}

}  // namespace vitpar::ops
