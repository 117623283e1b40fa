// Reads --window-size, and the patterns that choose layers.

#include "vitpar/config/patterns.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <string>
#include <string_view>

#include "schema.h"
#include "vitpar/config/command.h"
#include "vitpar/core/error.h"

namespace vitpar::config {
namespace {

// Takes an option's value apart from left to right. Spaces may stand between its parts.
class NotationReader {
 public:
  // `expected` completes the sentence "it takes ...".
  NotationReader(const Settings& settings, std::string_view name, std::string_view expected)
      : text_(option_named(name).value(settings)),
        problem_(fmt::format("{} is unreadable; it takes {}", as_flag(settings, name), expected)) {}

  void check(bool condition) const { require(condition, problem_); }

  bool is_done() {
    at_ = std::min(text_.find_first_not_of(' ', at_), text_.size());
    return at_ == text_.size();
  }

  bool take(char symbol) {
    const bool is_next = !is_done() && text_[at_] == symbol;
    at_ += is_next ? 1 : 0;
    return is_next;
  }

  std::optional<int64_t> take_number() {
    int32_t number = 0;
    if (is_done()) {
      return std::nullopt;
    }
    const auto [end, status] = std::from_chars(&text_[at_], text_.data() + text_.size(), number);
    if (status != std::errc{}) {
      return std::nullopt;
    }
    at_ = end - text_.data();
    return number;
  }

  int64_t number() {
    const auto found = take_number();
    check(found.has_value());
    return found.value_or(0);
  }

 private:
  std::string text_, problem_;
  size_t at_ = 0;
};

// Evaluates a Python expression of lists of 0 and 1, with +, * and parentheses.
class LayerList {
 public:
  explicit LayerList(NotationReader& reader) : reader_(reader) {}

  std::vector<bool> sum(int depth = 0) {
    reader_.check(depth < kDeepest);
    std::vector<bool> marks;
    do {
      append(marks, product(depth), 1);
    } while (reader_.take('+'));
    return marks;
  }

 private:
  static constexpr int kDeepest = 16;
  static constexpr int64_t kLongest = 16384;  // the most layers of a model

  void append(std::vector<bool>& marks, const std::vector<bool>& more, int64_t times) const {
    reader_.check(times >= 0 && std::ssize(marks) + times * std::ssize(more) <= kLongest);
    for (int64_t i = 0; i < times; ++i) {
      marks.insert(marks.end(), more.begin(), more.end());
    }
  }

  std::vector<bool> product(int depth) {
    std::vector<bool> marks;
    if (reader_.take('(')) {
      marks = sum(depth + 1);
      reader_.check(reader_.take(')'));
    } else {
      reader_.check(reader_.take('['));
      do {
        const int64_t mark = reader_.number();
        reader_.check(mark == 0 || mark == 1);
        marks.push_back(mark == 1);
      } while (reader_.take(','));
      reader_.check(reader_.take(']'));
    }
    while (reader_.take('*')) {
      const int64_t times = reader_.number();
      reader_.check(times > 0);
      append(marks, std::vector(marks), times - 1);
    }
    return marks;
  }

  NotationReader& reader_;
};

// Returns the marks of the option's list. For a number N, a layer has `mark_of(layer, N)`.
template <typename MarkOf>
std::vector<bool> marked_layers(const Settings& settings, std::string_view name,
                                const MarkOf& mark_of) {
  const int64_t layers = settings.num_layers.value_or(0);
  std::vector<bool> marks;
  NotationReader reader(settings, name,
                        "a positive number, or a 0 or 1 for each layer, as in [0,0,1]*4+[0]");
  if (const auto period = reader.take_number()) {
    reader.check(period > 0 && reader.is_done());
    for (int64_t layer = 0; layer < layers; ++layer) {
      marks.push_back(mark_of(layer, *period));
    }
    return marks;
  }
  marks = LayerList(reader).sum();
  reader.check(reader.is_done());
  require(!settings.num_layers || std::ssize(marks) == layers, as_flag(settings, name), " marks ",
          marks.size(), " layers, but there are ", layers, "; give a 0 or 1 for each");
  return marks;
}

bool ends_period(int64_t layer, int64_t period) { return (layer + 1) % period == 0; }

}  // namespace

std::optional<int64_t> window_of(const Settings& settings) {
  if (!settings.window_size) {
    return std::nullopt;
  }
  NotationReader reader(settings, "window-size",
                        "the tokens that a query sees before and after itself, such as 4095,0 for "
                        "a window of 4096");
  const bool is_enclosed = reader.take('(') || reader.take('[');
  const int64_t before = reader.number();
  reader.check(reader.take(','));
  // Causal attention sees nothing after the query, whatever the window allows.
  const int64_t after = reader.number();
  reader.check(before >= -1 && after >= -1 &&
               (!is_enclosed || reader.take(')') || reader.take(']')) && reader.is_done());
  return before < 0 ? std::nullopt : std::optional(before + 1);
}

std::vector<bool> windowed_layers(const Settings& settings) {
  return settings.window_attn_skip_freq
             ? marked_layers(settings, "window-attn-skip-freq", std::not_fn(ends_period))
             : std::vector(settings.num_layers.value_or(0), true);
}

std::vector<bool> rotated_layers(const Settings& settings) {
  auto marks = settings.no_rope_freq ? marked_layers(settings, "no-rope-freq", ends_period)
                                     : std::vector(settings.num_layers.value_or(0), false);
  marks.flip();
  return marks;
}

std::vector<bool> expert_layers(const Settings& settings) {
  return marked_layers(settings, "moe-layer-freq",
                       [](int64_t layer, int64_t period) { return layer % period == 0; });
}

}  // namespace vitpar::config
