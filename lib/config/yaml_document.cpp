// Checks that a settings file holds exactly one YAML document, which is a mapping.

#include <yaml-cpp/eventhandler.h>

#include <sstream>
#include <utility>

#include "text_places.h"
#include "yaml_text.h"

namespace vitpar::config {
namespace {

// Accepts one mapping, with any empty documents around it. yaml-cpp starts a new document at any
// text that follows the previous one, and loops for ever if it cannot parse that text.
class DocumentGuard final : public YAML::EventHandler {
 public:
  explicit DocumentGuard(std::string_view text) : text_(text) {}

  void OnDocumentStart(const YAML::Mark& mark) override {
    const bool has_moved = mark.pos > start_.pos;
    start_ = mark;
    awaits_root_ = true;
    const std::string_view rest = from_place(text_, mark.pos);
    is_marked_ = has_moved && (rest.starts_with("---") || rest.starts_with("..."));
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {
    if (!is_marked_) {
      see(start_, /*is_mapping=*/false);
    }
    awaits_root_ = false;
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t /*anchor*/) override { see(mark, false); }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                const std::string& /*value*/) override {
    see(mark, false);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/,
                       YAML::anchor_t /*anchor*/, YAML::EmitterStyle::value /*style*/) override {
    see(mark, false);
  }
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {
    see(mark, true);
  }
  void OnMapEnd() override {}

 private:
  void see(const YAML::Mark& mark, bool is_mapping) {
    if (!std::exchange(awaits_root_, false)) {
      return;
    }
    if (std::exchange(has_settings_, true)) {
      throw YAML::ParserException(
          mark, is_marked_ ? "a second document starts here; give each a file of its own"
                           : "there is more after the end of the settings; remove it, or mend "
                             "the brackets or the indents above it");
    }
    if (!is_mapping) {
      throw YAML::ParserException(
          mark, "expected settings such as `num-layers: 4`, with a space after the colon");
    }
  }

  std::string_view text_;
  YAML::Mark start_ = YAML::Mark::null_mark();
  bool awaits_root_ = false;
  bool is_marked_ = false;  // whether the document starts with --- or ...
  bool has_settings_ = false;
};

}  // namespace

YAML::Node load_only_mapping(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  DocumentGuard guard(text);
  while (parser.HandleNextDocument(guard)) {
  }
  const auto documents = YAML::LoadAll(text);
  const auto mapping = std::ranges::find_if(documents, &YAML::Node::IsMap);
  return mapping == documents.end() ? YAML::Node() : *mapping;
}

}  // namespace vitpar::config
