#pragma once

// The prompts of `vitpar generate`: from flags, from files and through a chat template.

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <vector>

#include "chat/chat_template.h"
#include "generation_plan.h"

namespace vitpar::train {

struct Prompt {
  std::string text;  // with --chat, as the template has written it
  std::vector<int64_t> ids;
  uint64_t seed = 0;
};

// Makes prompts for one model. The settings and the tokenizer must outlive it.
class Prompter {
 public:
  // With --chat, it makes the plan stop where the template ends an assistant's turn.
  Prompter(const config::Settings& flags, const checkpoint::Info& info,
           const data::Tokenizer& tokenizer, int64_t vocab_size, GenerationPlan& plan);

  // Returns the prompts of --prompt, and then those of --prompt-file. If neither is given, that is
  // the start of a document, or with --chat nothing.
  std::vector<Prompt> given() const;

  // `conversation` has "messages", and may have "tools". --system goes before them.
  Prompt of_conversation(nlohmann::ordered_json conversation) const;

 private:
  Prompt of_text(const std::string& text) const;
  Prompt of_row(const std::string& line) const;
  void read_file(const std::string& path, std::vector<Prompt>& prompts) const;
  Prompt checked(std::string text, std::vector<int64_t> ids) const;
  void stop_at_end_of_turn(GenerationPlan& plan) const;

  const config::Settings& flags_;
  const data::Tokenizer& tokenizer_;
  int64_t vocab_size_;
  std::optional<int64_t> start_;
  std::optional<chat::ChatTemplate> template_;
};

inline nlohmann::ordered_json chat_message(const char* role, const std::string& content) {
  return {{"role", role}, {"content", content}};
}

}  // namespace vitpar::train
