// Walks a template's tree and writes its text.

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "jinja.h"
#include "vitpar/core/error.h"

namespace vitpar::chat {
namespace {

using Kind = Value::Kind;

// A step is a node of the tree, an item of a list, or some bytes of a text.
constexpr size_t kMostSteps = 20'000'000;
constexpr size_t kBytesPerStep = 16;
constexpr int kDeepestRendering = 600;
constexpr int64_t kLongestRange = 100'000;  // as in Jinja's sandbox

class Renderer {
 public:
  Renderer(Value::Entries variables, const std::tm& now)
      : scopes_{std::move(variables)}, now_(now) {}

  std::string run(const Node& root) {
    try {
      execute(root);
    } catch (const InputError& error) {
      throw InputError(fmt::format("line {}: {}", line_, error.what()));
    }
    return std::move(out_);
  }

 private:
  enum class Flow : uint8_t { goes_on, breaks, continues };

  void spend(size_t steps) {
    require((steps_ += steps) <= kMostSteps, "it takes over ", kMostSteps, " steps");
  }

  // Counts the work of going through a value once, without what it holds.
  Value spent_on(Value value) {
    spend(value.items().size() + value.entries().size() +
          (value.is(Kind::text) ? value.weight() / kBytesPerStep : 0));
    return value;
  }

  template <typename Work>
  auto within(const Node& node, const Work& work) {
    spend(1);
    require(++depth_ <= kDeepestRendering, "it nests or recurses too deep");
    line_ = node.line > 0 ? node.line : line_;
    auto result = work();
    --depth_;
    return result;
  }

  Value look_up(const std::string& name) const {
    // A macro sees its own variables, and then the template's.
    for (size_t i = scopes_.size(); i > 0; i = i - 1 == first_scope_ && i > 1 ? 1 : i - 1) {
      for (const auto& [key, value] : scopes_[i - 1]) {
        if (key == name) {
          return value;
        }
      }
    }
    constexpr std::array<std::string_view, 8> kGlobals{
        "raise_exception", "strftime_now", "namespace", "dict",
        "range",           "cycler",       "joiner",    "lipsum"};
    if (first_scope_ > 0 && (name == "varargs" || name == "kwargs" || name == "caller")) {
      refuse("a macro's " + name);
    }
    return std::ranges::count(kGlobals, name) > 0 ? Value::function(name) : Value();
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == Node::attribute) {
      evaluate(target.children[0]).assign(target.name, value);
    } else if (target.kind == Node::tuple) {
      const auto items = value.iterate();
      require(items.size() == target.children.size(), "it unpacks ", items.size(), " values into ",
              target.children.size());
      for (size_t i = 0; i < items.size(); ++i) {
        assign(target.children[i], items[i]);
      }
    } else {
      put(scopes_.back(), target.name, value);
    }
  }

  // The branch whose condition is the first to hold, or null.
  const Node* branch_of(const Node& choice) {
    for (size_t i = 0; i < choice.children.size(); i += 2) {
      if (evaluate(choice.children[i]).is_true()) {
        return &choice.children[i + 1];
      }
    }
    return nullptr;
  }

  Flow execute(const Node& node) {
    return within(node, [&] {
      Flow flow = Flow::goes_on;
      if (node.kind == Node::body) {
        for (size_t i = 0; i < node.children.size() && flow == Flow::goes_on; ++i) {
          flow = execute(node.children[i]);
        }
      } else if (node.kind == Node::print) {
        const std::string text = evaluate(node.children[0]).str();
        spend(text.size() / kBytesPerStep);
        require((out_ += text).size() <= kLargestValue, "it writes over 64 MiB");
      } else if (node.kind == Node::choice) {
        const Node* branch = branch_of(node);
        flow = branch != nullptr ? execute(*branch) : flow;
      } else if (node.kind == Node::set) {
        assign(node.children[0], evaluate(node.children[1]));
      } else if (node.kind == Node::loop) {
        run_loop(node);
      } else if (node.kind == Node::macro) {
        macros_[node.name] = &node;
        put(scopes_[0], node.name, Value::function(node.name));
      } else {
        flow = node.name == "break" ? Flow::breaks : Flow::continues;
      }
      return flow;
    });
  }

