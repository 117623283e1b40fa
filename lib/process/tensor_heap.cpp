// A first-fit heap for large CPU tensors, in segments that are never returned to the system.

#include "tensor_heap.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <map>
#include <mutex>

#include "vitpar/core/span.h"

namespace vitpar::train {
namespace {

// Takes the first gap that fits, by segment and then by address, which keeps the touched memory
// small.
class TensorHeap final : public c10::Allocator {
 public:
  // Never destroyed: static tensors may be freed later.
  static TensorHeap& instance() {
    static auto* const kHeap = new TensorHeap;
    return *kHeap;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes < kSmallest || bytes > INT64_MAX / 2
                     ? c10::alloc_cpu(bytes)
                     : take(round_up(static_cast<int64_t>(bytes), 64));
    return {data, data, release, at::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static constexpr size_t kSmallest = 64 << 10;
  static constexpr int64_t kSegment = int64_t{1} << 30;

  using Place = std::pair<int, char*>;  // the segment's number, and the address

  void* take(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    auto gap =
        std::ranges::find_if(gaps_, [&](const auto& entry) { return entry.second >= bytes; });
    if (gap == gaps_.end()) {
      const int64_t size = std::max(bytes, kSegment);
      void* segment =
          mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (segment == MAP_FAILED) {
        return c10::alloc_cpu(bytes);  // which may still fit, or throws LibTorch's error
      }
      madvise(segment, size, MADV_HUGEPAGE);
      gap = gaps_.emplace(Place{segments_++, static_cast<char*>(segment)}, size).first;
    }
    const auto [place, size] = *gap;
    gaps_.erase(gap);
    if (size > bytes) {
      gaps_.emplace(Place{place.first, place.second + bytes}, size - bytes);
    }
    taken_[place.second] = {place.first, bytes};
    return place.second;
  }

  static void release(void* data) {
    TensorHeap& heap = instance();
    const std::scoped_lock lock(heap.mutex_);
    const auto block = heap.taken_.extract(static_cast<char*>(data));
    if (block.empty()) {
      c10::free_cpu(data);
      return;
    }
    auto gap =
        heap.gaps_.emplace(Place{block.mapped().first, block.key()}, block.mapped().second).first;
    heap.join_with_next(gap);
    if (gap != heap.gaps_.begin()) {
      heap.join_with_next(std::prev(gap));
    }
  }

  void join_with_next(std::map<Place, int64_t>::iterator gap) {
    const auto next = std::next(gap);
    if (next != gaps_.end() &&
        next->first == Place{gap->first.first, gap->first.second + gap->second}) {
      gap->second += next->second;
      gaps_.erase(next);
    }
  }

  std::mutex mutex_;
  std::map<Place, int64_t> gaps_;
  std::map<char*, std::pair<int, int64_t>> taken_;
  int segments_ = 0;
};

}  // namespace

void install_tensor_heap() { c10::SetCPUAllocator(&TensorHeap::instance(), /*priority=*/1); }

}  // namespace vitpar::train
