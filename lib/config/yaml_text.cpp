// Finds common YAML mistakes in the source text, such as unclosed quotes, and says how to fix them.

#include "yaml_text.h"

#include <fmt/format.h>
#include <yaml-cpp/depthguard.h>

#include <algorithm>
#include <set>
#include <sstream>
#include <utility>

#include "io/files.h"
#include "schema.h"
#include "text_places.h"

namespace vitpar::config {
namespace {

// yaml-cpp buffers some hundred bytes for each item within brackets before it parses the first.
constexpr int64_t kMostYamlItems = 1 << 18;

// The offset of the quote that ends the string which starts at `quote`, or the text's size.
size_t closing_quote(std::string_view text, size_t quote) {
  if (text[quote] == '"') {
    return io::end_of_string(text, quote);
  }
  size_t at = text.find('\'', quote + 1);
  while (at != kNowhere && text.substr(at).starts_with("''")) {
    at = text.find('\'', at + 2);
  }
  return std::min(at, text.size());
}

// The first line on which a key or a value opens a quote and does not close it; 0 for none.
int first_open_quote(const std::string& text) {
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    char before = ',';  // the last letter that is not blank
    for (size_t at = 0; at < line.size() && line[at] != '#'; ++at) {
      if ((line[at] == '"' || line[at] == '\'') &&
          std::string_view(":,[{-").find(before) != kNowhere) {
        at = closing_quote(line, at);
        if (at == line.size()) {
          return number;
        }
      }
      before = line[at] == ' ' || line[at] == '\t' ? before : line[at];
    }
  }
  return 0;
}

// Whether a continuation line of a multi-line value starts as a setting would.
bool starts_like_a_setting(std::string_view line) {
  line = from_place(line, line.find_first_not_of(" \t\"'"));
  const bool has_dashes = line.starts_with("--");
  line.remove_prefix(has_dashes ? 2 : 0);
  std::string name(line.substr(0, line.find_first_of(" :=\"'")));
  line = from_place(line, line.find_first_not_of(" \"'", name.size()));
  std::ranges::replace(name, '_', '-');
  return find_option(name) != nullptr &&
         (has_dashes || line.starts_with(':') || line.starts_with('='));
}

// Whether a value looks wrapped by a YAML writer, which indents the later lines beyond the key.
bool is_wrapped_text(std::string_view source, int key_column) {
  std::istringstream lines{std::string(from_place(source, source.find('\n')))};
  for (std::string line; std::getline(lines, line);) {
    const size_t indent = line.find_first_not_of(" \t");
    const bool only_closes = indent + 1 == line.size() && line.back() == source[0];
    if (indent != kNowhere && !only_closes &&
        (std::cmp_less_equal(indent, key_column) || starts_like_a_setting(line))) {
      return false;
    }
  }
  return true;
}

// What usually causes one of yaml-cpp's errors.
std::string usual_cause(const std::string& error) {
  if (error == YAML::ErrorMsg::END_OF_MAP_FLOW || error == YAML::ErrorMsg::END_OF_SEQ_FLOW) {
    return "; is a comma or a closing bracket missing before this?";
  }
  if (error == YAML::ErrorMsg::MAP_VALUE || error == YAML::ErrorMsg::END_OF_MAP) {
    return "; check the indent and the colon of this line and the one before, and put a value "
           "in quotes if it has a colon, a bracket or a quote";
  }
  return error.starts_with(YAML::ErrorMsg::INVALID_ESCAPE) ? "; a backslash is written \\\\" : "";
}

}  // namespace

bool takes_prose(const Entry& entry) {
  const Option* option = find_option(entry.name);
  return option != nullptr && option->values.placeholder == "TEXT";
}

