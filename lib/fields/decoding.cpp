// Applies scale_factor, add_offset, _Unsigned, fill values and the valid range.

#include "decoding.h"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "vitpar/core/error.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::fields::stored {
namespace {

// Some programs write a number as a text, such as missing_value = "-999.f".
std::vector<double> numeric_attribute(const Variable& variable, const std::string& name) {
  std::vector<double> numbers = variable.numbers(name);
  for (const std::string& word : variable.words(name)) {
    double value = 0;
    if (std::from_chars(word.data(), word.data() + word.size(), value).ec == std::errc()) {
      numbers.push_back(value);
    }
  }
  return numbers;
}

at::ScalarType unsigned_type(at::ScalarType type) {
  return type == at::kChar    ? at::kByte
         : type == at::kShort ? at::kUInt16
         : type == at::kInt   ? at::kUInt32
         : type == at::kLong  ? at::kUInt64
                              : type;
}

// The classic format has no unsigned types. CF marks them by an attribute, or by a valid range of
// integers that only the unsigned type can hold.
bool is_unsigned(const Variable& variable) {
  if (variable.attributes.contains("_Unsigned")) {
    return io::lower_case(variable.text("_Unsigned")) == "true";
  }
  const char* upper = variable.attributes.contains("valid_range") ? "valid_range" : "valid_max";
  const std::vector<double> limits = variable.numbers(upper), least = variable.numbers("valid_min");
  if (limits.empty() || variable.attributes.at(upper).numbers.is_floating_point() ||
      (variable.type != at::kChar && variable.type != at::kShort)) {
    return false;
  }
  const double values = variable.type == at::kChar ? 256 : 65536;
  return limits.front() >= 0 && (least.empty() || least[0] >= 0) && limits.back() >= values / 2 &&
         limits.back() < values;
}

}  // namespace

Decoding::Decoding(const std::string& path, const Variable& variable)
    : type_(is_unsigned(variable) ? unsigned_type(variable.type) : variable.type) {
  for (const auto& [name, value] : {std::pair{"scale_factor", &scale_}, {"add_offset", &offset_}}) {
    if (variable.attributes.contains(name)) {
      const std::vector<double> numbers = numeric_attribute(variable, name);
      require(numbers.size() == 1 && std::isfinite(numbers[0]), path, " (", variable.describe(),
              ") has a ", name, " that is not one finite number");
      *value = numbers[0];
    }
  }
  // A float variable's attribute may be a double such as 1e20, which no float equals.
  const auto as_stored = [&](double value) -> double {
    if (type_ != variable.type && value < 0) {
      return value + std::ldexp(1.0, static_cast<int>(8 * c10::elementSize(type_)));
    }
    const auto single = static_cast<float>(value);
    return type_ == at::kHalf    ? static_cast<float>(at::Half(single))
           : type_ == at::kFloat ? single
                                 : value;
  };
  missing_ = numeric_attribute(variable, "_FillValue");
  if (missing_.empty() && variable.default_fill && type_ == variable.type) {
    missing_.push_back(*variable.default_fill);
  }
  for (const double value : numeric_attribute(variable, "missing_value")) {
    missing_.push_back(value);
  }
  std::ranges::transform(missing_, missing_.begin(), as_stored);
  std::erase_if(missing_, [](double value) { return std::isnan(value); });
  missing_.erase(std::unique(missing_.begin(), missing_.end()), missing_.end());

  const auto limit = [&](const std::string& name, size_t count, size_t index, bool is_upper) {
    const std::vector<double> numbers = variable.numbers(name);
    if (numbers.size() != count || std::isnan(numbers[index])) {
      return;
    }
    double value = as_stored(numbers[index]);
    // Floats on packed integers give the range in the data's units, as NCEP's reanalyses do.
    if (!at::isFloatingType(type_) && variable.attributes.at(name).numbers.is_floating_point() &&
        scale_ != 0 && (scale_ != 1 || offset_ != 0)) {
      value = std::round((numbers[index] - offset_) / scale_);
      is_upper = is_upper == (scale_ > 0);
    }
    (is_upper ? highest_ : lowest_) = value;
  };
  limit("valid_min", 1, 0, /*is_upper=*/false);
  limit("valid_max", 1, 0, /*is_upper=*/true);
  limit("valid_range", 2, 0, /*is_upper=*/false);
  limit("valid_range", 2, 1, /*is_upper=*/true);
}