  static Value loop_variable(const Value::Items& items, int64_t i) {
    const int64_t count = std::ssize(items);
    return Value::mapping({{"index0", Value::integer(i)},
                           {"first", Value::boolean(i == 0)},
                           {"last", Value::boolean(i == count - 1)},
                           {"index", Value::integer(i + 1)},
                           {"length", Value::integer(count)},
                           {"revindex", Value::integer(count - i)},
                           {"revindex0", Value::integer(count - i - 1)},
                           {"depth", Value::integer(1)},
                           {"depth0", Value::integer(0)},
                           {"previtem", i > 0 ? items[i - 1] : Value()},
                           {"nextitem", i < count - 1 ? items[i + 1] : Value()}});
  }

  void run_loop(const Node& node) {
    const Node& target = node.children[0];
    auto items = evaluate(node.children[1]).iterate();
    scopes_.emplace_back();
    std::erase_if(items, [&](const Value& item) {
      assign(target, item);
      return !evaluate(node.children[2]).is_true();
    });
    bool has_finished_a_pass = false;
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      spend(10);
      scopes_.back() = {{"loop", loop_variable(items, i)}};  // each pass starts afresh
      assign(target, items[i]);
      const Flow flow = execute(node.children[3]);
      has_finished_a_pass = has_finished_a_pass || flow == Flow::goes_on;
      if (flow == Flow::breaks) {
        break;
      }
    }
    if (!has_finished_a_pass) {
      scopes_.back().clear();
      execute(node.children[4]);
    }
    scopes_.pop_back();
  }

  // The text that a body writes, in the scope that the caller has opened. It closes that scope.
  Value text_of(const Node& body) {
    std::string outer = std::exchange(out_, {});
    execute(body);
    scopes_.pop_back();
    return Value::text(std::exchange(out_, std::move(outer)));
  }

  Value call_macro(const Node& macro, const Arguments& arguments) {
    std::vector<std::string_view> names;
    for (size_t i = 1; i < macro.children.size(); ++i) {
      names.emplace_back(macro.children[i].name);
    }
    const auto values = arguments.bind(macro.name, names);
    const size_t outer = std::exchange(first_scope_, scopes_.size());
    scopes_.emplace_back();
    for (size_t i = 0; i < names.size(); ++i) {
      const Node& parameter = macro.children[i + 1];
      const bool is_given =
          i < arguments.given.size() ||
          std::ranges::count(arguments.named, names[i], &Value::Entries::value_type::first) > 0;
      Value value = is_given ? values[i] : evaluate(parameter.children[0]);
      put(scopes_.back(), parameter.name, std::move(value));
    }
    Value text = text_of(macro.children[0]);
    first_scope_ = outer;
    return text;
  }

  static Value range_of(const Arguments& arguments) {
    const auto given = arguments.bind("range", {"", "", ""});
    const auto number = [&](size_t i) {
      return std::clamp<int64_t>(given[i].as_integer(), INT64_MIN / 2, INT64_MAX / 2);
    };
    const size_t count = arguments.given.size();
    const int64_t stop = number(count > 1 ? 1 : 0), step = count > 2 ? number(2) : 1;
    require(step != 0, "a range's step is zero");
    Value::Items items;
    for (int64_t i = count > 1 ? number(0) : 0; step > 0 ? i < stop : i > stop; i += step) {
      require(std::ssize(items) < kLongestRange, "a range is longer than ", kLongestRange);
      items.push_back(Value::integer(i));
    }
    return Value::sequence(std::move(items), Kind::view);
  }

  Value call_function(const Node& callee, const Arguments& arguments) {
    const std::string name = evaluate(callee).function_name();
    if (const auto found = macros_.find(name); found != macros_.end()) {
      return call_macro(*found->second, arguments);
    }
    if ((name == "namespace" || name == "dict") && arguments.given.empty()) {
      return Value::mapping(arguments.named, name == "dict" ? Kind::dict : Kind::space);
    }
    if (name == "raise_exception") {
      throw InputError("it says: " + arguments.bind(name, {"message"})[0].str().substr(0, 500));
    }
    if (name == "range") {
      return range_of(arguments);
    }
    if (name != "strftime_now") {
      refuse("the function " + callee.name);
    }
    const std::string format = arguments.bind(name, {"format"})[0].as_text();
    for (size_t at = 0; (at = format.find('%', at)) != std::string::npos; at += 2) {
      if (format.find_first_of("%-aAbBdeFHIjmMpSTyY", at + 1) != at + 1) {
        refuse("strftime_now with " + format.substr(at, 2));
      }
    }
    std::string text(format.size() * 8 + 1, '\0');
    text.resize(std::strftime(text.data(), text.size(), format.c_str(), &now_));
    return Value::text(std::move(text));
  }

