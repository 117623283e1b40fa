// Merges a folder's vocabulary, added tokens and BOS and EOS settings into one tokenizer.json.

#include "tokenizer_folder.h"

#include <set>

#include "io/files.h"
#include "stages.h"
#include "tokenizer_arguments.h"

namespace vitpar::data {
namespace {

// A folder may have a tokenizer.json for each version of transformers, such as tokenizer.4.0.json.
std::string json_name_of(const nlohmann::json& options) {
  std::string latest;
  for (const auto& name : io::json_list(options, "fast_tokenizer_files")) {
    const auto text = io::json_as<std::string>(name, "fast_tokenizer_files");
    latest = is_tokenizer_file(text) && text < "tokenizer.6" ? std::max(latest, text) : latest;
  }
  return latest.empty() ? "tokenizer.json" : latest;
}

// Numbers added tokens as the `tokenizers` package does: whatever id a file states, a new token
// gets the next one.
class TokenNumbering {
 public:
  explicit TokenNumbering(const nlohmann::json& model)
      : ids_(stages::vocabulary_of(model)), next_(std::ssize(io::json_member(model, "vocab"))) {}

  int64_t size() const { return next_; }

  void add(nlohmann::json token) {
    const auto content = io::json_field<std::string>(token, "content");
    if (!content.empty()) {
      const int32_t id = ids_.try_emplace(content, static_cast<int32_t>(next_)).first->second;
      next_ = std::max(next_, int64_t{id} + 1);
      token["special"] = token["special"] == true || io::json_field(added_[id], "special", false);
      added_[id] = std::move(token);
    }
  }

