#include "vitpar/data/preprocess.h"

#include <catch2/generators/catch_generators.hpp>
#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <csignal>

#include "checks.h"
#include "support/process.h"
#include "support/scratch.h"
#include "vitpar/core/random.h"
#include "vitpar/data/ahead.h"
#include "vitpar/data/tokens.h"

namespace vitpar::data {
namespace {

using checks::says;

// Bytes, then "ab", " ab", "  " and "abab", and an added token.
nlohmann::json small_bpe() {
  auto file = nlohmann::json::parse(Tokenizer::open()->to_json());
  file["model"]["merges"] = {"a b", "Ġ ab", "Ġ Ġ", "ab ab"};
  file["model"]["vocab"].update({{"ab", 256}, {"Ġab", 257}, {"ĠĠ", 258}, {"abab", 259}});
  file["added_tokens"].push_back({{"id", 70000}, {"content", "<|endoftext|>"}});
  return file;
}

std::shared_ptr<const Tokenizer> open_json(const nlohmann::json& file) {
  const test::Scratch scratch;
  return Tokenizer::open({"HFTokenizer", scratch.write("tokenizer.json", file.dump())});
}

// The .idx, then the .bin.
std::string preprocessed(const std::string& name, const std::string& bytes, int workers = 2) {
  const test::Scratch scratch;
  const auto prefixes = preprocess(*Tokenizer::open(), {.inputs = {scratch.write(name, bytes)},
                                                        .output_prefix = scratch / "new/out",
                                                        .eod = 0,
                                                        .workers = workers});
  return test::read_file(prefixes.at(0) + ".idx") + test::read_file(prefixes.at(0) + ".bin");
}

std::string gzipped(const std::string& bytes) {
  const test::Scratch scratch;
  gzFile file = gzopen((scratch / "a").c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  return test::read_file(scratch / "a");
}

TEST_CASE("BPE merges by rank, within words, and keeps added tokens whole", "[data]") {
  const auto tokenizer = open_json(small_bpe());
  CHECK(tokenizer->encode("ababab abab   a<|endoftext|>") ==
        Tokenizer::Ids{259, 256, 257, 256, 258, ' ', 'a', 70000});
  CHECK(tokenizer->info().eod == 70000);
  CHECK(tokenizer->encode(std::string(1'000'000, ' ')).size() == 500'000);
  CHECK_THAT(checks::refusal([&] { tokenizer->encode("a\xFF"); }), says("not UTF-8"));
}

TEST_CASE("A text decodes to itself, and keeps its ids where it is cut", "[data]") {
  const auto tokenizer = open_json(small_bpe());
  const std::array parts{"a", "b", "ab", " ",        "  ", "\n",           "'s",
                         "7", ".", "é",  "\xC2\xA0", "語", "<|endoftext|>"};
  const Random random(4, "texts");
  int cuts = 0;
  for (uint64_t draw = 0; draw < 300; ++draw) {
    std::string text;
    for (uint64_t i = 0; i < 20; ++i) {
      text += parts[random.bits(draw, i) % parts.size()];
    }
    const auto ids = tokenizer->encode(text);
    CHECK(tokenizer->decode(std::vector<int64_t>(ids.begin(), ids.end())) == text);
    const size_t cut = tokenizer->last_cut(text.substr(0, random.bits(draw, 99) % text.size()));
    auto joined = tokenizer->encode(text.substr(0, cut));
    tokenizer->append(text.substr(cut), joined);
    CHECK(joined == ids);
    cuts += cut > 0 ? 1 : 0;
  }
  CHECK(cuts > 50);
}

TEST_CASE("What is wrong with a tokenizer.json is named", "[data]") {
  const auto [change, cause] = GENERATE(table<std::string, std::string>({
      {R"({"model": {"type": "Guess"}})", "model \"Guess\""},
      {R"({"pre_tokenizer": {"type": "Metaspace"}})", "lacks the key replacement"},
      {R"({"normalizer": {"type": 7}})", "type cannot be 7"},
      {R"({"added_tokens": [{"id": 2000000000, "content": "x"}]})", "the id 2000000000"},
      {R"({"model": 2746})", "not a tokenizer.json"},
      {R"({"model": {"merges": ["x y"]}})", "'xy'"},
      {R"({"model": {"vocab": {"ab": -1}}})", "the id -1"},
      {R"({"model": null})", "not a tokenizer.json"},
  }));
  auto file = small_bpe();
  file.merge_patch(nlohmann::json::parse(change));
  CHECK_THAT(checks::refusal([&] { open_json(file); }), says("tokenizer.json: ") && says(cause));
  const test::Scratch scratch;
  CHECK_THAT(checks::refusal([&] {
               Tokenizer::open({"GPTSentencePieceTokenizer", scratch.write("a", file.dump())});
             }),
             says("not a SentencePiece model"));
}

TEST_CASE("Files as people save them give the clean file's tokens", "[data]") {
  const std::string lines = "{\"text\": \"one\"}\n{\"id\": 2, \"text\": \"t\\nwo é\"}\n";
  const std::string clean = preprocessed("a.jsonl", lines);
  CHECK(clean.ends_with(std::string("o\0n\0e\0\0\0t\0\n\0w\0o\0 \0\xC3\0\xA9\0\0\0", 24)));
  CHECK(preprocessed("A.JSONL.GZ", gzipped(lines)) == clean);
  CHECK(preprocessed("part-00000", lines) == clean);
  CHECK(preprocessed("a.jsonl", R"({"text": "one", "a": [NaN, -Infinity], "b": "\ud83d\\ud83d"})"
                                "\n"
                                R"({"\ude00": Infinity, "text": "t\nwo \u00e9"})") == clean);
  CHECK(preprocessed("a.jsonl", R"({"text": "NaN \ud83d\ude42 \ufffd", "a": "\ud83d"})") ==
        preprocessed("a.txt", "NaN 🙂 \uFFFD"));
  CHECK(preprocessed("a.jsonl.txt", lines) == clean);
  CHECK(preprocessed("a.json",
                     "\xEF\xBB\xBF{\"text\": \"one\"}\r\n\r\n  \r\n{\"text\": \"\"}\r\n{\"text\": "
                     "\"t\\nwo \\u00e9\"}") == clean);
  CHECK(preprocessed("a.txt", "\xEF\xBB\xBFx\r\ny\rz") ==
        preprocessed("a.jsonl", R"({"text": "x\ny\nz"})"));
}

TEST_CASE("The output is in the order of the input, for any number of workers", "[data]") {
  std::string lines;
  std::string ids;
  for (int i = 0; i < 60'000; ++i) {
    lines += concat("{\"text\": \"", i, "\"}\r\n");
    for (const char digit : std::to_string(i) + '\0') {
      ids += {digit, '\0'};
    }
  }
  const bool in_order = preprocessed("a.jsonl", lines, GENERATE(1, 5)).ends_with(ids);
  CHECK(in_order);
}

TEST_CASE("A long text is encoded in parts to the ids of the whole", "[data]") {
  const test::Scratch scratch;
  const auto tokenizer = open_json(small_bpe());
  std::string text;
  for (uint64_t i = 0; i < 900'000; ++i) {
    text += "ab \n"[Random(5, "").bits(0, i) % 4];
  }
  text += "<|endoftext|>";
  const auto prefixes = preprocess(*tokenizer, {{scratch.write("a.txt", text)}, scratch / "out"});
  const auto ids = tokenizer->encode(text);
  const TokenData data(
      {.paths = prefixes, .split = "1", .seq_length = std::ssize(ids) - 1, .tokenizer = tokenizer});
  CHECK(data.read(Split::train, 0, 1).flatten().equal(at::tensor(ids, at::kInt).to(at::kLong)));
  CHECK_THAT(describe_tokens(prefixes[0]),
             says("32 bits") && says("documents   1\n") && says("largest id  70000"));
}

TEST_CASE("A bad line is named, and the earlier output stays", "[data]") {
  const auto [line, cause] = GENERATE(table<std::string, std::string>({
      {"{\"text\": \"cut", "is not JSON"},
      {"[1]", "holds array"},
      {R"({"body": "a"})", "such as body"},
      {R"({"text": null})", "holds null"},
      {R"({"text": "cut \ud83d"})", "half of a surrogate pair"},
      {R"({"text": NaN})", "holds number"},
      {concat("{\"a\": ", std::string(100'000, '[')), "deep"},
      {"{\"text\": \"\xE9\"}", "not UTF-8"},
  }));
  const test::Scratch scratch;
  std::string lines;
  for (int i = 0; i < 30'000; ++i) {
    lines += "{\"text\": \"good\"}\n";
  }
  const auto earlier = scratch.write("out/a_text_document.bin", "earlier");
  const PreprocessOptions options{
      .inputs = {scratch.write("in.jsonl", lines + line + "\n" + lines)},
      .output_prefix = scratch / "out/a",
      .workers = 3};
  CHECK_THAT(checks::refusal([&] { preprocess(*Tokenizer::open(), options); }),
             says("in.jsonl, line 30001") && says(cause));
  CHECK(test::read_file(earlier) == "earlier");
  CHECK(std::ranges::distance(std::filesystem::directory_iterator(scratch / "out")) == 1);
}

TEST_CASE("A folder's own end token ends a document", "[data]") {
  const test::Scratch scratch;
  auto file = small_bpe();
  file["added_tokens"] = {{{"id", 260}, {"content", "<|endoftext|>"}},
                          {{"id", 261}, {"content", "<|im_end|>"}}};
  const auto json = scratch.write("model/tokenizer.json", file.dump());
  const auto eod_of = [](const std::string& path) {
    return Tokenizer::open({"HFTokenizer", path})->info().eod;
  };
  CHECK(eod_of(json.parent_path()) == 260);
  scratch.write("model/config.json", R"({"eos_token_id": [7, 260]})");
  CHECK(eod_of(json.parent_path()) == 7);
  scratch.write("model/tokenizer_config.json", R"({"eos_token": "<|im_end|>"})");
  CHECK(eod_of(json.parent_path()) == 261);
  CHECK(eod_of(json) == 261);
  const auto kept = Tokenizer::open({"HFTokenizer", json.parent_path()})->info().file;
  CHECK(eod_of(scratch.write("alone/tokenizer.json", kept)) == 261);
}

TEST_CASE("The tokenizer is recorded for the token files that it wrote", "[data]") {
  const test::Scratch scratch;
  const auto tokenizer = open_json(small_bpe());
  const auto input = scratch.write("a.txt", "ab abab");
  const std::string prefix =
      preprocess(*tokenizer, {.inputs = {input}, .output_prefix = scratch / "a", .eod = 9}).at(0);
  REQUIRE(recorded_tokenizer(prefix) != nullptr);
  CHECK(recorded_tokenizer(prefix)->encode("abab") == Tokenizer::Ids{259});
  CHECK(recorded_eods({prefix}) == std::set<int64_t>{9});
  CHECK(recorded_tokenizer(prefix, tokenizer) == tokenizer);
  CHECK(recorded_tokenizer(prefix, Tokenizer::open())->info().file == tokenizer->info().file);
  CHECK(recorded_tokenizer(scratch / "none") == nullptr);

  SECTION("another tool replaces the ids with as many others") {
    std::string ids = test::read_file(prefix + ".bin");
    ++ids[0];
    scratch.write("a_text_document.bin", ids);
    CHECK(recorded_tokenizer(prefix) == nullptr);
  }
  SECTION("the record is damaged") {
    scratch.write("a_text_document.tokenizer", test::read_file(prefix + ".tokenizer") + " ");
    CHECK_THAT(checks::refusal([&] { recorded_tokenizer(prefix); }), says(".tokenizer is damaged"));
  }
}

TEST_CASE("A signal ends preprocess while it waits for a pipe", "[data]") {
  const int signal_number = GENERATE(SIGTERM, SIGINT);
  const test::Scratch scratch;
  const std::string pipe = scratch / "pipe";
  REQUIRE(::mkfifo(pipe.c_str(), 0600) == 0);
  test::Process process({test::program("vitpar"), "preprocess", "--tokenizer-type", "Byte",
                         "--input", pipe, "--output-prefix", scratch / "out/a"});
  int writer = -1;
  for (int tries = 0; writer < 0 && tries < 12'000; ++tries) {  // until it has a reader
    ::usleep(10'000);
    writer = ::open(pipe.c_str(), O_WRONLY | O_NONBLOCK);
  }
  REQUIRE(::write(writer, "some", 4) == 4);
  ::kill(process.id(), signal_number);
  CHECK(process.wait() == 1);
  ::close(writer);
  CHECK_THAT(process.errors(), says("stopped by a signal"));
  CHECK(std::filesystem::is_empty(scratch / "out"));
}

TEST_CASE("Values made ahead arrive in any order, with their own errors", "[data]") {
  Ahead<int64_t> squares(
      [](int64_t i) {
        require(i != 3 && i < 8, "no ", i);
        return i * i;
      },
      8, GENERATE(0, 3));
  for (const int64_t i : {0, 1, 2, 7, 4, 4}) {
    CHECK(squares.take(i) == i * i);
  }
  CHECK_THROWS_WITH(squares.take(3), "no 3");
}

}  // namespace
}  // namespace vitpar::data
