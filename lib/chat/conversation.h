#pragma once

// The conversation in a row of JSON Lines, as fine-tuning and generation both read it.

#include <string>
#include <vector>

#include "chat_template.h"
#include "data/input_chunks.h"

namespace vitpar::chat {

struct Conversation {
  // What `ChatTemplate::render` takes: the checked messages, the tools and the row's variables.
  nlohmann::ordered_json variables;
  // The indices of the assistant's messages that are to be trained on.
  std::vector<size_t> answers;
};

// Joins the lists of messages under `keys`. The answers are those of the last list.
Conversation conversation_of(const data::JsonLine& line, const std::vector<const char*>& keys);

// What the model is given when it is asked for a message, and what it is to write.
struct Exchange {
  std::string prompt, answer;
};
Exchange exchange_at(const ChatTemplate& format, nlohmann::ordered_json conversation, size_t index);

// Throws if the prompt that a template has written for the conversation lacks its tools.
void require_tools_in(const std::string& prompt, const nlohmann::ordered_json& conversation);

}  // namespace vitpar::chat
