// `vitpar generate`: loads a model, continues prompts or holds a conversation, and prints the texts
// as they grow.

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <iostream>

#include "commands.h"
#include "data/unicode.h"
#include "generation_plan.h"
#include "generation_prompts.h"
#include "process/machine.h"
#include "train/agreement.h"
#include "translate/data.h"
#include "translate/stored.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/models/generate.h"
#include "vitpar/translate/run.h"

namespace vitpar::train {
namespace {

double seconds_after(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// A model may emit any bytes, and JSON and tokenizers take only UTF-8.
std::string as_valid_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const auto [code, size] = data::first_letter(bytes);
    text += code < 0 ? "\uFFFD" : bytes.substr(0, size);
    bytes.remove_prefix(size);
  }
  return text;
}

// What the model adds to one prompt.
struct Continuation {
  const Prompt& prompt;
  int64_t most_tokens;
  TextStream stream;
  std::vector<int64_t> ids;
  std::string_view finish;  // why the text has ended; empty while it grows
  std::chrono::steady_clock::time_point started;
  bool is_announced = false;
};

// Continues prompts by a plan. Their texts are printed in order, and the first that has not ended
// is printed as it grows.
class Writer {
 public:
  Writer(const models::Gpt& model, const data::Tokenizer& tokenizer, const GenerationPlan& plan,
         const config::Settings& flags)
      : generator_(model, {.batch = flags.inference_max_requests}),
        tokenizer_(tokenizer),
        plan_(plan),
        flags_(flags) {}

  // Returns the text that was added to the last prompt.
  std::string write(std::span<const Prompt> prompts) {
    texts_.clear();
    texts_.reserve(prompts.size());  // the requests refer to them
    printed_ = 0;
    std::vector<models::Request> requests;
    for (const Prompt& prompt : prompts) {
      if (std::ssize(prompt.ids) > plan_.context) {
        std::cerr << fmt::format("{} has {} tokens, and the model sees the last {}\n",
                                 name_of(texts_.size(), prompts.size()), prompt.ids.size(),
                                 plan_.context);
      }
      // An answer is a text of its own, which does not start with a word's leading space.
      const auto before = flags_.chat ? std::vector<int64_t>() : prompt.ids;
      texts_.push_back(
          {prompt, plan_.tokens_after(std::ssize(prompt.ids)), {tokenizer_, before, plan_.stops}});
      requests.push_back(request_for(texts_.back()));
    }
    const auto started = std::chrono::steady_clock::now();
    for (const auto& added : generator_.generate(requests)) {
      tokens_ += std::ssize(added);
    }
    seconds_ += seconds_after(started);
    return as_valid_utf8(texts_.back().stream.text());
  }

  std::string speed() const {
    return fmt::format("{} new tokens in {:.3f} s: {:.1f} tokens/s\n", tokens_, seconds_,
                       tokens_ > 0 ? static_cast<double>(tokens_) / seconds_ : 0);
  }

 private:
  static std::string name_of(size_t index, size_t count) {
    return count > 1 ? fmt::format("prompt {}", index + 1) : "the prompt";
  }

  models::Request request_for(Continuation& text) {
    const auto adjust = [this, &text](std::span<const int64_t> ids, std::span<double> logits) {
      if (text.ids.empty()) {
        text.started = std::chrono::steady_clock::now();
      }
      plan_.adjust(ids, std::ssize(text.prompt.ids), logits);
    };
    const auto is_complete = [this, &text](std::span<const int64_t> ids) {
      add(ids.back(), text);
      print();
      return !text.finish.empty();
    };
    return {text.prompt.ids,
            {.tokens = text.most_tokens,
             .context = plan_.context,
             .temperature = plan_.samples ? 1.0 : 0.0,
             .seed = text.prompt.seed,
             .adjust = adjust,
             .is_complete = is_complete}};
  }

  void add(int64_t id, Continuation& text) const {
    text.ids.push_back(id);
    if (std::ranges::count(plan_.ends, id) > 0) {
      text.finish = "end";
    } else if (text.stream.add(id)) {
      text.finish = "stop";
    } else if (std::ssize(text.ids) == text.most_tokens) {
      text.finish = "length";
    } else if (seconds_after(text.started) > plan_.max_seconds) {
      text.finish = "time";
    }
    if (!text.finish.empty()) {
      text.stream.finish();
    }
  }

  void print() {
    for (; printed_ < texts_.size(); ++printed_) {
      Continuation& text = texts_[printed_];
      if (flags_.jsonl) {
        print_row(text);
      } else {
        print_text(text);
      }
      if (text.finish.empty()) {
        break;
      }
    }
    if (!std::cout.flush()) {
      throw Error("cannot write to standard output");
    }
  }

  void print_text(Continuation& text) const {
    if (!std::exchange(text.is_announced, true)) {
      if (texts_.size() > 1) {
        std::cout << fmt::format("{}==> prompt {} <==\n", printed_ > 0 ? "\n" : "", printed_ + 1);
      }
      std::cout << (flags_.chat ? "" : data::printable(text.prompt.text));
    }
    std::cout << data::printable(text.stream.take()) << (text.finish.empty() ? "" : "\n");
    if (flags_.chat && text.finish == "length") {
      std::cerr << fmt::format("the answer was cut after {} tokens; see --max-new-tokens\n",
                               text.most_tokens);
    }
  }

