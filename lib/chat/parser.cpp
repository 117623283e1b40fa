// Parses a Jinja template's tokens into a tree, with Jinja's precedence.

#include <fmt/format.h>

#include <algorithm>

#include "jinja.h"
#include "vitpar/core/error.h"

namespace vitpar::chat {
namespace {

// Parsing and rendering take stack frames for each level.
constexpr int kDeepestNesting = 100;
constexpr int kDeepestTree = 300;

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(lex(source)) {}

  Node run() {
    try {
      return body({});
    } catch (const InputError& error) {
      throw InputError(fmt::format("line {}: {}", next().line, error.what()));
    }
  }

 private:
  using Words = std::initializer_list<std::string_view>;

  const Token& next(size_t ahead = 0) const {
    return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
  }

  bool sees(Words words, size_t ahead = 0) const {
    const Token& token = next(ahead);
    return token.kind != Token::data && std::ranges::count(words, token.text) > 0;
  }

  bool accept(std::string_view word) { return sees({word}) && ++at_ > 0; }

  [[noreturn]] void fail(std::string_view wanted) const {
    if (sees({"*", "**", "recursive"})) {
      refuse(fmt::format("'{}'", next().text));
    }
    throw InputError(
        fmt::format("{} is expected{}", wanted,
                    next().text.empty() ? "" : " before " + next().text.substr(0, 40)));
  }

  void expect(std::string_view word) {
    if (!accept(word)) {
      fail(fmt::format("'{}'", word));
    }
  }

  std::string expect(Token::Kind kind) {
    if (next().kind != kind) {
      fail(kind == Token::name ? "a name" : "the end of the tag");
    }
    return tokens_[at_++].text;
  }

  static void attach(Node& parent, Node child) {
    parent.depth = std::max(parent.depth, child.depth + 1);
    require(parent.depth <= kDeepestTree, "it nests too deep");
    parent.children.push_back(std::move(child));
  }

  template <typename... Children>
  Node make(Node::Kind kind, std::string name, Children... children) const {
    Node node{.kind = kind, .name = std::move(name), .line = next().line};
    (attach(node, std::move(children)), ...);
    return node;
  }

  static Node constant(Value value) { return {.value = std::move(value)}; }

  template <typename Parse>
  Node nested(const Parse& parse) {
    require(++nesting_ <= kDeepestNesting, "it nests too deep");
    Node node = parse();
    --nesting_;
    return node;
  }

  // Statements up to the end of the template, or up to a tag with one of these names.
  Node body(Words ends) {
    Node node = make(Node::body, "");
    while (next().kind != Token::end && !(next().kind == Token::block && sees(ends, 1))) {
      const Token& token = tokens_[at_++];
      if (token.kind == Token::data) {
        attach(node, make(Node::print, "", constant(Value::text(token.text))));
        continue;
      }
      attach(node, token.kind == Token::print ? make(Node::print, "", expression())
                                              : nested([&] { return statement(); }));
      expect(Token::close);
    }
    if (ends.size() > 0 && tokens_[at_++].kind == Token::end) {
      fail(fmt::format("the tag {}", *ends.begin()));
    }
    return node;
  }

  // The rest of an opening tag, and the body after it, with the name of the tag that ends it next.
  Node inner(Words ends) {
    expect(Token::close);
    return body(ends);
  }

  // A body with variables of its own, from which no `break` can leave unless it is a loop's.
  Node scope(Words ends, bool is_loop = false) {
    const bool was_in_loop = std::exchange(is_in_loop_, is_loop);
    ++scopes_;
    Node node = inner(ends);
    --scopes_;
    is_in_loop_ = was_in_loop;
    return node;
  }

  Node captured(std::string_view end) {
    Node node = make(Node::capture, "", scope({end}));
    expect(end);
    return node;
  }

  Node statement() {
    const std::string tag = expect(Token::name);
    if (tag == "if") {
      Node node = make(Node::choice, "");
      for (bool is_else = false; node.children.empty() || !accept("endif");) {
        is_else = !node.children.empty() && !accept("elif") && accept("else");
        attach(node, is_else ? constant(Value::boolean(true)) : logical());
        attach(node, is_else ? inner({"endif"}) : inner({"endif", "elif", "else"}));
      }
      return node;
    }
    if (tag == "for") {
      Node node = make(Node::loop, "", target());
      expect("in");
      attach(node, logical());
      attach(node, accept("if") ? expression() : constant(Value::boolean(true)));
      attach(node, scope({"endfor", "else"}, true));
      attach(node, accept("else") ? scope({"endfor"}) : make(Node::body, ""));
      expect("endfor");
      return node;
    }
    if (tag == "set") {
      Node node = make(Node::set, "", target());
      attach(node, accept("=") ? expression() : captured("endset"));
      return node;
    }
    if (tag == "generation") {
      return make(Node::print, "", captured("endgeneration"));
    }
    if (tag == "macro" && scopes_ == 0) {
      return macro();
    }
    if ((tag == "break" || tag == "continue") && is_in_loop_) {
      return make(Node::jump, tag);
    }
    require(!tag.starts_with("end") && !tag.starts_with("el"), "the tag ", tag, " is out of place");
    refuse(fmt::format("the tag {}{}", tag, tag == "macro" ? " in a loop or a macro" : ""));
  }

  Node macro() {
    Node node = make(Node::macro, expect(Token::name), Node());
    expect("(");
    each_until(")", [&] {
      std::string name = expect(Token::name);
      attach(node, make(Node::keyword, std::move(name), accept("=") ? expression() : Node()));
    });
    node.children[0] = scope({"endmacro"});
    expect("endmacro");
    return node;
  }

