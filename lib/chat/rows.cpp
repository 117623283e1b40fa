// Encodes the three forms of a row: a conversation, two texts, or ids with their labels.

#include "rows.h"

#include <fmt/format.h>

#include <mutex>

#include "io/json_fields.h"
#include "value.h"
#include "vitpar/core/span.h"

namespace vitpar::chat {

struct RowEncoder::LazyChat {
  std::function<ChatTemplate()> open;
  std::mutex mutex;
  std::optional<Chat> chat;
};

namespace {

// Encodes the text whole, and marks each token that holds a byte of an answer.
Passage marked(const data::Tokenizer& tokenizer, std::string_view text,
               const std::vector<Span>& answers) {
  Passage passage;
  // The ids of the text up to an edge of an answer: some that are settled, and then the others.
  std::vector<std::pair<size_t, data::Tokenizer::Ids>> edges;
  size_t done = 0;
  for (const Span answer : answers) {
    for (const int64_t edge : {answer.begin, answer.end}) {
      const std::string_view before = text.substr(done, edge - done);
      const size_t cut = tokenizer.last_cut(before);
      tokenizer.append(before.substr(0, cut), passage.ids);
      edges.emplace_back(passage.ids.size(), data::Tokenizer::Ids());
      tokenizer.append(before.substr(cut), edges.back().second);
      done += cut;
    }
  }
  tokenizer.append(text.substr(done), passage.ids);
  passage.is_trained.resize(passage.ids.size());
  size_t begin = 0;
  for (size_t i = 0; i < edges.size(); ++i) {
    const auto& [settled, others] = edges[i];
    const size_t same =
        std::ranges::mismatch(others, std::span(passage.ids).subspan(settled)).in1 - others.begin();
    const size_t end =
        std::min(settled + same + (same < others.size() ? 1 : 0), passage.ids.size());
    for (size_t at = begin; i % 2 == 1 && at < end; ++at) {
      passage.is_trained[at] = true;
    }
    begin = settled + same;
  }
  return passage;
}

bool is_blank(const nlohmann::ordered_json& text) {
  return !text.is_string() || stripped(text.get_ref<const std::string&>(), true, false).empty();
}

// A mask that the row lacks is true everywhere.
std::vector<bool> mask_of(const nlohmann::json& row, const char* key, size_t size) {
  const auto& bits = io::json_list(row, key);
  require(bits.empty() || bits.size() == size, "it has ", size, " input_ids, and its ", key,
          " has ", bits.size(), " values");
  std::vector<bool> mask(size, true);
  for (size_t i = 0; i < bits.size(); ++i) {
    require(bits[i].is_boolean() || bits[i] == 0 || bits[i] == 1, "its ", key,
            " must hold only 0 and 1");
    mask[i] = bits[i].is_boolean() ? bits[i].get<bool>() : bits[i] == 1;
  }
  return mask;
}

Passage labelled(const nlohmann::json& row, int64_t vocab_size) {
  const auto& ids = io::json_list(row, "input_ids");
  const auto& labels = io::json_list(row, "labels");
  require(labels.size() == ids.size(), "it has ", ids.size(), " input_ids and ", labels.size(),
          " labels; give a label for each id, unshifted, and -100 where there is no loss");
  const auto attends = mask_of(row, "attention_mask", ids.size());
  // TRL takes the loss only where these two have a 1.
  const auto is_completion = mask_of(row, "completion_mask", ids.size());
  const auto is_assistant = mask_of(row, "assistant_masks", ids.size());
  Passage passage;
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto id = io::json_as<int32_t>(ids[i], "input_ids");
    const auto label =
        is_completion[i] && is_assistant[i] ? io::json_as<int32_t>(labels[i], "labels") : kNoLabel;
    require(label == kNoLabel || (label >= 0 && label < vocab_size), "its label ", label,
            " is neither -100 nor a token; the ids are below ", vocab_size);
    if (!attends[i]) {
      require(label == kNoLabel, "a label must be -100 where attention_mask is 0");
      continue;
    }
    require(passage.ids.empty() || attends[i - 1], "its attention_mask has a 0 between two 1s");
    if (label != kNoLabel && label != id && !passage.ids.empty()) {
      passage.other_labels.emplace_back(passage.ids.size(), label);
    }
    passage.ids.push_back(id);
    passage.is_trained.push_back(label != kNoLabel);
  }
  return passage;
}

}  // namespace

int32_t Passage::label(int64_t position) const {
  const auto other =
      std::ranges::lower_bound(other_labels, position, {}, &std::pair<int32_t, int32_t>::first);
  return !is_trained[position]                                     ? kNoLabel
         : other != other_labels.end() && other->first == position ? other->second
                                                                   : ids[position];
}

void Passage::cut(int64_t length) {
  int64_t size = std::min(length, this->length()) + 1;
  while (size > 0 && !is_trained[size - 1]) {
    --size;
  }
  ids.resize(size);
  ids.shrink_to_fit();
  is_trained.resize(size);
}

RowEncoder::RowEncoder(std::shared_ptr<const data::Tokenizer> tokenizer, int64_t vocab_size,
                       std::optional<int64_t> eod, std::function<ChatTemplate()> open_template)
    : tokenizer_(std::move(tokenizer)),
      vocab_size_(vocab_size),
      eod_(eod),
      chat_(std::make_shared<LazyChat>(std::move(open_template))) {}