  static void print_row(const Continuation& text) {
    if (!text.finish.empty()) {
      const nlohmann::ordered_json row{{"prompt", as_valid_utf8(text.prompt.text)},
                                       {"text", as_valid_utf8(text.stream.text())},
                                       {"finish", text.finish},
                                       {"prompt_ids", text.prompt.ids},
                                       {"ids", text.ids}};
      std::cout << row.dump() << '\n';
    }
  }

  models::Generator generator_;
  const data::Tokenizer& tokenizer_;
  const GenerationPlan& plan_;
  const config::Settings& flags_;
  std::vector<Continuation> texts_;
  size_t printed_ = 0;  // how many of them are out in full
  int64_t tokens_ = 0;
  double seconds_ = 0;
};

// Returns the next line of standard input that is not blank, or nothing at its end.
std::optional<std::string> next_question() {
  std::string line;
  do {
    std::cerr << (isatty(STDIN_FILENO) != 0 ? "> " : "");
    if (!std::getline(std::cin, line)) {
      return std::nullopt;
    }
    line.erase(0, line.starts_with("\xEF\xBB\xBF") ? 3 : 0);
    if (line.ends_with('\r')) {
      line.pop_back();
    }
    data::require_utf8(line);
  } while (data::leading_space(line) == line.size());
  return line;
}

void converse(const Prompter& prompter, const GenerationPlan& plan, Writer& writer) {
  // The oldest turns make room for an answer, so that the system message stays in view.
  const int64_t limit = std::min(plan.context, plan.max_length.value_or(plan.context));
  const int64_t longest = limit - std::min(plan.max_new_tokens, limit / 2);
  auto messages = nlohmann::ordered_json::array();
  for (uint64_t turn = 0; const auto question = next_question(); ++turn) {
    messages.push_back(chat_message("user", *question));
    Prompt prompt = prompter.of_conversation({{"messages", messages}});
    while (std::ssize(prompt.ids) > longest && messages.size() > 1) {
      std::cerr << "the conversation outgrows the context, so its oldest turn is left out\n";
      messages.erase(messages.begin(), messages.begin() + 2);
      prompt = prompter.of_conversation({{"messages", messages}});
    }
    prompt.seed += turn;
    messages.push_back(chat_message("assistant", writer.write({&prompt, 1})));
  }
}

std::shared_ptr<const data::Tokenizer> generation_tokenizer(
    const config::Settings& settings, const checkpoint::Checkpoint& checkpoint) {
  require(settings.tokenizer_type ||
              !(settings.vocab_file || settings.merge_file || settings.tokenizer_model),
          "a tokenizer's files need a --tokenizer-type; leave them out to use the checkpoint's");
  const auto stored = tokenizer_of(checkpoint.info());
  auto tokenizer = settings.tokenizer_type ? open_tokenizer(settings) : stored;
  require(tokenizer != nullptr, checkpoint.path().string(),
          " has no tokenizer; name the one of its data with --tokenizer-type");
  if (const auto difference = stored && stored != tokenizer
                                  ? data::first_difference(*tokenizer, *stored)
                                  : std::nullopt) {
    throw InputError(
        fmt::format("this is not the checkpoint's tokenizer: its {}; without a tokenizer's flags, "
                    "the checkpoint's is used",
                    *difference));
  }
  return tokenizer;
}

}  // namespace

void generate_command(const config::Settings& settings) {
  require(settings.load.has_value(), "--load is required; see vitpar generate --help");
  const checkpoint::Checkpoint checkpoint(*settings.load);
  const checkpoint::Info& info = checkpoint.info();
  require(info.program == "gpt" && info.settings.contains("num-layers"), checkpoint.path().string(),
          " does not hold a GPT");
  const auto tokenizer = generation_tokenizer(settings, checkpoint);
  const auto stored = built_in_settings(info);
  const models::GptOptions shape = gpt_options(stored);
  GenerationPlan plan = plan_generation(settings, info, stored, *tokenizer);
  const Prompter prompter(settings, info, *tokenizer, shape.vocab_size, plan);
  const std::vector<Prompt> prompts = prompter.given();
  std::cerr << plan.notes;

  const dist::World world({}, world_options(settings));
  prepare_process(settings, {}, world.device());
  if (const std::string line = agreed_kernels(settings, world); !line.empty()) {
    std::cerr << line << '\n';  // the standard output is for the text alone
  }
  models::Gpt model(
      shape, {.mesh = dist::Mesh(world), .dtype = compute_type(settings), .draws_weights = false});
  model.eval();
  checkpoint.restore(model);

  Writer writer(model, *tokenizer, plan, settings);
  if (prompts.empty()) {
    converse(prompter, plan, writer);
  } else {
    writer.write(prompts);
  }
  std::cerr << (settings.report_speed ? writer.speed() : "");
}

}  // namespace vitpar::train
