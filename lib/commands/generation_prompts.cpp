// Reads and encodes the prompts of `vitpar generate`, and finds where a chat template ends a turn.

#include "generation_prompts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "chat/conversation.h"
#include "data/token_file.h"
#include "data/unicode.h"
#include "io/files.h"
#include "io/json_fields.h"
#include "tasks/sample_text.h"
#include "translate/stored.h"

namespace vitpar::train {
namespace {

using OrderedJson = nlohmann::ordered_json;

// Returns what the template writes between an answer and the next question, such as "\nUser:".
std::string text_between_turns(const chat::ChatTemplate& chat) {
  const std::string answer = "VitparAnswer";
  const std::string question = "VitparQuestion";
  const auto messages =
      OrderedJson::array({chat_message("user", "Hello"), chat_message("assistant", answer),
                          chat_message("user", question)});
  std::string text;
  try {
    text = chat.render({{"messages", messages}}, /*prompts=*/false);
  } catch (const InputError&) {  // it may still take the conversations that it is meant for
    return "";
  }
  const size_t begin = text.find(answer);
  const size_t end = text.find(question, begin);
  if (end == std::string::npos) {
    return "";
  }
  text = text.substr(begin + answer.size(), end - begin - answer.size());
  return text.substr(0, text.size() - data::trailing_space(text));
}

}  // namespace

Prompter::Prompter(const config::Settings& flags, const checkpoint::Info& info,
                   const data::Tokenizer& tokenizer, int64_t vocab_size, GenerationPlan& plan)
    : flags_(flags), tokenizer_(tokenizer), vocab_size_(vocab_size), start_(plan.start) {
  if (!flags.chat) {
    for (const char* flag : {"system", "chat-template", "chat-template-kwargs", "chat-date"}) {
      require(!config::is_given(flags, flag), "--", flag, " needs --chat");
    }
    return;
  }
  auto files = info.companions;
  if (flags.chat_template) {
    chat::ChatTemplate::replace(files, *flags.chat_template);
  }
  // A model that was fine-tuned with variables expects the prompts that they give.
  const auto trained_with = built_in_settings(info).chat_template_kwargs;
  template_ =
      chat::ChatTemplate::among(files, tokenizer,
                                {flags.chat_template_kwargs.value_or(trained_with.value_or("")),
                                 flags.chat_date.value_or("")});
  require(template_.has_value(),
          "--chat needs a chat template, and this model has none; name one with --chat-template, "
          "or leave out --chat to continue a text");
  stop_at_end_of_turn(plan);
}

void Prompter::stop_at_end_of_turn(GenerationPlan& plan) const {
  const std::optional<int64_t> marker = template_->ending(tokenizer_).token;
  for (const auto& id : {marker, tokenizer_.info().eod}) {
    if (id && *id < vocab_size_ && std::ranges::count(plan.ends, *id) == 0) {
      plan.ends.push_back(*id);
    }
  }
  if (const std::string text = marker ? "" : text_between_turns(*template_); !text.empty()) {
    plan.stops.cut.push_back(text);
  }
}

std::vector<Prompt> Prompter::given() const {
  std::vector<Prompt> prompts;
  prompts.reserve(flags_.prompt.size());
  for (const std::string& text : flags_.prompt) {
    prompts.push_back(of_text(text));
  }
  for (const std::string& path : flags_.prompt_file) {
    read_file(path, prompts);
  }
  if (prompts.empty() && !template_) {
    prompts.push_back(of_text(""));
  }
  return prompts;
}

void Prompter::read_file(const std::string& path, std::vector<Prompt>& prompts) const {
  const std::string text = io::TextReader(path).read_all();
  const bool is_json = data::is_json_lines(path, text);
  const size_t before = prompts.size();
  std::istringstream lines(text);
  std::string line;
  for (int64_t number = 1; std::getline(lines, line); ++number) {
    if (data::leading_space(line) == line.size()) {
      continue;
    }
    try {
      prompts.push_back(is_json ? of_row(line) : of_text(line));
    } catch (const InputError& cause) {
      throw InputError(fmt::format("cannot use line {} of {}: {}", number, path, cause.what()));
    }
  }
  require(prompts.size() > before, path, " has no prompt");
}

Prompt Prompter::of_row(const std::string& line) const {
  // This also refuses the nesting that would overflow the stack of `conversation_of`.
  const nlohmann::json row = io::parse_json("it", line);
  require(row.is_object(), "each line of JSON Lines must be one object");
  const auto has = [&](const char* key) { return !io::json_member(row, key).is_null(); };
  require(std::ranges::count_if(std::array{"prompt", "messages", "input_ids"}, has) == 1,
          "it needs exactly one of the keys prompt, messages and input_ids");
  Prompt prompt;
  if (has("input_ids")) {
    std::vector<int64_t> ids;
    for (const auto& id : io::json_list(row, "input_ids")) {
      ids.push_back(io::json_as<int64_t>(id, "input_ids"));
    }
    prompt = checked("", std::move(ids));
    prompt.text = tokenizer_.decode(prompt.ids);
  } else if (has("prompt") && !row["prompt"].is_array()) {
    prompt = of_text(io::json_field<std::string>(row, "prompt"));
  } else {
    require(template_.has_value(), "it is a conversation, which needs --chat");
    const char* key = has("prompt") ? "prompt" : "messages";
    auto conversation = chat::conversation_of({.text = line, .object = row}, {key}).variables;
    const auto& messages = conversation["messages"];
    require(!messages.empty(), "its messages must be a list of at least one");
    require(messages.back()["role"] != "assistant",
            "its last message is the assistant's, so there is nothing to answer; leave that out");
    prompt = of_conversation(std::move(conversation));
  }
  prompt.seed = io::json_field(row, "seed", prompt.seed);
  return prompt;
}

Prompt Prompter::of_text(const std::string& text) const {
  if (template_) {
    data::require_utf8(text);
    return of_conversation({{"messages", OrderedJson::array({chat_message("user", text)})}});
  }
  return checked(text, tasks::encode_prompt(tokenizer_, text, vocab_size_, start_));
}

Prompt Prompter::of_conversation(OrderedJson conversation) const {
  OrderedJson& messages = conversation["messages"];
  if (flags_.system && messages[0]["role"] != "system") {
    data::require_utf8(*flags_.system);
    messages.insert(messages.begin(), chat_message("system", *flags_.system));
  }
  std::string text = template_->render(conversation, /*prompts=*/true);
  chat::require_tools_in(text, conversation);
  data::Tokenizer::Ids ids;
  tokenizer_.append(text, ids);
  return checked(std::move(text), {ids.begin(), ids.end()});
}

Prompt Prompter::checked(std::string text, std::vector<int64_t> ids) const {
  require(!ids.empty(), "the prompt has no token");
  for (const int64_t id : ids) {
    require(id >= 0 && id < vocab_size_, "the prompt has the token ", id,
            ", and the model's are from 0 to ", vocab_size_ - 1);
  }
  return {std::move(text), std::move(ids), static_cast<uint64_t>(flags_.seed)};
}

}  // namespace vitpar::train