at::ScalarType Decoding::exact_type() const {
  return type_ == at::kFloat || c10::elementSize(type_) <= 2 ? at::kFloat : at::kDouble;
}

// Returns false only if no value is missing. The extremes are NaN if any value is.
bool Decoding::may_have_missing(const at::Tensor& values) const {
  const auto [lower, upper] = at::aminmax(values);
  const auto least = lower.item<double>();
  const auto most = upper.item<double>();
  return !std::isfinite(least) || !std::isfinite(most) || least < lowest_ || most > highest_ ||
         std::ranges::any_of(missing_, [&](double fill) { return least <= fill && fill <= most; });
}

template <typename T>
void Decoding::mark_missing(T* values, int64_t count) const {
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  constexpr double kLargest = std::numeric_limits<T>::max();
  const auto lowest = static_cast<T>(std::clamp(lowest_, -kLargest, kLargest));
  const auto highest = static_cast<T>(std::clamp(highest_, -kLargest, kLargest));
  for (size_t index = 0; index < std::max<size_t>(missing_.size(), 1); ++index) {
    const T fill = missing_.empty() ? kNan : static_cast<T>(missing_[index]);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const T value = values[i];
      values[i] = ((value < lowest) | (value > highest) | (value == fill)) ? kNan : value;
    }
  }
}

template <typename T>
void Decoding::apply_in_place(const at::Tensor& flat) const {
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  T* values = flat.data_ptr<T>();
  const int64_t count = flat.numel();
  // Checking that no value is missing is faster than rewriting them all. The first values are
  // checked alone, so that a field with many gaps does not pay for both passes.
  constexpr int64_t kFirst = 4096;
  if (count <= kFirst || may_have_missing(flat.slice(0, 0, kFirst)) || may_have_missing(flat)) {
    mark_missing(values, count);
  }
  if (scale_ != 1 || offset_ != 0) {
    const double scale = scale_;
    const double offset = offset_;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const auto value = static_cast<T>(values[i] * scale + offset);
      values[i] = std::abs(value) > std::numeric_limits<T>::max() ? kNan : value;
    }
  }
}

at::Tensor Decoding::apply(const at::Tensor& raw, at::ScalarType type) const {
  at::Tensor values = (raw.scalar_type() == type_ ? raw : raw.view(type_)).to(type);
  if (type == at::kFloat) {
    apply_in_place<float>(values.view(-1));
  } else {
    apply_in_place<double>(values.view(-1));
  }
  return values;
}

at::Tensor read_stored(const std::string& path, File& file, const Variable& variable,
                       const Box& box) {
  constexpr int64_t kMostValues = 1 << 28;
  const int64_t count = capped_product(box_sizes(box));
  require(count <= kMostValues, path, " is damaged: its coordinate ", variable.describe(),
          " has more than ", kMostValues, " values");
  require(variable.problem.empty(), data::printable(variable.name), " in ", path, " ",
          data::printable(variable.problem));
  at::Tensor values = at::empty(box_sizes(box), variable.type);
  if (count > 0) {
    file.read(variable.name, box, values);
  }
  return values;
}

std::vector<double> read_decoded(const std::string& path, File& file, const Variable& variable) {
  const at::Tensor raw = read_stored(path, file, variable, variable.whole());
  const at::Tensor values = Decoding(path, variable).apply(raw, at::kDouble);
  return {values.const_data_ptr<double>(), values.const_data_ptr<double>() + values.numel()};
}

}  // namespace vitpar::fields::stored
