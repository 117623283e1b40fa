#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <chrono>
#include <future>
#include <optional>

#include "vitpar/data/ahead.h"
#include "vitpar/dist/tensor.h"
#include "vitpar/train/task.h"

namespace vitpar::train {

// A stream for a GPU's uploads. Keep it, since LibTorch caches memory for each stream apart.
inline std::optional<c10::Stream> upload_stream(at::Device device) {
  if (device.is_cpu()) {
    return std::nullopt;
  }
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

// A rank's microbatches, numbered from the start of the run, which workers read ahead of their use.
class Feed {
 public:
  struct Options {
    data::Split split = data::Split::train;
    std::function<Span(int64_t)> samples;  // of each microbatch
    int64_t microbatches = 0;
    int workers = 0;
    // If there is one, inputs and targets come on its device, and are copied while that computes.
    std::optional<c10::Stream> uploads;
    BadSamples left_out;  // as for `read_readable`
  };

  Feed(const Task& task, const Options& options)
      : samples_(options.samples),
        uploads_(options.uploads),
        ahead_(
            [this, &task, split = options.split, left_out = options.left_out](int64_t microbatch) {
              const c10::DeviceGuard pins_for(task.layout().mesh().device());
              const Span own = samples_(microbatch);
              return own.empty() ? task.blank() : read_readable(task, split, own, left_out);
            },
            options.microbatches, options.workers) {}

  // A rank that has run out of samples must still take part in gathering sharded weights. It runs
  // one with no target.
  Span samples(int64_t microbatch) const {
    const Span own = samples_(microbatch);
    return own.empty() ? Span{0, 1} : own;
  }

  // For use on the current stream.
  Batch take(int64_t microbatch) {
    const auto start = std::chrono::steady_clock::now();
    auto own = std::exchange(next_index_, -1) == microbatch ? std::move(next_) : send(microbatch);
    const auto [batch, arrival] = own.get();
    waited_ += std::chrono::steady_clock::now() - start;
    if (arrival) {
      const auto stream =
          c10::impl::VirtualGuardImpl(uploads_->device_type()).getStream(uploads_->device());
      arrival->block(stream);
      // Or the next upload could reuse their memory while this stream still reads it.
      batch.inputs.record_stream(stream);
      batch.targets.record_stream(stream);
    }
    // The next one sets out now if it has been read. Its errors wait in the future for their turn.
    next_index_ = microbatch + 1;
    next_ = send(next_index_);
    if (ahead_.is_ready(next_index_)) {
      next_.wait();
    }
    return batch;
  }

  // In `take`, since the last call.
  double seconds_waited() { return std::exchange(waited_, {}).count(); }

 private:
  struct Sent {
    Batch batch;
    std::optional<c10::Event> arrival;
  };

  // Runs on the thread that first waits for it.
  std::future<Sent> send(int64_t microbatch) {
    return std::async(std::launch::deferred, [this, microbatch] {
      Sent sent{ahead_.take(microbatch), std::nullopt};
      if (uploads_) {
        const c10::StreamGuard on_side_stream(*uploads_);
        sent.batch.inputs = upload(sent.batch.inputs, uploads_->device());
        sent.batch.targets = upload(sent.batch.targets, uploads_->device());
        sent.arrival.emplace(uploads_->device_type()).record(*uploads_);
      }
      return sent;
    });
  }

  std::function<Span(int64_t)> samples_;
  std::optional<c10::Stream> uploads_;
  std::chrono::duration<double> waited_{};
  int64_t next_index_ = -1;
  std::future<Sent> next_;
  data::Ahead<Batch> ahead_;
};

}  // namespace vitpar::train
