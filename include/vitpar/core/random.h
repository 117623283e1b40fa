#pragma once

// Counter-based random numbers, which are the same however a tensor is sharded.

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace vitpar {

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, SC 2011): 128 random bits from a counter and a key.
struct Philox {
  using Block = std::array<uint32_t, 4>;
  using Key = std::array<uint32_t, 2>;

  static constexpr int kRounds = 10;
  // These are scalars because GPU code could not index a static array.
  static constexpr uint64_t kFirstMultiplier = 0xD2511F53, kSecondMultiplier = 0xCD9E8D57;
  static constexpr uint32_t kFirstKeyStep = 0x9E3779B9, kSecondKeyStep = 0xBB67AE85;

  static constexpr uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
  static constexpr uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32); }

  static constexpr Block generate(Block counter, Key key) {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t first = kFirstMultiplier * counter[0];
      const uint64_t second = kSecondMultiplier * counter[2];
      counter = {high(second) ^ counter[1] ^ key[0], low(second), high(first) ^ counter[3] ^ key[1],
                 low(first)};
      key = {key[0] + kFirstKeyStep, key[1] + kSecondKeyStep};
    }
    return counter;
  }
};

// Random numbers as a pure function of a seed, a purpose, a sample and an element's index. There is
// no state, so any rank can generate any slice and gets the values that a single rank would.
//
// The purpose is any name, such as "transformer.layers.3.mlp.up.weight". The draws of one sample
// overlap (`uniform` and `normal` read the same bits), so give each use a purpose of its own.
class Random {
 public:
  constexpr Random(uint64_t seed, std::string_view purpose)
      : key_{Philox::low(seed), Philox::high(seed)} {
    for (const char letter : purpose) {
      const auto mixed = Philox::generate({static_cast<uint8_t>(letter), 0, 0, 0}, key_);
      key_ = {mixed[0], mixed[1]};
    }
  }

  constexpr Philox::Key key() const { return key_; }

  // Returns 128 random bits for this sample and index.
  constexpr Philox::Block block(uint64_t sample, uint64_t index) const {
    return Philox::generate(
        {Philox::low(index), Philox::high(index), Philox::low(sample), Philox::high(sample)}, key_);
  }

  // Returns the first 64 bits of `block`.
  constexpr uint64_t bits(uint64_t sample, uint64_t index) const {
    const auto words = block(sample, index);
    return (uint64_t{words[1]} << 32) | words[0];
  }

  // Returns a uniform draw from [0, 1).
  constexpr double uniform(uint64_t sample, uint64_t index) const {
    return static_cast<double>(bits(sample, index) >> 11) * 0x1p-53;
  }

  // Writes the standard normal draws `first` to `first + count`, times `scale`. They are rounded to
  // fp32, so that fp32 and fp64 runs start from the same values.
  void normal(uint64_t sample, uint64_t first, int64_t count, double scale, float* out) const {
    std::array<double, 4> draws{};
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t index = first + static_cast<uint64_t>(i);
      if (i == 0 || index % 4 == 0) {
        draws = box_muller(block(sample, index / 4));
      }
      out[i] = static_cast<float>(draws[index % 4] * scale);
    }
  }

 private:
  static std::array<double, 4> box_muller(const Philox::Block& words) {
    std::array<double, 4> draws{};
    for (size_t i = 0; i < draws.size(); i += 2) {
      const double radius = std::sqrt(-2 * std::log((words[i] + 0.5) * 0x1p-32));
      const double angle = 2 * std::numbers::pi * words[i + 1] * 0x1p-32;
      draws[i] = radius * std::cos(angle);
      draws[i + 1] = radius * std::sin(angle);
    }
    return draws;
  }

  Philox::Key key_;
};

}  // namespace vitpar
