// The table of formats, and look-ups in a file's listing.

#include "stored.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <sstream>

#include "vitpar/data/tokenizer.h"

namespace vitpar::fields::stored {
namespace {

const std::vector<Format>& all_formats() {
  static const std::vector<Format> kFormats{
      netcdf_format(),
      hdf5_format(),
      nifti_format(),
      npy_format(),
  };
  return kFormats;
}

std::string type_name(at::ScalarType type) {
  if (type == at::ScalarType::Undefined) {
    return "not real numbers";
  }
  const char* kind = at::isFloatingType(type) ? "float" : at::isSignedType(type) ? "int" : "uint";
  return fmt::format("{}{}", kind, 8 * c10::elementSize(type));
}

}  // namespace

const Format* format_of(const std::string& path) {
  const std::string name = io::lower_case(path);
  for (const Format& format : all_formats()) {
    if (std::ranges::any_of(format.endings, [&](auto& ending) { return name.ends_with(ending); })) {
      return &format;
    }
  }
  return nullptr;
}

std::string known_endings() {
  std::vector<std::string> parts;
  for (const Format& format : all_formats()) {
    parts.push_back(fmt::format("{} ({})", format.name, fmt::join(format.endings, " ")));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string base_name(const std::string& variable) {
  return variable.substr(variable.rfind('/') + 1);
}

const Format& readable_format(const std::string& path) {
  const Format* format = format_of(path);
  require(format != nullptr, path, " has no ending of a format of fields: ", known_endings());
  require(format->open != nullptr, "cannot read ", path, ": this vitpar was built without ",
          format->name, ". Install ", format->packages, ", and build it again");
  return *format;
}

int64_t capped_product(std::span<const int64_t> sizes) {
  int64_t total = 1;
  for (const int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(total, size, &total)) {
      return std::numeric_limits<int64_t>::max();
    }
  }
  return total;
}

Box Variable::whole() const {
  Box box(axes.size());
  std::ranges::transform(axes, box.begin(), [](const Axis& axis) { return Span{0, axis.size}; });
  return box;
}

Sizes Variable::shape() const { return box_sizes(whole()); }

std::string Variable::text(const std::string& attribute) const {
  const auto found = attributes.find(attribute);
  return found == attributes.end() ? "" : found->second.text;
}

std::vector<double> Variable::numbers(const std::string& attribute) const {
  const auto found = attributes.find(attribute);
  if (found == attributes.end() || !found->second.numbers.defined()) {
    return {};
  }
  const at::Tensor values = found->second.numbers.to(at::kDouble);
  return {values.const_data_ptr<double>(), values.const_data_ptr<double>() + values.numel()};
}

std::vector<std::string> Variable::words(const std::string& attribute) const {
  std::vector<std::string> found;
  std::istringstream stream(text(attribute));
  for (std::string word; stream >> word;) {
    found.push_back(word.substr(0, word.find_last_not_of(":,") + 1));
  }
  return found;
}

std::string Variable::describe() const {
  std::vector<std::string> parts;
  parts.reserve(axes.size());
  for (const Axis& axis : axes) {
    parts.push_back(fmt::format("{}{}{}", axis.name, axis.name.empty() ? "" : " ", axis.size));
  }
  return data::printable(fmt::format("{}{}{}{}, {}", name, name.empty() ? "" : ": ",
                                     fmt::join(parts, " x "), parts.empty() ? "one value" : "",
                                     type_name(type)));
}

const Variable* Listing::find(const std::string& name) const {
  const auto found = std::ranges::find(variables, name, &Variable::name);
  return found == variables.end() ? nullptr : &*found;
}

const Variable* Listing::find_near(const std::string& name, const std::string& user) const {
  if (name.starts_with('/')) {
    return find(name.substr(1));
  }
  for (size_t end = user.rfind('/'); end != std::string::npos && end > 0;
       end = user.rfind('/', end - 1)) {
    if (const Variable* found = find(user.substr(0, end + 1) + name)) {
      return found;
    }
  }
  return name.empty() ? nullptr : find(name);
}

const Variable* Listing::coordinate(const Axis& axis) const {
  const Variable* found = axis.coordinate.empty() ? nullptr : find(axis.coordinate);
  const bool fits = found != nullptr && found->shape() == Sizes{axis.size} &&
                    found->problem.empty() && (found->holds_numbers() || !found->texts.empty());
  return fits ? found : nullptr;
}

}  // namespace vitpar::fields::stored