  // A call, a filter or a test.
  Value apply(const Node& node) {
    const Node& first = node.children[0];
    const bool is_call = node.kind == Node::call;
    const bool is_method = is_call && first.kind == Node::attribute;
    const Value subject = is_method ? evaluate(first.children[0])
                          : is_call ? Value()
                                    : evaluate(first);
    Arguments arguments;
    size_t weight = 0;
    for (size_t i = 1; i < node.children.size(); ++i) {
      const Node& argument = node.children[i];
      const bool is_named = argument.kind == Node::keyword;
      Value value = evaluate(is_named ? argument.children[0] : argument);
      weight += value.weight();
      is_named ? put(arguments.named, argument.name, std::move(value))
               : arguments.given.push_back(std::move(value));
    }
    line_ = node.line;
    if (is_call && !is_method) {
      return spent_on(call_function(first, arguments));
    }
    // A filter may apply its arguments to each item.
    spend(weight * (subject.items().size() + 1) / kBytesPerStep);
    if (node.kind == Node::test) {
      return Value::boolean(apply_test(node.name, subject, arguments));
    }
    spent_on(subject);
    return spent_on(is_method ? call_method(first.name, subject, arguments)
                              : apply_filter(node.name, subject, arguments));
  }

  Value operation(const Node& node) {
    Value left = evaluate(node.children[0]);
    if (node.name == "not") {
      return Value::boolean(!left.is_true());
    }
    if (node.name == "and" || node.name == "or") {
      return left.is_true() == (node.name == "or") ? std::move(left) : evaluate(node.children[1]);
    }
    const Value right = evaluate(node.children[1]);
    spend((node.name == "in" ? right.weight() : std::min(left.weight(), right.weight())) /
          kBytesPerStep);
    return spent_on(operate(node.name, left, right));
  }

  // A list, a tuple, a dict, an item or a slice.
  Value combination(const Node& node) {
    Value::Items parts;
    for (const Node& child : node.children) {
      parts.push_back(evaluate(child));
    }
    if (node.kind == Node::item) {
      return item_of(parts[0].is(Kind::text) ? spent_on(parts[0]) : parts[0], parts[1]);
    }
    if (node.kind == Node::slice) {
      return slice_of(spent_on(parts[0]), parts[1], parts[2], parts[3]);
    }
    if (node.kind != Node::dict) {
      return Value::sequence(std::move(parts), node.kind == Node::list ? Kind::list : Kind::tuple);
    }
    Value::Entries entries;
    for (size_t i = 0; i < parts.size(); i += 2) {
      if (!parts[i].is(Kind::text)) {
        refuse(fmt::format("{} as a dict's key", parts[i].type_name()));
      }
      put(entries, spent_on(parts[i]).as_text(), parts[i + 1]);
    }
    return Value::mapping(std::move(entries));
  }

  Value evaluate(const Node& node) {
    return within(node, [&] {
      switch (node.kind) {
        case Node::constant:
          return node.value;
        case Node::variable:
          return look_up(node.name);
        case Node::attribute:
          return attribute_of(evaluate(node.children[0]), node.name);
        case Node::call:
        case Node::filter:
        case Node::test:
          return apply(node);
        case Node::operation:
          return operation(node);
        case Node::choice: {
          const Node* branch = branch_of(node);
          return branch != nullptr ? evaluate(*branch) : Value();
        }
        case Node::capture:
          scopes_.emplace_back();
          return text_of(node.children[0]);
        default:
          return combination(node);
      }
    });
  }

  std::vector<Value::Entries> scopes_;  // the template's, and then the inner ones
  size_t first_scope_ = 0;              // of the macro that is running
  std::map<std::string, const Node*> macros_;
  std::tm now_;
  std::string out_;
  size_t steps_ = 0;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

std::string render_template(const Node& root, Value::Entries variables, const std::tm& now) {
  return Renderer(std::move(variables), now).run(root);
}

}  // namespace vitpar::chat