  std::optional<int32_t> id_of(const nlohmann::json& token) const {
    const auto found = token.is_null() ? ids_.end() : ids_.find(content_of_token(token));
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  bool has_added(const nlohmann::json& token) const {
    return added_.contains(id_of(token).value_or(-1));
  }

  nlohmann::json list() const {
    auto tokens = nlohmann::json::array();
    for (const auto& [id, token] : added_) {
      tokens.push_back(token);
      tokens.back()["id"] = id;
    }
    return tokens;
  }

 private:
  stages::Vocabulary ids_;
  int64_t next_;
  std::map<int32_t, nlohmann::json> added_;
};

void add_folder_tokens(const TokenizerArguments& arguments, TokenNumbering& numbering) {
  std::vector<nlohmann::json> special;
  for (const std::string_view role : kTokenRoles) {
    if (const auto& token = io::json_member(arguments.options, role); !token.is_null()) {
      special.push_back(token);
    }
  }
  std::ranges::copy(arguments.own_tokens, std::back_inserter(special));
  std::set<std::string> named;
  std::ranges::transform(special, std::inserter(named, named.end()), content_of_token);
  const char* extra = arguments.options.contains(kExtraTokens) ? kExtraTokens : kOlderExtraTokens;
  std::ranges::copy(io::json_list(arguments.options, extra), std::back_inserter(special));

  std::vector<nlohmann::json> fresh;
  std::set<std::string> listed;
  for (const auto& [id, token] : arguments.added_tokens) {
    listed.insert(content_of_token(token));
    fresh.push_back(token);
  }
  std::set<nlohmann::json> seen;
  for (const auto& token : special) {
    if (!listed.contains(content_of_token(token)) && !numbering.has_added(token) &&
        seen.insert(token.is_string() ? token : flagged_token(token, false)).second) {
      fresh.push_back(token);
    }
  }
  for (const auto& token : fresh) {
    numbering.add(flagged_token(token, named.contains(content_of_token(token))));
  }
  for (size_t i = 0; arguments.resets_special && i < special.size(); ++i) {
    numbering.add(flagged_token(content_of_token(special[i]), true));
  }
}

// The post-processor that puts these tokens, which may be null, before and after a text.
nlohmann::json template_of(const std::array<nlohmann::json, 2>& ends,
                           const TokenNumbering& numbering) {
  nlohmann::json step{{"type", "TemplateProcessing"}, {"special_tokens", nlohmann::json::object()}};
  const auto around = [&](const char* text, int type) {
    auto items = nlohmann::json::array();
    items.push_back({{"Sequence", {{"id", text}, {"type_id", type}}}});
    for (const bool is_start : {true, false}) {
      const auto& token = ends[is_start ? 0 : 1];
      if (const auto id = numbering.id_of(token)) {
        const std::string name = content_of_token(token);
        const nlohmann::json item{{"SpecialToken", {{"id", name}, {"type_id", type}}}};
        items.insert(is_start ? items.begin() : items.end(), item);
        step["special_tokens"][name] = {{"id", name},
                                        {"ids", nlohmann::json::array({*id})},
                                        {"tokens", nlohmann::json::array({name})}};
      }
    }
    return items;
  };
  const auto single = around("A", 0);
  auto pair = around("B", 1);
  pair.insert(pair.begin(), single.begin(), single.end());
  step.update({{"single", single}, {"pair", pair}});
  return step;
}

// The folder's eos_token or, if it names none, the model's first end token.
std::optional<int32_t> end_token_of(const TokenizerFolder& folder, const nlohmann::json& options,
                                    const TokenNumbering& numbering) {
  if (const auto id = numbering.id_of(io::json_member(options, "eos_token"))) {
    return id;
  }
  const auto config = folder.read_object("config.json");
  const auto& ids = io::json_member(config, "eos_token_id");
  const auto& first = ids.empty() ? ids : ids.front();
  return first.is_number_unsigned() && first < numbering.size()
             ? std::optional(first.get<int32_t>())
             : std::nullopt;
}

}  // namespace

bool TokenizerFolder::has(const std::string& name) const {
  std::error_code ignored;
  return files_.contains(name) || (is_on_disk_ && exists(path_ / name, ignored));
}

std::string TokenizerFolder::read(const std::string& name) const {
  require(is_on_disk_ || files_.contains(name), "there is no ", name);
  return files_.contains(name) ? files_.at(name) : io::read_file(path_of(name));
}

nlohmann::json TokenizerFolder::read_object(const std::string& name) const {
  auto object = has(name) ? io::parse_json(path_of(name), read(name)) : nlohmann::json::object();
  require(object.is_object(), path_of(name), " holds ", object.type_name(),
          " data, where an object is needed");
  return object;
}

bool is_tokenizer_file(const std::string& name) {
  const std::set<std::string> others{kTokenizerConfig,    "special_tokens_map.json",
                                     "added_tokens.json", "spiece.model",
                                     "tiktoken.model",    "vocab.json",
                                     "merges.txt",        "vocab.txt"};
  return (name.starts_with("tokenizer.") && name.find('/') == std::string::npos) ||
         others.contains(name);
}

std::shared_ptr<const Tokenizer> open_tokenizer_folder(const TokenizerFolder& folder) {
  TokenizerArguments arguments = read_tokenizer_arguments(folder);
  auto& options = arguments.options;
  const std::string json_name =
      io::reading_file(folder.path_of(kTokenizerConfig), [&] { return json_name_of(options); });
  std::string source;
  auto file = build_by_class(folder, json_name, arguments, source);
  if (file.is_null()) {
    return nullptr;
  }
  const std::string text = io::reading_file(source, [&] {
    TokenNumbering numbering(file["model"]);
    for (const auto& token : io::json_list(file, "added_tokens")) {
      numbering.add(flagged_token(token, false));
    }
    add_folder_tokens(arguments, numbering);
    file["added_tokens"] = numbering.list();
    if (arguments.around) {
      file["post_processor"] = template_of(*arguments.around, numbering);
    }
    file["truncation"] = file["padding"] = nullptr;
    file["model"][kFolderFacts] = {
        {"eod", end_token_of(folder, options, numbering).value_or(-1)},
        {"split_special_tokens", io::json_field(options, "split_special_tokens", false)}};
    return file.dump();
  });
  return open_json_tokenizer(source, text);
}

std::shared_ptr<const Tokenizer> open_lone_json(const std::filesystem::path& path) {
  auto tokenizer = open_json_tokenizer(path, io::read_file(path));
  const auto options = read_tokenizer_arguments(TokenizerFolder(path.parent_path())).options;
  const auto& token = io::json_member(options, "eos_token");
  for (int64_t id = 0; !token.is_null() && id < tokenizer->info().vocab_size; ++id) {
    if (id != tokenizer->info().eod && tokenizer->name_of(id) == content_of_token(token)) {
      auto file = io::parse_json(path, tokenizer->info().file);
      file["model"][kFolderFacts]["eod"] = id;
      return open_json_tokenizer(path, file.dump());
    }
  }
  return tokenizer;
}

}  // namespace vitpar::data
