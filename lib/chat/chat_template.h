#pragma once

// A model's chat template, which writes a conversation as transformers' apply_chat_template does.

#include <nlohmann/json.hpp>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/data/tokenizer.h"

namespace vitpar::chat {

struct ChatOptions {
  std::string variables;  // a JSON object of values for the template, such as enable_thinking
  std::string date;       // what strftime_now sees, as YYYY-MM-DD; empty for the present time
};

// Copies share the parsed template, and any thread may render. A template that vitpar cannot
// reproduce, or one that refuses a conversation, throws an InputError that names the cause.
class ChatTemplate {
 public:
  // A Hugging Face folder's small files by their names, such as a checkpoint's companions.
  using Files = std::map<std::string, std::string>;

  // Returns nullopt if the files hold no template.
  static std::optional<ChatTemplate> among(const Files& files, const data::Tokenizer& tokenizer,
                                           const ChatOptions& options = {});

  // Replaces the template among `files` by the one at `path`, which is a Jinja file, a
  // tokenizer_config.json or a Hugging Face folder.
  static void replace(Files& files, const std::string& path);

  // `conversation` is an object with "messages", and optionally "tools" and other variables. With
  // `prompts`, the text ends with the opening of the assistant's next turn.
  std::string render(const nlohmann::ordered_json& conversation, bool prompts) const;

  // How an assistant's turn ends: with which special token, and with what text after that token.
  struct Ending {
    std::optional<int32_t> token;
    std::string surplus;
  };
  Ending ending(const data::Tokenizer& tokenizer) const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace vitpar::chat
