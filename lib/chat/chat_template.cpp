// Finds a model's chat template and special tokens, and passes it what transformers does.

#include "chat_template.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>

#include "data/tokenizer_arguments.h"
#include "data/unicode.h"
#include "io/files.h"
#include "io/json_fields.h"
#include "jinja.h"

namespace vitpar::chat {

struct ChatTemplate::State {
  std::map<std::string, Node> templates;  // "default", and perhaps "tool_use"
  Value::Entries variables;
  std::tm now{};
};

namespace {

constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr size_t kLargestTemplate = size_t{1} << 20;

// The templates by their names. transformers prefers the Jinja file to the config's.
std::map<std::string, std::string> sources_in(const data::TokenizerFolder& folder) {
  if (folder.has(kTemplateFile)) {
    return {{"default", folder.read(kTemplateFile)}};
  }
  return io::reading_file(folder.path_of(data::kTokenizerConfig), [&] {
    const auto config = folder.read_object(data::kTokenizerConfig);
    std::map<std::string, std::string> sources;
    if (const auto& one = io::json_member(config, "chat_template"); one.is_string()) {
      sources["default"] = one;
      return sources;
    }
    for (const auto& named : io::json_list(config, "chat_template")) {
      sources[io::json_field<std::string>(named, "name")] =
          io::json_field<std::string>(named, "template");
    }
    return sources;
  });
}

Node parse_source(const std::string& source) {
  require(source.size() <= kLargestTemplate, "the chat template has over 1 MiB");
  require(data::find_invalid_utf8(source) == std::string::npos, "the chat template is not UTF-8");
  try {
    return parse_template(source);
  } catch (const InputError& error) {
    throw InputError(fmt::format("the chat template's {}; give another with --chat-template",
                                 data::printable(error.what())));
  }
}

// bos_token, eos_token and the like.
Value::Entries special_tokens(const data::TokenizerFolder& folder, const std::string& source,
                              const data::Tokenizer& tokenizer) {
  auto arguments = data::read_tokenizer_arguments(folder);
  auto& options = arguments.options;
  const auto is_missed = [&](std::string_view role) {
    return source.find(role) != std::string::npos && !options.contains(role);
  };
  if (std::string unused;
      std::ranges::any_of(data::kTokenRoles, is_missed) &&
      data::build_by_class(folder, "tokenizer.json", arguments, unused).is_null()) {
    // No folder came with the tokenizer, so only the tokenizer itself can tell.
    const auto& info = tokenizer.info();
    if (info.prefix.size() == 1) {
      options.emplace("bos_token", tokenizer.name_of(info.prefix[0]));
    }
    if (info.eod) {
      options.emplace("eos_token",
                      info.type == "Byte" ? std::string(1, '\0') : tokenizer.name_of(*info.eod));
    }
  }
  Value::Entries tokens;
  for (const std::string_view role : data::kTokenRoles) {
    if (const auto& token = io::json_member(options, role); !token.is_null()) {
      tokens.emplace_back(role, Value::text(data::content_of_token(token)));
    }
  }
  for (const auto& [name, text] : arguments.own_token_names) {
    put(tokens, name, Value::text(text));
  }
  return tokens;
}

std::tm time_of(const std::string& date) {
  std::tm time{};
  const std::time_t seconds = std::time(nullptr);
  if (date.empty()) {
    localtime_r(&seconds, &time);
    return time;
  }
  strptime(date.c_str(), "%Y-%m-%d", &time);
  timegm(&time);  // fills in the day of the week, and moves a day that does not exist
  require(
      fmt::format("{:04}-{:02}-{:02}", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday) == date,
      "--chat-date ", date, " is not a date such as 2025-01-31");
  return time;
}

// transformers drops a message's null values, and knows three names for its reasoning.
Value message_value(const nlohmann::ordered_json& message) {
  Value::Entries entries;
  for (const auto& [key, value] : message.items()) {
    if (!value.is_null()) {
      entries.emplace_back(key, Value::from_json(value));
    }
  }
  for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
    if (const auto found = message.find(key); found != message.end() && !found->is_null()) {
      put(entries, "reasoning_content", Value::from_json(*found));
      if (std::ranges::count(entries, "thinking", &Value::Entries::value_type::first) == 0) {
        entries.emplace(entries.begin(), "thinking", Value::from_json(*found));
      }
      break;
    }
  }
  return Value::mapping(std::move(entries));
}

}  // namespace

