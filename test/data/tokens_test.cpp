#include "vitpar/data/tokens.h"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <sys/stat.h>

#include <algorithm>
#include <future>
#include <numeric>
#include <set>

#include "checks.h"
#include "data/token_file.h"
#include "support/scratch.h"
#include "token_files.h"
#include "vitpar/core/random.h"

namespace vitpar::data {
namespace {

using checks::elements_of;
using checks::index_bytes;
using checks::little_endian;
using checks::says;
using Ids = std::vector<int64_t>;
using IdRows = std::vector<Ids>;
using TextRows = std::vector<std::string>;

// The samples of one pass, sorted.
template <typename Row>
std::vector<Row> one_pass(const TokenData& data, Split split) {
  const at::Tensor tokens = data.read(split, 0, data.size(split));
  std::vector<Row> rows;
  for (int64_t i = 0; i < tokens.size(0); ++i) {
    const Ids ids = elements_of<int64_t>(tokens[i]);
    rows.emplace_back(ids.begin(), ids.end());
  }
  std::ranges::sort(rows);
  return rows;
}

std::string token_refusal(const TokenOptions& options) {
  return checks::refusal([&] { one_pass<Ids>(TokenData(options), Split::train); });
}

TokenOptions all_train(const std::string& path, std::optional<int64_t> vocab_size = {}) {
  return {.paths = {path}, .split = "1", .seq_length = 1, .vocab_size = vocab_size};
}

std::string write_corpus(const test::Scratch& scratch, const Ids& lengths, const Ids& ids,
                         int type_code = 8, int token_bytes = 2) {
  scratch.write("corpus.idx", index_bytes(lengths, type_code, token_bytes));
  scratch.write("corpus.bin", little_endian(ids, token_bytes));
  return scratch / "corpus";
}

TEST_CASE("A text splits by position into samples that share one byte", "[data]") {
  const test::Scratch scratch;
  TokenOptions options{.paths = {scratch.write("a.txt", "abcdefghijkl0123\xC3\xA9!?")},
                       .split = "6,3,1",
                       .seq_length = 3};
  CHECK_THAT(token_refusal(options), says("the test split has 2 tokens of") && says("a.txt"));
  options.samples[2] = 0;
  const TokenData data(options);
  CHECK(data.tokenizer()->info().type == "Byte");
  CHECK(data.vocab_size() == 256);
  CHECK(one_pass<std::string>(data, Split::train) == TextRows{"abcd", "defg", "ghij"});

  CHECK(one_pass<std::string>(data, Split::valid) == TextRows{"0123"});

  CHECK(data.size(Split::test) == 0);
  CHECK_THAT(checks::refusal([&] { data.read(Split::test, 0, 1); }), says("no test split"));
}

TEST_CASE("A byte-order mark and line ends do not change a text", "[data]") {
  const test::Scratch scratch;
  const char* text = GENERATE("a\n\n\xC3\xA9\n",
                              "\xEF\xBB\xBF"
                              "a\n\n\xC3\xA9\n",
                              "\xEF\xBB\xBF"
                              "a\r\n\r\n\xC3\xA9\r\n",
                              "a\r\r\xC3\xA9\r");
  const TokenData data({.paths = {scratch.write("a.txt", text)}, .split = "1", .seq_length = 5});
  CHECK(one_pass<Ids>(data, Split::train) == IdRows{{97, 10, 10, 195, 169, 10}});
}

TEST_CASE("What is not a text is refused with its name and the cause", "[data]") {
  using namespace std::string_view_literals;
  const test::Scratch scratch;
  const auto refusal_of = [&](std::string_view bytes) {
    return token_refusal(all_train(scratch.write("a.txt", bytes), 128));
  };
  CHECK_THAT(refusal_of(""), says("a.txt is empty"));
  CHECK_THAT(refusal_of("\xEF\xBB\xBF"), says("a.txt is empty"));
  CHECK_THAT(refusal_of("\x1F\x8B\x08\0\0"sv), says("a.txt: unexpected end of file"));
  CHECK_THAT(token_refusal(all_train(scratch.write("a.jsonl", "{}"))), says("vitpar preprocess"));
  CHECK_THAT(refusal_of("\xFF\xFEh\0i\0"sv), says("a.txt is UTF-16"));
  CHECK_THAT(refusal_of("h\0i\0"sv), says("a.txt has a zero byte at offset 1"));
  CHECK_THAT(refusal_of("a\nb\n\x80"), says("a.txt, line 3: the id 128"));
  CHECK_THAT(token_refusal(all_train(scratch / "absent")), says("no text file"));
  CHECK_THAT(token_refusal(all_train(scratch.path())), says("is a folder"));
  REQUIRE(::mkfifo((scratch / "pipe").c_str(), 0600) == 0);
  CHECK_THAT(token_refusal(all_train(scratch / "pipe")), says("is a pipe"));
}

TEST_CASE("Wrong token options are refused", "[data]") {
  CHECK_THAT(token_refusal({.paths = {"1", "a", "b"}, .seq_length = 4}), says("1 weights in 3"));
  CHECK_THAT(token_refusal({.paths = {"1", "a", "-2", "b"}, .seq_length = 4}), says("weight -2"));
  CHECK_THAT(token_refusal({.seq_length = 4}), says("either"));
  CHECK_THAT(token_refusal({.paths = {"a"}, .seq_length = 4, .mock = true}), says("either"));
  CHECK_THAT(token_refusal({.mock = true}), says("--seq-length 0"));
  CHECK_THAT(token_refusal({.seq_length = 4, .vocab_size = 0, .mock = true}), says("--vocab-size"));
  CHECK_THAT(token_refusal({.split = "0,1", .seq_length = 4, .mock = true}), says("no train"));
}

TEST_CASE("Token files split by sequence, or by position if there is only one", "[data]") {
  const test::Scratch scratch;
  const Ids ids{10, 11, 12, 13, 14, 15, 16, 17, 18, 19};
  const std::string suffix = GENERATE("", ".idx", ".bin");
  const auto open = [&](const Ids& lengths) {
    return TokenData({.paths = {write_corpus(scratch, lengths, ids) + suffix},
                      .split = "1,1",
                      .seq_length = 2,
                      .vocab_size = 20});
  };
  SECTION("several") {
    const TokenData data = open({2, 5, 0, 3});
    CHECK(data.tokenizer() == nullptr);
    const auto rows = one_pass<Ids>(data, Split::train);
    CHECK((rows == IdRows{{10, 11, 12}, {12, 13, 14}, {14, 15, 16}} ||
           rows == IdRows{{12, 13, 14}, {14, 15, 16}, {16, 10, 11}}));
    CHECK(one_pass<Ids>(data, Split::valid) == IdRows{{17, 18, 19}});
    CHECK(data.size(Split::test) == 0);
  }
  SECTION("one") {
    CHECK(one_pass<Ids>(open({10}), Split::valid) == IdRows{{15, 16, 17}, {17, 18, 19}});
  }
}

TEST_CASE("Ids of every integer type read back exactly", "[data]") {
  const test::Scratch scratch;
  const auto [code, bytes, id] = GENERATE(table<int, int, int64_t>(
      {{1, 1, 255}, {2, 1, 127}, {3, 2, 32767}, {8, 2, 65535}, {4, 4, 70000}, {5, 8, 1LL << 33}}));
  const TokenData data(all_train(write_corpus(scratch, {2}, {0, id}, code, bytes), id + 1));
  CHECK(one_pass<Ids>(data, Split::train) == IdRows{{0, id}});
}

TEST_CASE("Errors in token files say where", "[data]") {
  const test::Scratch scratch;
  const std::string prefix = write_corpus(scratch, {2, 0, 3}, {1, 2, 3, 99, 5});
  CHECK_THAT(token_refusal(all_train(prefix)), says("or --vocab-size"));
  CHECK_THAT(token_refusal(all_train(prefix, 99)),
             says("corpus.bin, token 1 of sequence 2: the id 99"));
  write_corpus(scratch, {2}, {1, -1}, 4, 4);
  CHECK_THAT(token_refusal(all_train(prefix, 99)), says("the id -1"));
  write_corpus(scratch, {2}, {1, 2}, 7, 4);
  CHECK_THAT(token_refusal(all_train(prefix, 99)), says("type code 7"));
  write_corpus(scratch, {}, {});
  CHECK_THAT(token_refusal(all_train(prefix, 99)), says("corpus.bin is empty"));
  std::filesystem::remove(scratch / "corpus.idx");
  CHECK_THAT(token_refusal(all_train(prefix + ".bin", 99)), says("corpus.idx: No such file"));
}

TEST_CASE("Truncated and altered token files are refused", "[data]") {
  const test::Scratch scratch;
  const TokenOptions options =
      all_train(write_corpus(scratch, {2, 0, 3}, {1, 2, 3, 4, 5}, 4, 4), 6);
  REQUIRE(token_refusal(options) == "accepted");
  const std::string index = index_bytes({2, 0, 3}, 4, 4);
  const auto check_refused = [&](const char* name, const std::string& bytes) {
    scratch.write(name, bytes);
    CHECK_THAT(token_refusal(options), says(name));
  };
  SECTION("index") {
    for (size_t size = 0; size < index.size(); ++size) {
      check_refused("corpus.idx", index.substr(0, size));
    }
    const Random random(1, "alterations");
    for (size_t at = 0; at < 34 + (3 * 12); ++at) {  // all but the unused document boundaries
      for (const uint64_t flip : {uint64_t{0x80}, 1 + (random.bits(at, 0) % 255)}) {
        CAPTURE(at, flip);
        std::string altered = index;
        altered[at] = static_cast<char>(altered[at] ^ flip);
        check_refused("corpus.idx", altered);
      }
    }
  }
  SECTION("tokens") {
    for (const size_t size : {0, 1, 16, 19, 21, 24}) {
      check_refused("corpus.bin", std::string(size, '\0'));
    }
  }
}

TEST_CASE("Tokens past 4 GiB are read", "[data]") {
  const test::Scratch scratch;
  const int64_t length = 1'500'000'000;
  const std::string prefix = write_corpus(scratch, {length, length, length, 3}, {});
  std::ofstream(prefix + ".bin", std::ios::binary).seekp(6 * length) << little_endian({7, 8, 9}, 2);
  const TokenData data(
      {.paths = {prefix}, .split = "3,1", .seq_length = 1, .samples = {0}, .vocab_size = 10});
  CHECK(one_pass<Ids>(data, Split::valid) == IdRows{{7, 8}, {8, 9}});
  const TokenData far({.paths = {prefix},
                       .split = "3,1",
                       .seq_length = 100000,
                       .samples = {{{}, 0}},
                       .vocab_size = 10});
  CHECK(far.size(Split::train) == 44999);
}

TEST_CASE("Any cut into reads gives the same tokens", "[data]") {
  const test::Scratch scratch;
  Ids ids(40);
  std::iota(ids.begin(), ids.end(), 0);
  TokenOptions options{.split = "1",
                       .seq_length = 3,
                       .samples = {60},
                       .vocab_size = 40,
                       .mock = GENERATE(true, false)};
  if (!options.mock) {
    options.paths = {write_corpus(scratch, {40}, ids)};
  }
  const at::Tensor whole = TokenData(options).read(Split::train, 0, 60);
  const TokenData data(options);
  const Random random(2, "cuts");
  for (int64_t first = 0; first < 50; ++first) {
    const auto count = static_cast<int64_t>(random.bits(first, 0) % 10);
    CHECK(data.read(Split::train, first, count).equal(whole.narrow(0, first, count)));
  }
  options.seed += 1;
  CHECK_FALSE(TokenData(options).read(Split::train, 0, 60).equal(whole));
}

TEST_CASE("Shuffles are NumPy's, documents first", "[data]") {
  // RandomState(1234) shuffles 0 to 9 into 7 2 9 1 0 8 4 5 6 3, and next into 7 3 5 1 4 8 0 2 6 9.
  // The stream is then 7 7 2 2 9 9 and so on, with one more token for the last sample.
  const test::Scratch scratch;
  const Ids ids{0, 0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 8, 9, 9};
  const TokenData data({.paths = {write_corpus(scratch, {2, 2, 2, 3, 2, 2, 2, 2, 2, 2}, ids)},
                        .split = "1",
                        .seq_length = 2,
                        .vocab_size = 10});
  CHECK(elements_of<int64_t>(data.read(Split::train, 0, 10).select(1, 0)) ==
        Ids{5, 1, 8, 2, 0, 6, 7, 9, 4, 3});
}

TEST_CASE("A lengthened run keeps its samples, and a blend its shares", "[data]") {
  const test::Scratch scratch;
  const Random random(3, "corpora");
  const auto draw = GENERATE(range(0, 12));
  const auto text = [&](char first, uint64_t index) {
    std::string letters(20 + random.bits(draw, index) % 200, first);
    for (size_t i = 0; i < letters.size(); ++i) {
      letters[i] = static_cast<char>(first + random.bits(index, i) % 26);
    }
    return scratch.write(concat(index, ".txt"), letters).string();
  };
  const std::array<std::vector<std::string>, 3> lists{
      {{text('a', 0)}, {text('a', 0), text('A', 1)}, {"3", text('a', 0), "1", text('A', 1)}}};
  const auto planned = static_cast<int64_t>(1 + random.bits(draw, 2) % 100);
  TokenOptions options{
      .paths = lists[draw % 3], .split = "1", .seq_length = 7, .samples = {planned}};
  const TokenData first(options);
  options.planned_samples = std::exchange(options.samples[0], 400);
  const TokenData longer(options);
  const at::Tensor all = longer.read(Split::train, 0, 400);
  CHECK(all.narrow(0, 0, planned).equal(first.read(Split::train, 0, planned)));
  CHECK(longer.fingerprint() == first.fingerprint());
  CHECK((draw % 3 != 2 || all.select(1, 0).ge('a').sum().item<int64_t>() == 300));
}

TEST_CASE("Splits may have their own paths, and evaluation sees each sample once", "[data]") {
  const test::Scratch scratch;
  const TokenData data(
      {.split_paths = {{{scratch.write("a", "abcde")},
                        {scratch.write("b", "0123456"), scratch.write("c", "xyz")}}},
       .seq_length = 2,
       .samples = {9, 100}});
  CHECK(data.size(Split::train) == 9);
  CHECK(data.epoch_size(Split::train) == 2);
  CHECK(one_pass<std::string>(data, Split::valid) == TextRows{"012", "234", "456", "xyz"});
  CHECK(data.size(Split::test) == 0);
}

TEST_CASE("Sample tables are cached under all that they depend on", "[data]") {
  const test::Scratch scratch;
  Ids ids(40);
  std::iota(ids.begin(), ids.end(), 0);
  TokenOptions options{.paths = {write_corpus(scratch, {10, 25, 5}, ids)},
                       .split = "1",
                       .seq_length = 3,
                       .samples = {30},
                       .vocab_size = 40};
  const auto check_tables = [&](size_t expected) {
    TokenOptions cached = options;
    cached.cache_path = scratch / "cache";
    std::vector<std::future<at::Tensor>> ranks(3);
    for (auto& rank : ranks) {
      rank = std::async(std::launch::async,
                        [&] { return TokenData(cached).read(Split::train, 0, 30); });
    }
    for (auto& rank : ranks) {
      CHECK(rank.get().equal(TokenData(options).read(Split::train, 0, 30)));
    }
    std::vector<std::filesystem::path> tables;
    for (const auto& entry : std::filesystem::directory_iterator(scratch / "cache")) {
      if (entry.path().extension() == ".table") {
        tables.push_back(entry);
      }
    }
    REQUIRE(tables.size() == expected);
    return tables;
  };
  std::filesystem::resize_file(check_tables(1)[0], 100);
  check_tables(1);
  options.seed += 1;
  check_tables(2);
  options.seq_length = 2;
  check_tables(3);
  options.samples[0] = 300;
  check_tables(4);
  write_corpus(scratch, {25, 10, 5}, ids);
  check_tables(5);
  options.cache_path = "/proc/none";
  CHECK_THAT(token_refusal(options), says("--data-cache-path /proc/none"));
}

TEST_CASE("Large tables go to the user's cache if the data's folder refuses them", "[data]") {
  const test::Scratch scratch;
  const TokenOptions options{.paths = {scratch.write("data/a.txt", "abcdefghijk")},
                             .split = "1",
                             .seq_length = 2,
                             .samples = {4'000'000}};
  scratch.write("data/vitpar-cache", "a file, where not even root can make a folder");
  setenv("XDG_CACHE_HOME", (scratch / "home").c_str(), 1);
  CHECK(TokenData(options).read(Split::train, 3'999'999, 1).numel() == 3);
  unsetenv("XDG_CACHE_HOME");
  CHECK_FALSE(std::filesystem::is_empty(scratch / "home/vitpar"));
}

TEST_CASE("Mock tokens fill the vocabulary and differ between splits", "[data]") {
  const TokenData data({.seq_length = 20, .vocab_size = 3, .mock = true});
  const Ids ids = elements_of<int64_t>(data.read(Split::train, 0, 4));
  CHECK(std::set(ids.begin(), ids.end()) == std::set<int64_t>{0, 1, 2});
  CHECK(one_pass<Ids>(data, Split::valid) != one_pass<Ids>(data, Split::test));
}

}  // namespace
TEST_CASE("the extreme id is the largest, or a negative one, wherever it stands", "[data]") {
  for (int count = 1; count < 70; ++count) {
    for (int place = 0; place < count; ++place) {
      std::vector<int16_t> ids(count, 7);
      ids[place] = 300;
      REQUIRE(data::extreme_among<int16_t>(ids.data(), count) == 300);
      ids[(place + 1) % count] = -2;
      REQUIRE(data::extreme_among<int16_t>(ids.data(), count) == -2);
    }
  }
}

}  // namespace vitpar::data