  Node target() {
    Node node = make(Node::variable, expect(Token::name));
    if (accept(".")) {
      return make(Node::attribute, expect(Token::name), std::move(node));
    }
    if (sees({","})) {
      node = make(Node::tuple, "", std::move(node));
      while (accept(",")) {
        attach(node, make(Node::variable, expect(Token::name)));
      }
    }
    return node;
  }

  template <typename Parse>
  void each_until(std::string_view end, const Parse& parse) {
    while (!accept(end)) {
      parse();
      if (!sees({end})) {
        expect(",");
      }
    }
  }

  Node expression() {
    return nested([&] {
      Node node = logical();
      while (accept("if")) {
        node = make(Node::choice, "", logical(), std::move(node));
        if (accept("else")) {
          attach(node, constant(Value::boolean(true)));
          attach(node, expression());
        }
      }
      return node;
    });
  }

  // Operands joined from the left by operators of one precedence.
  Node chain(Words symbols, Node (Parser::*operand)()) {
    Node node = (this->*operand)();
    while (sees(symbols)) {
      std::string symbol = tokens_[at_++].text;
      node = make(Node::operation, std::move(symbol), std::move(node), (this->*operand)());
    }
    return node;
  }

  Node logical() { return chain({"or"}, &Parser::conjunction); }
  Node conjunction() { return chain({"and"}, &Parser::negation); }
  Node sum() { return chain({"+", "-"}, &Parser::joined); }
  Node joined() { return chain({"~"}, &Parser::product); }
  Node product() { return chain({"*", "/", "//", "%"}, &Parser::filtered); }

  Node negation() {
    return accept("not") ? make(Node::operation, "not", nested([&] { return negation(); }))
                         : comparison();
  }

  Node comparison() {
    const Words symbols{"==", "!=", "<", "<=", ">", ">=", "in"};
    Node node = sum();
    const bool is_negated = sees({"in"}, 1) && accept("not");
    if (sees(symbols)) {
      std::string symbol = tokens_[at_++].text;
      node = make(Node::operation, std::move(symbol), std::move(node), sum());
    }
    if (sees(symbols)) {
      refuse("a chain of comparisons");
    }
    return is_negated ? make(Node::operation, "not", std::move(node)) : std::move(node);
  }

  Node with_arguments(Node node) {
    if (accept("(")) {
      each_until(")", [&] {
        const bool is_named = sees({"="}, 1);
        const std::string name = is_named ? expect(Token::name) : "";
        accept("=");
        attach(node, is_named ? make(Node::keyword, name, expression()) : expression());
      });
    }
    return node;
  }

  Node filtered() {
    Node node = term();
    while (sees({"|", "is"})) {
      const bool is_test = tokens_[at_++].text == "is";
      const bool is_negated = is_test && accept("not");
      node = make(is_test ? Node::test : Node::filter, expect(Token::name), std::move(node));
      const bool has_bare_argument = next().kind == Token::constant || sees({"[", "{"}) ||
                                     (next().kind == Token::name && !sees({"else", "or", "and"}));
      if (is_test && has_bare_argument) {
        attach(node, term());
      } else {
        node = with_arguments(std::move(node));
      }
      if (is_negated) {
        node = make(Node::operation, "not", std::move(node));
      }
    }
    return node;
  }

  Node term() {
    if (accept("-")) {
      return make(Node::operation, "*", constant(Value::integer(-1)),
                  nested([&] { return term(); }));
    }
    Node node = primary();
    while (sees({".", "[", "("})) {
      if (accept("[")) {
        node = subscript(std::move(node));
      } else if (!accept(".")) {
        node = with_arguments(make(Node::call, "", std::move(node)));
      } else if (next().kind == Token::constant) {
        node = make(Node::item, "", std::move(node), primary());
      } else {
        node = make(Node::attribute, expect(Token::name), std::move(node));
      }
    }
    return node;
  }

  Node subscript(Node object) {
    const auto bound = [&] { return sees({":", "]"}) ? constant(Value::none()) : expression(); };
    Node node = make(Node::item, "", std::move(object), bound());
    if (accept(":")) {
      node.kind = Node::slice;
      attach(node, bound());
      attach(node, accept(":") ? bound() : constant(Value::none()));
    }
    expect("]");
    return node;
  }

  Node primary() {
    if (next().kind == Token::constant) {
      return constant(tokens_[at_++].value);
    }
    if (sees({"true", "True", "false", "False", "none", "None"})) {
      const char first = tokens_[at_++].text[0];
      return constant(first == 'n' || first == 'N' ? Value::none()
                                                   : Value::boolean(first == 't' || first == 'T'));
    }
    if (!sees({"(", "[", "{"})) {
      return make(Node::variable, expect(Token::name));
    }
    const char open = tokens_[at_++].text[0];
    Node node = make(open == '(' ? Node::tuple : open == '[' ? Node::list : Node::dict, "");
    each_until(open == '('   ? ")"
               : open == '[' ? "]"
                             : "}",
               [&] {
                 attach(node, expression());
                 if (open == '{') {
                   expect(":");
                   attach(node, expression());
                 }
               });
    const bool is_bracket =
        open == '(' && node.children.size() == 1 && tokens_[at_ - 2].text != ",";
    return std::move(is_bracket ? node.children[0] : node);
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int nesting_ = 0;
  int scopes_ = 0;
  bool is_in_loop_ = false;
};

}  // namespace

Node parse_template(std::string_view source) { return Parser(source).run(); }

}  // namespace vitpar::chat