YamlText::YamlText(std::string text, std::string path)
    : text_(std::move(text)), path_(std::move(path)) {
  // yaml-cpp would skip a byte-order mark without counting its bytes in offsets.
  text_.replace(0, text_.starts_with("\xEF\xBB\xBF") ? 3 : 0, "");
  // yaml-cpp takes one control character for the end of the file, and another for a sign of UTF-16.
  const auto control = std::ranges::find_if(
      text_, [](unsigned char letter) { return letter < ' ' && letter != '\t' && letter != '\n'; });
  if (control != text_.end()) {
    throw InputError(fmt::format("{}:{}: the control character 0x{:02X} has no place in settings",
                                 path_, line_at(text_, control - text_.begin()), int{*control}));
  }
  const auto items = std::ranges::count_if(
      text_, [](char letter) { return letter == ',' || letter == '[' || letter == '{'; });
  require(items <= kMostYamlItems, path_, " has ", items,
          " commas and brackets; is it a settings file?");
}

void YamlText::refuse_syntax(int line, const std::string& cause) const {
  // Text pasted from a web page brings these along, and they cause errors on later lines.
  for (const auto& [mark, advice] :
       {std::pair{"```", "remove the ``` of Markdown"},
        {"\u00A0", "there is a no-break space on this line; type an ordinary one"}}) {
    const size_t at = text_.find(mark);
    require(at == kNowhere || line_at(text_, at) > line, path_, ":", line_at(text_, at), ": ",
            advice, " (at line ", line, ": ", cause, ")");
  }
  // An unclosed quote also causes an error on a later line.
  const int quote = first_open_quote(text_);
  require(quote == 0 || quote > line, path_, ":", quote,
          ": a quote is not closed on this line (at line ", line, ": ", cause, ")");
  throw InputError(fmt::format("{}:{}: not YAML or JSON settings: {}{}", path_, line, cause,
                               usual_cause(cause)));
}

YAML::Node YamlText::load() const {
  try {
    return load_only_mapping(text_);
  } catch (const YAML::DeepRecursion& error) {
    refuse_syntax(error.mark.line + 1, "the value is nested too deeply to be a setting");
  } catch (const YAML::Exception& error) {
    refuse_syntax(std::max(error.mark.line, 0) + 1, error.msg);
  }
}

std::string YamlText::place(const YAML::Node& node) const {
  return fmt::format("{}:{}", path_, node.Mark().line + 1);
}

bool YamlText::spells_null(const YAML::Node& node) const {
  // A missing value has the position of whatever follows it.
  const std::string_view rest = from_place(text_, node.Mark().pos);
  return node.IsNull() &&
         io::lower_case(std::string(rest.substr(0, rest.find_first_of(" \t\n,}")))) == "null";
}

// The scalar's source text, with quotes but no anchor or tag. Empty for a block under | or >.
std::string_view YamlText::source_of(const YAML::Node& scalar) const {
  std::string_view rest = from_place(text_, scalar.Mark().pos);
  while (rest.starts_with('&') || rest.starts_with('!') || rest.starts_with('#')) {
    rest = from_place(rest, rest.find_first_of(rest[0] == '#' ? "\n" : kBlanks));
    rest = from_place(rest, rest.find_first_not_of(kBlanks));
  }
  if (rest.starts_with('"') || rest.starts_with('\'')) {
    return rest.substr(0, closing_quote(rest, 0) + 1);
  }
  // Without quotes, only blanks differ between the source and the value.
  const auto is_solid = [](char letter) { return kBlanks.find(letter) == kNowhere; };
  const bool is_block = rest.starts_with('|') || rest.starts_with('>');
  size_t size = 0;
  for (auto left = is_block ? 0 : std::ranges::count_if(scalar.Scalar(), is_solid);
       left > 0 && size < rest.size(); ++size) {
    left -= is_solid(rest[size]) ? 1 : 0;
  }
  return rest.substr(0, size);
}

