#pragma once

// An interpreter for the part of Jinja that chat templates use, under transformers' settings. What
// lies outside that part is refused by name with an InputError, and so is a template that takes too
// many steps, nests too deep or writes too much.

#include <ctime>

#include "value.h"

namespace vitpar::chat {

struct Token {
  enum Kind : uint8_t { data, print, block, close, name, constant, symbol, end };

  Kind kind = end;
  std::string text;  // of data, a name or a symbol
  Value value;       // of a constant
  int line = 0;
};

// Applies Jinja's rules for white space, with trim_blocks and lstrip_blocks. The last token is
// `end`.
std::vector<Token> lex(std::string_view source);

struct Node {
  // The comments list the children.
  enum Kind : uint8_t {
    constant,
    variable,
    list,       // the items
    tuple,      // the items
    dict,       // keys and values in turn
    attribute,  // the object
    item,       // the object and the key
    slice,      // the object, start, stop and step
    call,       // the function, and the arguments
    filter,     // the subject, and the arguments
    test,       // the subject, and the arguments
    keyword,    // the value of a named argument, or a macro's default for it
    operation,  // one or two operands
    choice,     // conditions and branches in turn; `if` as an expression or a statement

    body,     // statements
    print,    // an expression
    capture,  // a body, whose text is the value
    set,      // the target and the value
    loop,     // the target, the items, the condition, the body and the else body
    macro,    // the body, and a keyword for each parameter
    jump,     // break or continue
  };

  Kind kind = constant;
  std::string name;  // of a variable, attribute, filter, test, keyword, operation, macro or jump
  std::vector<Node> children;
  Value value;
  int line = 0;
  int depth = 0;
};

Node parse_template(std::string_view source);

// `now` is the time that strftime_now writes.
std::string render_template(const Node& root, Value::Entries variables, const std::tm& now);

// What follows is in builtins.cpp and operators.cpp.

struct Arguments {
  Value::Items given;
  Value::Entries named;

  // Returns a value for each parameter, which is undefined if it was left out.
  Value::Items bind(std::string_view function, std::vector<std::string_view> parameters) const;
};

Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments);
bool apply_test(const std::string& name, const Value& subject, const Arguments& arguments);
Value call_method(const std::string& name, const Value& subject, const Arguments& arguments);

Value operate(std::string_view symbol, const Value& left, const Value& right);
Value attribute_of(const Value& object, const std::string& name);
Value item_of(const Value& object, const Value& key);
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace vitpar::chat
