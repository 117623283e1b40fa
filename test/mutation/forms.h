#pragma once

// Kinds of file. Each is damaged within its frame, whose lengths and checksums are then made right
// again: a reader that refuses the frame never sees what is in it.

#include <zlib.h>

#include <cstring>

#include "mutate.h"

namespace vitpar::test::mutation {

// Returns the file after `count` mutations; with none, a file that means the same.
using Form = std::string (*)(const std::string& file, Dice& dice, int count);

template <void (*mutate)(std::string&, Dice&)>
std::string repeated(const std::string& file, Dice& dice, int count) {
  std::string bytes = file;
  for (int i = 0; i < count; ++i) {
    mutate(bytes, dice);
  }
  return bytes;
}

inline constexpr Form kText = repeated<mutate_bytes>;
inline constexpr Form kJson = repeated<mutate_json>;

inline std::string binary(const std::string& file, Dice& dice, int count) {
  return (dice.one_in(4) ? kText : repeated<overwrite_byte>)(file, dice, count);
}

template <typename Number>
std::string bytes_of(Number number) {
  std::string bytes(sizeof number, '\0');
  std::memcpy(bytes.data(), &number, sizeof number);
  return bytes;
}

inline std::string safetensors_header(const std::string& file) {
  uint64_t size = 0;
  std::memcpy(&size, file.data(), sizeof size);
  return file.substr(sizeof size, size);
}

inline std::string safetensors(const std::string& file, Dice& dice, int count) {
  if (dice.one_in(10)) {
    return dice.one_in(2) ? binary(file.substr(0, 8), dice, count) + file.substr(8)
                          : kText(file, dice, count);
  }
  const std::string header = safetensors_header(file);
  const std::string mutated = kJson(header, dice, count);
  return bytes_of<uint64_t>(mutated.size()) + mutated + file.substr(8 + header.size());
}

inline std::string manifest(const std::string& file, Dice& dice, int count) {
  const std::string key = ",\n\"crc32\": ";
  std::string body = kJson(file.substr(0, file.rfind(key)) + "}", dice, count);
  if (body.ends_with('}')) {
    body.pop_back();
  }
  const auto sum = crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size());
  return body + key + std::to_string(sum) + "}\n";
}

inline std::string npy_file(std::string header, const std::string& values) {
  header.resize(std::min<size_t>(header.size(), 60000));
  header += std::string(63 - ((header.size() + 10) % 64), ' ') + "\n";
  return std::string("\x93NUMPY\1\0", 8) + bytes_of(static_cast<uint16_t>(header.size())) + header +
         values;
}

inline std::string npy(const std::string& file, Dice& dice, int count) {
  std::string header = file.substr(10, file.find('}') - 9);
  const std::string values = file.substr(file.find('\n') + 1);
  if (count == 0 || dice.one_in(4)) {
    return dice.one_in(2) ? binary(file, dice, count)
                          : npy_file(header, binary(values, dice, count));
  }
  if (dice.one_in(2)) {
    return npy_file(kText(header, dice, count), values);
  }
  // Another type, order or shape, with as many values as those need.
  const std::vector<std::string> types{"|b1", "|u1", "|i1", "<i2", ">u2", "<u4",
                                       ">i4", "<i8", "<u8", "<f2", ">f4", "<f4",
                                       ">f8", "<c8", "|O8", "<U1", "<M8"};
  const std::string& type = dice.among(types);
  size_t size = type.back() - '0';
  const size_t first = header.find('(') + 1;
  const size_t samples = std::stoul(header.substr(first));
  std::string shape;
  for (size_t axis = 0, axes = dice.below(7); axis < axes; ++axis) {
    const size_t side =
        axis == 0 && !dice.one_in(4) ? samples : dice.among<size_t>({0, 1, 1, 2, 3, 4, 4, 8});
    shape += std::to_string(side) + ", ";
    size *= side;
  }
  std::string filled;
  for (const bool is_blank = dice.one_in(3); filled.size() < size;) {
    filled += is_blank ? std::string(values.size(), '\0') : values;
  }
  filled.resize(size);
  return npy_file("{'descr': '" + type + "', 'fortran_order': " +
                      (dice.one_in(3) ? "True" : "False") + ", 'shape': (" + shape + "), }",
                  filled);
}

}  // namespace vitpar::test::mutation