void YamlText::check_key(const YAML::Node& key, const YAML::Node& value) const {
  // Within braces, what stands between two commas is a key even without a colon.
  const std::string_view source = source_of(key);
  const std::string_view after = from_place(text_, source.data() + source.size() - text_.data());
  if (value.IsNull() && !from_place(after, after.find_first_not_of(kBlanks)).starts_with(':')) {
    require(!key.IsScalar() || !read_number(key.Scalar()), place(key), ": ", key.Scalar(),
            " has no key, since a comma ends a value; write numbers without commas, and "
            "lists within [ ]");
    refuse_syntax(key.Mark().line + 1,
                  "expected `key: value`, with a space after the colon, and with quotes around a "
                  "value that has a comma");
  }
  require(key.IsScalar(), place(key), ": a key must be a name");
  if (source.find('\n') != kNowhere) {
    refuse_syntax(key.Mark().line + 1, "a key runs on into the next line");
  }
}

void YamlText::check_tag(const YAML::Node& node, const Entry& entry) const {
  static const std::set<std::string_view> kPlainTags{"!!str", "!!int", "!!float",       "!!bool",
                                                     "!!seq", "!!map", "!!python/tuple"};
  std::string_view rest = from_place(text_, node.Mark().pos);
  if (rest.starts_with('&')) {
    rest = from_place(rest, rest.find_first_not_of(kBlanks, rest.find_first_of(kBlanks)));
  }
  const std::string_view tag =
      rest.substr(0, rest.starts_with('!') ? rest.find_first_of(kBlanks) : 0);
  require(tag.empty() || kPlainTags.contains(tag), entry.place, ": ", entry.typed,
          " has the YAML tag ", tag,
          ", which vitpar does not follow; if that is a part of the value, put it in quotes");
}

std::string YamlText::word_of(const YAML::Node& scalar, const Entry& entry,
                              const YAML::Node& key) const {
  const std::string_view source = source_of(scalar);
  if (source.empty()) {
    return scalar.Scalar();
  }
  const size_t begin = source.data() - text_.data();
  const bool is_quoted = source[0] == '"' || source[0] == '\'';
  const auto refuse = [&](const auto&... cause) {
    throw InputError(
        fmt::format("{}:{}: {}", path_, line_at(text_, begin), (fmt::to_string(cause) + ...)));
  };
  const Option* option = find_option(entry.name);
  const bool is_prose = takes_prose(entry);
  if (is_quoted && closing_quote(source, 0) == source.size()) {
    refuse("the quote in the value of ", entry.typed, " is never closed; if it is a part of the ",
           "value, put all of that in quotes of the other kind");
  }
  if (source.find('\n') != kNowhere && !(is_prose && is_wrapped_text(source, key.Mark().column))) {
    refuse("the value of ", entry.typed, " runs on to line ", line_at(text_, begin + source.size()),
           is_quoted ? "; close its quote on this line" : "; mend the indent, or a missing comma",
           is_prose ? ", or write a text of several lines under |" : "");
  }
  if (is_prose && from_place(text_, scalar.Mark().pos).starts_with('&')) {
    refuse("YAML takes the first word of ", entry.typed, " for an anchor; put the text in quotes");
  }
  if (is_quoted) {
    return scalar.Scalar();
  }
  // A real comment usually has a space after its #, whereas "issue #5" and "run #2" do not.
  const std::string_view after = from_place(text_, begin + source.size());
  if (after.starts_with(" #") && after.size() > 2 &&
      (is_prose ? kBlanks.find(after[2]) == kNowhere
                : option != nullptr && option->is_path() && is_decimal_digit(after[2]))) {
    refuse("the value of ", entry.typed, " ends at its #; put it in quotes, or a space after ",
           "the # of a comment");
  }
  if (begin >= 2 && text_[begin - 1] == ',' && is_decimal_digit(text_[begin - 2]) &&
      source.size() == 3 && source[0] == '0' && std::ranges::all_of(source, is_decimal_digit)) {
    refuse("a comma cuts a number of ", entry.typed, " in two; write 1000 or 1_000 for 1,000");
  }
  // yaml-cpp leaves the tabs before a comment in the value.
  return scalar.Scalar().substr(0, scalar.Scalar().find_last_not_of(kBlanks) + 1);
}

}  // namespace vitpar::config
