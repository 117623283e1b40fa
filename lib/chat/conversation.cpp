// Checks a row's messages, and finds an answer within what the chat template writes.

#include "conversation.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/files.h"
#include "io/json_fields.h"

namespace vitpar::chat {
namespace {

using Json = nlohmann::ordered_json;

// The template runs twice for each answer, over all that comes before it.
constexpr size_t kMostMessages = 1000;

// A template prints tools and their calls with the keys in the file's order.
Json in_file_order(const data::JsonLine& line) {
  Json row = Json::parse(line.text, nullptr, /*allow_exceptions=*/false);
  if (!row.is_discarded()) {
    return row;
  }
  require(line.text.find("\"tool") == std::string_view::npos,
          "a row with tools must be strict JSON, without NaN or Infinity");
  return line.object;
}

// OpenAI's list of parts, which most templates of text models would print as a list, or drop.
std::string joined_parts(const Json& parts) {
  std::string text;
  for (const Json& part : parts) {
    require(part.contains("text") && part["text"].is_string(),
            "its content has a part that is not text: ", io::json_excerpt(part));
    text += part["text"].get_ref<const std::string&>();
  }
  return text;
}

void check_message(Json& message) {
  require(message.is_object(), "it is ", io::json_excerpt(message),
          ", where an object with a role and a content is needed");
  require(message.contains("role"), "it has no \"role\"",
          message.contains("from") ? "; rename ShareGPT's from and value to role and content" : "");
  const Json role = message["role"];
  require(role == "system" || role == "user" || role == "assistant" || role == "tool", "its role ",
          io::json_excerpt(role), " is unknown; the roles are system, user, assistant and tool");
  const Json weight = message.value("weight", Json());
  require(weight.is_null() || weight == 0 || weight == 1, "its weight must be 0 or 1");
  const Json train = message.value("train", Json());
  require(train.is_null() || train.is_boolean(), "its \"train\" must be true or false");
  const Json calls = message.value("tool_calls", Json());
  require(calls.is_null() || calls.is_array(), "its tool_calls must be a list");
  if (calls.empty()) {  // some templates only ask whether the key is there
    message.erase("tool_calls");
  }
  const Json content = message.value("content", Json());
  const bool has_parts = content.is_array() && !content.empty() && content[0].contains("type");
  if (has_parts && (role != "tool" || content[0]["type"] == "text")) {
    message["content"] = joined_parts(content);
  } else if (content.is_null()) {
    require(!calls.empty(), "it has no \"content\"");
  } else {
    require(content.is_string() || role == "tool", "its content is ", io::json_excerpt(content),
            ", where a string is needed");
  }
}

// Tables store a column of free-form objects as JSON text.
Json unpacked(const Json& row, const char* key) {
  Json value = row.value(key, Json());
  if (!value.is_string()) {
    return value;
  }
  io::parse_json(fmt::format("its \"{}\"", key), value.get_ref<const std::string&>());
  return Json::parse(value.get_ref<const std::string&>(), nullptr, /*allow_exceptions=*/false);
}

bool is_answer(const Json& message) {
  return message["role"] == "assistant" && message.value("weight", Json()) != 0 &&
         message.value("train", Json()) != Json(false);
}

// Returns the name of a tool or of a call, or null.
Json function_name(const Json& item) {
  const Json& function = item.contains("function") ? item["function"] : item;
  return function.contains("name") ? function["name"] : Json();
}

void require_calls_in(const std::string& answer, const Json& message) {
  for (const Json& call : message.value("tool_calls", Json::array())) {
    const Json name = function_name(call);
    require(name.is_string(), "a tool call has no name");
    require(answer.find(name.get<std::string>()) != std::string::npos,
            "the chat template does not write tool_calls; put the calls in the content");
  }
}

// Some data sets keep the system prompt beside the messages.
void add_system_prompt(const Json& system, Json& messages) {
  require(system.is_null() || system.is_string(), "its \"system\" must be a string");
  if (system.is_null() || system.get_ref<const std::string&>().empty()) {
    return;
  }
  if (messages.empty() || messages[0]["role"] != "system") {
    messages.insert(messages.begin(), Json::object({{"role", "system"}, {"content", system}}));
  }
  require(messages[0]["content"] == system,
          "its \"system\" differs from its system message; keep one of them");
}

}  // namespace

Conversation conversation_of(const data::JsonLine& line, const std::vector<const char*>& keys) {
  const Json row = in_file_order(line);
  Json messages = Json::array();
  for (const char* key : keys) {
    require(row[key].is_array(), "its \"", key, "\" is ", io::json_excerpt(row[key]),
            keys.size() == 1
                ? ", where a list is needed"
                : "; prompt and completion must be two strings, or two lists of messages");
    messages.insert(messages.end(), row[key].begin(), row[key].end());
  }
  require(messages.size() <= kMostMessages, "it has ", messages.size(),
          " messages, and a row may have ", kMostMessages);
  for (size_t i = 0; i < messages.size(); ++i) {
    try {
      check_message(messages[i]);
    } catch (const InputError& error) {
      throw InputError(fmt::format("message {}: {}", i + 1, error.what()));
    }
  }
  add_system_prompt(row.value("system", Json()), messages);
  // Nobody asks for an opening message.
  const size_t first_answer = std::max<size_t>(messages.size() - row[keys.back()].size(), 1);
  std::vector<size_t> answers;
  for (size_t i = first_answer; i < messages.size(); ++i) {
    if (is_answer(messages[i])) {
      answers.push_back(i);
    }
  }
  Json conversation = unpacked(row, "chat_template_kwargs");
  require(conversation.is_null() || conversation.is_object(),
          "its \"chat_template_kwargs\" must be an object");
  for (const char* key : {"tools", "documents"}) {
    if (Json list = unpacked(row, key); !list.is_null() && list != Json::array()) {
      require(list.is_array(), "its \"", key, "\" must be a list");
      conversation[key] = std::move(list);
    }
  }
  conversation["messages"] = std::move(messages);
  return {std::move(conversation), std::move(answers)};
}

void require_tools_in(const std::string& prompt, const Json& conversation) {
  for (const Json& tool : conversation.value("tools", Json::array())) {
    const Json name = function_name(tool);
    require(!name.is_string() || prompt.find(name.get<std::string>()) != std::string::npos,
            "the chat template does not write its tools; describe them in a system message");
  }
}

Exchange exchange_at(const ChatTemplate& format, Json conversation, size_t index) {
  Json& messages = conversation["messages"];
  const Json message = messages[index];
  messages.erase(messages.begin() + static_cast<std::ptrdiff_t>(index), messages.end());
  const auto render_both = [&] {
    Exchange both{format.render(conversation, true)};
    messages.push_back(message);
    both.answer = format.render(conversation, false);
    messages.erase(index);
    return both;
  };
  Exchange exchange = render_both();
  if (exchange.answer.starts_with(exchange.prompt)) {
    exchange.answer.erase(0, exchange.prompt.size());
    require_calls_in(exchange.answer, message);
    return exchange;
  }

  // The answer has changed what comes before it, as where Mistral moves the system prompt. Only the
  // two texts after the last message are compared, and a mark shows where that ends.
  constexpr std::string_view kMark = "\uFDD2";
  constexpr const char* kLost = "the answer cannot be found in what the chat template writes";
  Json& content = messages.back()["content"];
  require(content.is_string(), kLost);
  content.get_ref<std::string&>() += kMark;
  Exchange tails = render_both();
  for (std::string* tail : {&tails.prompt, &tails.answer}) {
    require(tail->find(kMark) != std::string::npos, kLost);
    tail->erase(0, tail->rfind(kMark) + kMark.size());
  }
  size_t common = std::ranges::mismatch(tails.prompt, tails.answer).in1 - tails.prompt.begin();
  while (common > 0 && (tails.answer[common] & 0xC0) == 0x80) {
    --common;
  }
  require(exchange.prompt.ends_with(tails.prompt), kLost);
  exchange.prompt.resize(exchange.prompt.size() - tails.prompt.size() + common);
  exchange.answer = tails.answer.substr(common);
  require_calls_in(exchange.answer, message);
  return exchange;
}

}  // namespace vitpar::chat
