// Writes TensorBoard's event files, whose few protobuf messages are encoded by hand.

// The file is a series of TFRecords, each an Event of TensorBoard's event.proto. The few fields
// that scalars and images need are encoded here, which spares users a protobuf that must match
// LibTorch's.
#include "event_file.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <chrono>

#include "log_line.h"

namespace vitpar::train {
namespace {

template <typename Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof(Number)>>(number);
  return {bytes.begin(), bytes.end()};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) {
    bytes += static_cast<char>(value | 0x80);
  }
  return bytes + static_cast<char>(value);
}

std::string field(int number, uint64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, double value) {
  return varint(number << 3 | 1) + little_endian(value);
}
std::string field(int number, float value) {
  return varint(number << 3 | 5) + little_endian(value);
}
std::string field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

// The bytes, then their masked CRC-32C.
std::string with_checksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) {
      crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78);
    }
  }
  return bytes + little_endian(std::rotr(~crc, 15) + 0xA282EAD8);
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

EventFile::EventFile(const std::filesystem::path& path, int64_t iteration, std::string loss_name)
    : file_("--tensorboard-dir", path), loss_name_(std::move(loss_name)) {
  write_event(0, field(3, std::string("brain.Event:2")));
  write_event(iteration + 1,
              field(7, field(1, uint64_t{1})));  // a SessionLog whose status is START
}

void EventFile::write(const StepRecord& record) {
  std::vector<std::pair<std::string, double>> values{
      {loss_name_, record.loss},
      {"grad-norm", record.grad_norm},
      {"learning-rate", record.lr},
      {"loss-scale", record.loss_scale},
      {"iteration-time", record.step_seconds},
      {"tokens-per-second", record.tokens_per_second},
      {"throughput", record.tflops_per_rank},
      {"peak-memory-bytes", record.peak_memory_bytes}};
  if (record.global_batch_size > 0) {
    values.emplace_back("batch-size", record.global_batch_size);
  }
  values.insert(values.end(), record.metrics.begin(), record.metrics.end());
  write_scalars(record.iteration, values);
}

void EventFile::write(const EvalRecord& record) {
  const std::string part = long_name(record.part);
  std::vector<std::pair<std::string, double>> values{{loss_name_ + " " + part, record.loss}};
  for (const auto& [name, value] : record.metrics) {
    values.emplace_back(fmt::format("{} {}", name, part), value);
  }
  write_scalars(record.iteration, values);
}

void EventFile::write(int64_t iteration, const PictureRecord& record) {
  constexpr uint64_t kRgb = 3;
  const std::string image = field(1, static_cast<uint64_t>(record.height)) +
                            field(2, static_cast<uint64_t>(record.width)) + field(3, kRgb) +
                            field(4, record.png);
  write_event(iteration, field(5, field(1, field(1, "pictures/" + record.name) + field(4, image))));
}

void EventFile::write_scalars(int64_t step,
                              const std::vector<std::pair<std::string, double>>& values) {
  std::string summary;
  for (const auto& [tag, value] : values) {
    summary += field(1, field(1, tag) + field(2, static_cast<float>(value)));
  }
  write_event(step, field(5, summary));
}

void EventFile::write_event(int64_t step, const std::string& content) {
  const std::string event =
      field(1, seconds_since_1970()) + field(2, static_cast<uint64_t>(step)) + content;
  file_.write(with_checksum(little_endian(uint64_t{event.size()})) + with_checksum(event));
}

}  // namespace vitpar::train