const RowEncoder::Chat& RowEncoder::chat() const {
  const std::lock_guard lock(chat_->mutex);
  if (!chat_->chat) {
    const ChatTemplate format = chat_->open();
    chat_->chat = Chat{format, format.ending(*tokenizer_)};
  }
  return *chat_->chat;
}

Passage RowEncoder::encode_text(const std::string& prompt, const std::string& completion) const {
  require(!stripped(completion, true, false).empty(), "it has no answer: its completion is empty");
  require(eod_.has_value(), "the tokenizer has no token to end a completion with; give --eod-id");
  const std::string text = prompt + completion;
  Passage passage = marked(*tokenizer_, text, {{std::ssize(prompt), std::ssize(text)}});
  if (passage.ids.empty() || passage.ids.back() != *eod_) {
    passage.ids.push_back(static_cast<int32_t>(*eod_));
    passage.is_trained.push_back(true);
  }
  const auto& prefix = tokenizer_->info().prefix;
  passage.ids.insert(passage.ids.begin(), prefix.begin(), prefix.end());
  passage.is_trained.insert(passage.is_trained.begin(), prefix.size(), false);
  return passage;
}

// Each answer follows the very text that the model would be given when it is asked for that answer.
// Answers share a passage for as long as each such text continues the last.
std::vector<Passage> RowEncoder::encode_conversation(const Conversation& conversation) const {
  const auto& [format, ending] = chat();
  const auto& messages = conversation.variables["messages"];
  std::vector<Passage> passages;
  std::string text;
  std::vector<Span> answers;
  bool says_something = false;
  for (const size_t i : conversation.answers) {
    const auto& message = messages[i];
    says_something =
        says_something || message.contains("tool_calls") || !is_blank(message["content"]);
    auto [prompt, answer] = exchange_at(format, conversation.variables, i);
    require_tools_in(prompt, conversation.variables);
    answer.resize(answer.size() - (answer.ends_with(ending.surplus) ? ending.surplus.size() : 0));
    require(!answer.empty(), "the chat template writes nothing for message ", i + 1);
    if (!prompt.starts_with(text)) {
      passages.push_back(marked(*tokenizer_, text, std::exchange(answers, {})));
    }
    text = prompt + answer;
    answers.push_back({std::ssize(prompt), std::ssize(text)});
  }
  require(says_something, "it has no answer: ",
          answers.empty() ? "no assistant's message to train on follows another message"
                          : "the assistant's messages are empty");
  passages.push_back(marked(*tokenizer_, text, answers));
  return passages;
}

Row RowEncoder::encode(const data::JsonLine& line) const {
  const auto has = [&](const char* key) { return !io::json_member(line.object, key).is_null(); };
  const bool has_pair = has("prompt") && has("completion");
  if (has("input_ids") && (has("labels") || !(has("messages") || has_pair))) {
    return {Row::Form::tokens, {labelled(line.object, vocab_size_)}};
  }
  if (!has("messages") && !has_pair) {
    require(!has("conversations"),
            "it has ShareGPT's \"conversations\"; rename that to messages, from and value to role "
            "and content, and human and gpt to user and assistant");
    std::string keys;
    for (const auto& item : line.object.items()) {
      keys += keys.size() < 100 ? ", " + io::json_excerpt(item.key()) : "";
    }
    throw InputError(
        fmt::format("a row needs \"messages\", \"prompt\" and \"completion\", or \"input_ids\" and "
                    "\"labels\"; this one {}{}",
                    has("prompt")  ? "has no answer, only "
                    : keys.empty() ? "is empty"
                                   : "has ",
                    keys.erase(0, 2)));
  }
  require(!has("messages") || !has_pair,
          R"(it has both "messages", and "prompt" and "completion"; remove one form)");
  require(tokenizer_ != nullptr, "its text needs a tokenizer; give --tokenizer-type");
  if (has_pair && line.object["prompt"].is_string() && line.object["completion"].is_string()) {
    return {Row::Form::text, {encode_text(line.object["prompt"], line.object["completion"])}};
  }
  const auto lists = has_pair ? std::vector{"prompt", "completion"} : std::vector{"messages"};
  return {Row::Form::conversation, encode_conversation(conversation_of(line, lists))};
}

Row RowEncoder::operator()(const data::JsonLine& line) const {
  for (const char* key : {"messages", "prompt", "completion"}) {
    if (line.object.contains(key)) {
      line.require_whole_letters(key);
    }
  }
  try {
    Row row = encode(line);
    for (Passage& passage : row.passages) {
      for (const int32_t id : passage.ids) {
        require(id >= 0 && id < vocab_size_, "it has the token ", id,
                ", and the model's ids are below ", vocab_size_);
      }
      if (!passage.ids.empty()) {
        passage.is_trained[0] = false;  // nothing comes before it to predict it from
      }
      passage.cut(passage.length());
      passage.line = line.number;
      require(!passage.ids.empty(), "it has no answer: no token after the first has a label");
    }
    return row;
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", line.place, error.what()));
  }
}

}  // namespace vitpar::chat