std::optional<ChatTemplate> ChatTemplate::among(const Files& files,
                                                const data::Tokenizer& tokenizer,
                                                const ChatOptions& options) {
  const data::TokenizerFolder folder(files);
  const auto sources = sources_in(folder);
  if (sources.empty()) {
    return std::nullopt;
  }
  require(sources.contains("default"),
          "none of the model's chat templates is named default; give one with --chat-template");
  auto state = std::make_shared<State>();
  std::string all;
  for (const auto& [name, source] : sources) {
    if (name == "default" || name == "tool_use") {
      state->templates[name] = parse_source(source);
      all += source;
    }
  }
  require(tokenizer.info().type != "GPTSentencePieceTokenizer" ||
              (all.find("bos_token") == std::string::npos &&
               all.find("eos_token") == std::string::npos),
          "the chat template writes special tokens, which a SentencePiece model reads as plain "
          "text; give the model's folder, with --tokenizer-type HFTokenizer");
  state->variables = special_tokens(folder, all, tokenizer);
  state->variables.insert(state->variables.end(),
                          {{"tools", Value::none()}, {"documents", Value::none()}});
  if (!options.variables.empty()) {
    io::parse_json("--chat-template-kwargs", options.variables);
    const auto object = nlohmann::ordered_json::parse(options.variables, nullptr, false);
    require(object.is_object(),
            R"(--chat-template-kwargs must be a JSON object, such as {"enable_thinking": false})");
    for (const auto& [key, value] : object.items()) {
      put(state->variables, key, Value::from_json(value));
    }
  }
  state->now = time_of(options.date);
  return ChatTemplate(std::move(state));
}

void ChatTemplate::replace(Files& files, const std::string& path) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  const std::string text = is_folder ? "" : io::read_file(path);
  std::string source;
  if (is_folder || path.ends_with(".json")) {
    source = io::reading_file(path, [&] {
      return sources_in(is_folder ? data::TokenizerFolder(std::filesystem::path(path))
                                  : data::TokenizerFolder(Files{{data::kTokenizerConfig, text}}));
    })["default"];
  } else {
    source = io::TextReader(path).read_all();
  }
  require(source.find("messages") != std::string::npos, "--chat-template ", path,
          " holds no chat template");
  parse_source(source);
  std::erase_if(files, [](const auto& file) { return file.first.starts_with("chat_template."); });
  files[kTemplateFile] = source;
  // Some programs would prefer the config's old template to the new file.
  if (const auto config = files.find(data::kTokenizerConfig); config != files.end()) {
    io::parse_json(config->first, config->second);
    if (auto object = nlohmann::ordered_json::parse(config->second, nullptr, false);
        object.is_object() && object.erase("chat_template") > 0) {
      config->second = object.dump(2) + "\n";
    }
  }
}

std::string ChatTemplate::render(const nlohmann::ordered_json& conversation, bool prompts) const {
  try {
    Value::Entries variables = state_->variables;
    for (const auto& [key, value] : conversation.items()) {
      Value::Items messages;
      if (key == "messages") {
        std::ranges::transform(value, std::back_inserter(messages), message_value);
      }
      put(variables, key,
          key == "messages" ? Value::sequence(std::move(messages)) : Value::from_json(value));
    }
    put(variables, "add_generation_prompt", Value::boolean(prompts));
    const bool uses_tools = state_->templates.contains("tool_use") &&
                            !conversation.value("tools", nlohmann::ordered_json()).is_null();
    return render_template(state_->templates.at(uses_tools ? "tool_use" : "default"),
                           std::move(variables), state_->now);
  } catch (const InputError& error) {
    throw InputError(fmt::format("the chat template fails at {}", data::printable(error.what())));
  }
}

ChatTemplate::Ending ChatTemplate::ending(const data::Tokenizer& tokenizer) const {
  constexpr std::string_view kAnswer = "Xanswer";
  std::string text;
  try {
    text = render(nlohmann::ordered_json::parse(R"({"messages": [{"role": "user", "content": "?"},
                      {"role": "assistant", "content": "Xanswer"}]})"),
                  false);
  } catch (const InputError&) {  // it may still take the conversations that it is meant for
    return {};
  }
  if (text.find(kAnswer) == std::string::npos) {
    return {};
  }
  text.erase(0, text.rfind(kAnswer));
  data::Tokenizer::Ids ids;
  tokenizer.append(text, ids);
  for (const int32_t id : ids) {
    const std::string name = tokenizer.name_of(id);
    const bool looks_special = name.size() > 2 && ((name.front() == '<' && name.back() == '>') ||
                                                   (name.front() == '[' && name.back() == ']'));
    if (const size_t at = text.find(name); looks_special && at != std::string::npos) {
      return {id, text.substr(at + name.size())};
    }
  }
  return {};
}

}  // namespace vitpar::chat
