#pragma once

// Reads microbatches ahead on worker threads, and uploads them while the device computes.

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <chrono>
#include <future>
#include <optional>

#include "reader.h"
#include "vitpar/data/ahead.h"
#include "vitpar/dist/tensor.h"

namespace vitpar::train {

// A stream for a GPU's uploads. Keep it, since LibTorch caches memory for each stream apart.
inline std::optional<c10::Stream> upload_stream(at::Device device) {
  if (device.is_cpu()) {
    return std::nullopt;
  }
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

// A rank's microbatches, numbered from the start of the job, which workers read ahead of their use.
class Feed {
 public:
  struct Options {
    data::Split split = data::Split::train;
    std::function<Span(int64_t)> samples;  // of each microbatch
    int64_t microbatches = 0;
    int workers = 0;
    // If there is one, inputs and targets come on its device, and are copied while that computes.
    std::optional<c10::Stream> uploads;
    BadSamples left_out;  // as for `Reader::read`
  };

  Feed(const Reader& reader, at::Device device, const Options& options)
      : samples_(options.samples),
        uploads_(options.uploads),
        ahead_(
            [this, &reader, device, split = options.split,
             left_out = options.left_out](int64_t microbatch) {
              const c10::DeviceGuard pins_for(device);
              const Span own = samples_(microbatch);
              return own.empty() ? Readable<Batch>{reader.stand_in(split)}
                                 : reader.read(split, own, left_out);
            },
            options.microbatches, options.workers) {}

  // Returns the microbatch's global samples. A rank that has run out of samples gets none, but must
  // still take part in gathering sharded weights, so `take` gives it one stand-in.
  Span samples(int64_t microbatch) const { return samples_(microbatch); }

  // Returns the microbatch, for use on the current stream.
  Readable<Batch> take(int64_t microbatch) {
    const auto start = std::chrono::steady_clock::now();
    auto own = std::exchange(next_index_, -1) == microbatch ? std::move(next_) : send(microbatch);
    const auto [batch, arrival] = own.get();
    waited_ += std::chrono::steady_clock::now() - start;
    if (arrival) {
      const auto stream =
          c10::impl::VirtualGuardImpl(uploads_->device_type()).getStream(uploads_->device());
      arrival->block(stream);
      // Or the next upload could reuse their memory while this stream still reads it.
      for (const Tensors& tensors : {batch.value.inputs, batch.value.targets}) {
        for (const at::Tensor& tensor : tensors) {
          tensor.record_stream(stream);
        }
      }
    }
    // The next one sets out now if it has been read. Its errors wait in the future for their turn.
    next_index_ = microbatch + 1;
    next_ = send(next_index_);
    if (ahead_.is_ready(next_index_)) {
      next_.wait();
    }
    return batch;
  }

  // Returns the time spent in `take` since the last call.
  double seconds_waited() { return std::exchange(waited_, {}).count(); }

 private:
  struct Sent {
    Readable<Batch> batch;
    std::optional<c10::Event> arrival;
  };

  // Runs on the thread that first waits for it.
  std::future<Sent> send(int64_t microbatch) {
    return std::async(std::launch::deferred, [this, microbatch] {
      Sent sent{ahead_.take(microbatch), std::nullopt};
      if (uploads_) {
        const c10::StreamGuard on_side_stream(*uploads_);
        for (Tensors* tensors : {&sent.batch.value.inputs, &sent.batch.value.targets}) {
          for (at::Tensor& tensor : *tensors) {
            tensor = upload(tensor, uploads_->device());
          }
        }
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
  data::Ahead<Readable<Batch>> ahead_;
};

}  // namespace vitpar::train
