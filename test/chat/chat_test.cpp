#include <set>

#include "chat/packing.h"
#include "support/commands.h"
#include "support/models.h"
#include "support/promise.h"
#include "vitpar/config/command.h"

namespace vitpar::test {
namespace {

using data::Split;

constexpr const char* kPlainTemplate =
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}";

std::string times(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) {
    all += text;
  }
  return all;
}

// A row of these roles' first letters and contents, such as {"uHi", "aHello"}.
std::string talk(const std::vector<std::string>& turns) {
  nlohmann::json messages;
  for (const std::string& turn : turns) {
    const char* role = turn[0] == 'u' ? "user" : turn[0] == 'a' ? "assistant" : "system";
    messages.push_back({{"role", role}, {"content", turn.substr(1)}});
  }
  return nlohmann::json{{"messages", messages}}.dump() + "\n";
}

// The flags of a small run on bytes.
std::string on_rows(const Scratch& scratch, const std::string& rows,
                    const std::string& source = kPlainTemplate) {
  return concat(
      "--num-layers 2 --hidden-size 16 --num-attention-heads 4 --seq-length 48 --lr 1e-2 "
      "--position-embedding-type rope --global-batch-size 4 --train-iters 6 --sft --data-path ",
      scratch.write("rows.jsonl", rows).string(), " --chat-template ",
      scratch.write("template.jinja", source).string(), " ");
}

train::Setup rows_setup(const std::string& flags) {
  return set_up(config::parse(Program::gpt, words(flags)).settings);
}

std::string rows_refusal(const std::string& flags) {
  try {
    rows_setup(flags);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

// An epoch's rows as the model gets them, with each run of targets in brackets.
std::multiset<std::string> shown_rows(const train::Setup& setup, Split split = Split::train) {
  const Span samples{0, setup.dataset->size(split)};
  const auto batch = read_whole(setup, split, samples);
  CHECK(setup.dataset->count_targets(split, samples) ==
        batch.targets[0].ge(0).sum().item<int64_t>());
  const auto inputs = batch.inputs[0].accessor<int64_t, 2>();
  const auto targets = batch.targets[0].accessor<int64_t, 2>();
  const auto documents = batch.documents.accessor<int64_t, 2>();
  std::multiset<std::string> rows;
  for (int64_t sample = 0; sample < samples.end; ++sample) {
    const auto length = batch.lengths[sample].item<int64_t>();
    CHECK(batch.targets[0][sample].slice(0, length).lt(0).all().item<bool>());
    std::string row;
    for (int64_t at = 0; at < length; ++at) {
      const bool starts = row.empty(), is_trained = targets[sample][at] >= 0;
      const bool was_trained = !starts && targets[sample][at - 1] >= 0;
      row.append(starts ? 1 : 0, static_cast<char>(inputs[sample][at]));
      row += is_trained == was_trained ? "" : is_trained ? "[" : "]";
      row += static_cast<char>(is_trained ? targets[sample][at] : inputs[sample][at + 1]);
      if (at + 1 == length || documents[sample][at + 1] != documents[sample][at]) {
        rows.insert(std::exchange(row, "") + "]");
      }
    }
  }
  return rows;
}

std::string many_rows(int count) {
  const Random random(0, "rows");
  std::string rows;
  for (int row = 0; row < count; ++row) {
    std::vector<std::string> turns(row % 3 == 0 ? 4 : 2);
    for (uint64_t turn = 0; turn < turns.size(); ++turn) {
      turns[turn] = concat(turn % 2 == 0 ? "u" : "a", random.bits(row, turn))
                        .substr(0, 2 + random.bits(row, turn + 4) % 7);
    }
    rows += talk(turns);
  }
  return rows;
}

using Shown = std::multiset<std::string>;

}  // namespace

TEST_CASE("a template outside the known part of Jinja, or without bounds, is refused", "[chat]") {
  const Scratch scratch;
  const std::string doubling =
      "{% set n = namespace(x='a') %}{% for i in range(99) %}{% set n.x = ";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"\n{% include 'x' %}", "line 2: it uses the tag include"},
      {"\n\n{{ 1 | batch(2) }}", "line 3: it uses the filter batch"},
      {"{{ 1 is divisibleby 2 }}", "the test divisibleby"},
      {"{{ 'a'.zfill(2) }}", "method zfill"},
      {"{{ messages.append(1) }}", "the method append"},
      {"{{ lipsum() }}", "the function lipsum"},
      {"{{ 2 ** 3 }}", "'**'"},
      {"{{ '<' + 'a' | safe }}", "the filter safe"},
      {"{{ 9223372036854775807 + 1 }}", "63 bits"},
      {"{{ raise_exception('no ' ~ 1) }}", "it says: no 1"},
      {"{{ x.y }}", "undefined value for its 'y'"},
      {"{% if x %}", "endif is expected"},
      {"{% break %}", "the tag break"},
      {"{{ 'a }}", "does not end"},
      {"{{ " + times("(", 9999) + " }}", "too deep"},
      {"{{ 1" + times("+1", 9999) + " }}", "too deep"},
      {times("{% if 1 %}", 9999), "too deep"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deep"},
      {doubling + "n.x + n.x %}{% endfor %}", "64 MiB"},
      {doubling + "[n.x, n.x] %}{% endfor %}", "64 MiB"},
      {doubling + "[[n.x]] %}{% endfor %}", "nested"},
      {doubling + "n %}{% endfor %}", "a namespace inside"},
      {"{% for i in range(99) %}{{ 'abcdefghij' * 99999 }}{% endfor %}", "writes over 64 MiB"},
      {"{% for i in range(99999) %}{{ range(99999) | length }}{% endfor %}", "steps"}};
  for (const auto& [source, message] : cases) {
    CAPTURE(source.substr(0, 100));
    const auto flags = on_rows(scratch, talk({"u1", "a2"}), "{% set all = messages %}" + source);
    CHECK_THAT(rows_refusal(flags), ContainsSubstring(message));
  }
}

TEST_CASE("a template gets its date and its variables", "[chat]") {
  const Scratch scratch;
  const auto flags = on_rows(scratch, talk({"u1", "a2"}),
                             concat("{{ strftime_now('%a %d %b %Y') }} {{ x }}", kPlainTemplate));
  CHECK(shown_rows(rows_setup(flags)) == Shown{"Fri 26 Jul 2024 u:1;a:[2;]"});
  CHECK(shown_rows(
            rows_setup(flags + R"(--chat-date 2024-02-29 --chat-template-kwargs {"x":[1]})")) ==
        Shown{"Thu 29 Feb 2024 [1]u:1;a:[2;]"});
  CHECK_THAT(rows_refusal(flags + "--chat-date 2023-02-29"),
             ContainsSubstring("--chat-date 2023-02-29"));
  CHECK_THAT(rows_refusal(flags + "--chat-template-kwargs []"),
             ContainsSubstring("must be a JSON object"));
}

TEST_CASE("each form of row is trained on its answers alone", "[chat]") {
  const Scratch scratch;
  const std::string rows = "\xEF\xBB\xBF" + talk({"sS", "uQ", "aAé", "uR", "aB", "uleft"}) +
                           "\r\n" + talk({"ahello", "uQ", "aC"}) +
                           R"({"prompt": "2+2=", "completion": "4", "messages": null, "score": NaN}
{"prompt": [{"role": "user", "content": "x"}, {"role": "assistant", "content": "y"}], "completion": [{"role": "assistant", "content": "z"}]}
{"messages": [{"role": "user", "content": [{"type": "text", "text": "p"}]}, {"role": "assistant", "content": "bad", "weight": 0}, {"role": "assistant", "content": "ok"}]}
{"input_ids": [0, 97, 98, 99, 100, 101], "labels": [-100, 97, -100, 99, 33, -100], "attention_mask": [0, 1, 1, 1, 1, 1]})";
  const auto setup = rows_setup(on_rows(scratch, rows));
  CHECK(shown_rows(setup) == Shown{"s:S;u:Q;a:[Aé;]u:R;a:[B;]", "a:hello;u:Q;a:[C;]",
                                   std::string("2+2=[4\0]", 8), "u:x;a:y;a:[z;]",
                                   "u:p;a:bad;a:[ok;]", "ab[c!]"});
  CHECK(setup.dataset->size(Split::valid) == 0);
  CHECK_THAT(setup.notes.back(), ContainsSubstring("the labels of 1 row differ"));
}

TEST_CASE("the keys with which other trainers mark answers and system prompts count", "[chat]") {
  const Scratch scratch;
  const std::string rows =
      R"({"system": "S", "messages": [{"role": "user", "content": "x"}, {"role": "assistant", "content": "no", "train": false}, {"role": "assistant", "content": "y"}]}
{"input_ids": [97, 98, 99, 100], "labels": [97, 98, 99, 100], "completion_mask": [0, 0, 1, 1]}
{"input_ids": [101, 102, 103], "labels": [101, 102, 103], "assistant_masks": [0, 1, 0]})";
  CHECK(shown_rows(rows_setup(on_rows(scratch, rows))) ==
        Shown{"s:S;u:x;a:no;a:[y;]", "ab[cd]", "e[f]"});
}

TEST_CASE("a default microbatch of rows has few tokens, and divides the batch", "[chat]") {
  const Scratch scratch;
  const auto micro_batch = [&](const std::string& flags) {
    const auto settings = config::parse(Program::gpt, words(on_rows(scratch, "") + flags)).settings;
    return config::resolve(settings, 1).micro_batch_size;
  };
  CHECK(micro_batch("--seq-length 2048 --global-batch-size 32") == 2);
  CHECK(micro_batch("--seq-length 512 --global-batch-size 12") == 6);
  CHECK(micro_batch("--seq-length 8192 --global-batch-size 12") == 1);
  CHECK(micro_batch("--seq-length 8192 --global-batch-size 12 --micro-batch-size 4") == 4);
}

TEST_CASE("an answer follows its own prompt where the template rewrites turns", "[chat]") {
  const Scratch scratch;
  const auto shown = [&](const std::string& turn, const std::string& opening) {
    const auto source =
        concat("{% for m in messages %}", turn, "{% endfor %}{% if add_generation_prompt %}",
               opening, "{% endif %}");
    return shown_rows(
        rows_setup(on_rows(scratch, talk({"sS", "u1", "ax.A", "u2", "ay.B"}), source)));
  };
  // Only the last turn keeps its reasoning.
  CHECK(shown("{{ m.role[0] }}{{ m.content if loop.last else m.content.split('.')[-1] }};", "a") ==
        Shown{"sS;u1;a[x.A;]", "sS;u1;aA;u2;a[y.B;]"});
  // The system prompt goes before a question only while that is the last message.
  CHECK(shown("{% if not loop.first %}{{ messages[0].content if loop.last and m.role == 'user' }}"
              "{{ m.content }};{% endif %}",
              "") == Shown{"S1;[x.A;]", "1;x.A;S2;[y.B;]"});
  // The opening of a turn has more than a finished turn shows.
  CHECK(shown("{{ m.role[0] }}{{ m.content }};", "a<think>") == Shown{"sS;u1;a[x.A;]u2;a[y.B;]"});
}

TEST_CASE("a bad row is an error with its file and line", "[chat]") {
  const Scratch scratch;
  const std::string asks = R"({"messages": [{"role": "user", "content": "x"}, )";
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"messages": [)", "is not JSON"},
      {"[1]", "array data"},
      {"{\"prompt\": \"\xFF\"}", "not UTF-8"},
      {R"({"text": "a"})", R"(this one has "text")"},
      {R"({"prompt": "a"})", "no answer"},
      {R"({"prompt": "a", "completion": " "})", "no answer"},
      {R"({"prompt": "a", "completion": "\ud83d"})", "surrogate"},
      {R"({"prompt": "a", "completion": []})", "two strings, or two lists"},
      {R"({"prompt": "a", "completion": "b", "messages": []})", "both"},
      {R"({"messages": "a"})", "a list is needed"},
      {R"({"messages": []})", "no answer"},
      {talk({"uQ"}), "no answer"},
      {talk({"uQ", "a "}), "no answer"},
      {talk(std::vector<std::string>(1001, "uQ")), "1001 messages"},
      {asks + R"({"role": "gpt", "content": "y"}]})", R"(message 2: its role "gpt" is unknown)"},
      {asks + R"({"from": "gpt", "value": "y"}]})", "ShareGPT"},
      {asks + R"("y"]})", "an object with a role"},
      {asks + R"({"role": "assistant"}]})", R"(no "content")"},
      {asks + R"({"role": "assistant", "content": 4}]})", "a string is needed"},
      {asks + R"({"role": "assistant", "content": [{"type": "image"}]}]})", "not text"},
      {asks + R"({"role": "assistant", "content": "y", "weight": 0.5}]})", "0 or 1"},
      {asks + R"({"role": "assistant", "tool_calls": [{"name": "f"}]}]})", "write tool_calls"},
      {asks + R"({"role": "assistant", "content": "y"}], "tools": [{"name": "f"}]})",
       "write its tools"},
      {R"({"conversations": []})", "ShareGPT"},
      {R"({"system": "a", "messages": [{"role": "system", "content": "b"}]})", "keep one"},
      {R"({"input_ids": [1, 2], "labels": [1, 2], "completion_mask": [1]})", "has 1 values"},
      {R"({"input_ids": [1, 2]})", "2 input_ids and 0 labels"},
      {R"({"input_ids": [1, 2], "labels": [1, -100]})", "no answer"},
      {R"({"input_ids": [1, 256], "labels": [1, 2]})", "the token 256"},
      {R"({"input_ids": [1, 2], "labels": [1, -1]})", "label -1"},
      {R"({"input_ids": [1, 2.5], "labels": [1, 2]})", "2.5"},
      {R"({"input_ids": [1, 2], "labels": [1, 2], "attention_mask": [1, 0]})", "must be -100"}};
  for (const auto& [row, message] : cases) {
    CAPTURE(row.substr(0, 100));
    CHECK_THAT(rows_refusal(on_rows(scratch, talk({"uQ", "aA"}) + "\n" + row)),
               ContainsSubstring("rows.jsonl, line 3") && ContainsSubstring(message));
  }
  CHECK_THAT(rows_refusal(on_rows(scratch, "\n")), ContainsSubstring("has no rows"));
  CHECK_THAT(rows_refusal(on_rows(scratch, many_rows(3)) + "--split 99,1"),
             ContainsSubstring("gives the valid split no row"));
  // The file is read in several chunks.
  CHECK_THAT(rows_refusal(on_rows(scratch, many_rows(4000) + "{}\n" + many_rows(4000) + "{}")),
             ContainsSubstring("line 4001:"));
}

TEST_CASE("a row that is too long is counted, whatever becomes of it", "[chat]") {
  const Scratch scratch;
  const auto flags =
      on_rows(scratch, talk({"u1", "a23"}) + talk({"u1", "a2345"}) + talk({"u123456789", "a0"})) +
      "--seq-length 8 ";
  const auto skipping = rows_setup(flags), cutting = rows_setup(flags + "--long-rows cut");
  CHECK(shown_rows(skipping) == Shown{"u:1;a:[23;]"});
  CHECK_THAT(skipping.notes.back(), ContainsSubstring("2 of 3 rows too long") &&
                                        ContainsSubstring("2 skipped, 0 cut") &&
                                        ContainsSubstring("line 2; the longest needs 15"));
  CHECK(shown_rows(cutting) == Shown{"u:1;a:[23;]", "u:1;a:[234]"});
  CHECK_THAT(cutting.notes.back(), ContainsSubstring("1 skipped, 1 cut"));
  CHECK_THAT(rows_refusal(flags + "--long-rows error"),
             ContainsSubstring("line 2: the row needs --seq-length 10"));
  CHECK_THAT(rows_refusal(flags + "--seq-length 4"), ContainsSubstring("no train row fits"));
}

TEST_CASE("an epoch packs every item once, tightly, and the next packs them anew", "[chat]") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const Random random(seed, "lengths");
    const auto capacity = static_cast<int64_t>(1 + random.bits(0, 0) % 500);
    std::vector<int64_t> lengths(seed < 5 ? seed + 1 : 300);
    int64_t total = 0;
    for (uint64_t i = 0; int64_t& length : lengths) {
      total += length =
          1 + std::llround(std::pow(random.uniform(1, i++), 3) * static_cast<double>(capacity - 1));
    }
    const chat::Packing packing(lengths, capacity, seed, Split::train);
    const int64_t size = packing.size();
    CHECK(size <= ceil_div(total, capacity) * 105 / 100 + 1);
    std::vector<int64_t> last_sample(lengths.size());
    int64_t pairs = 0, repeated_pairs = 0;
    for (int64_t epoch = 0; epoch < 5; ++epoch) {
      std::vector<int> seen(lengths.size());
      const auto before = last_sample;
      for (int64_t sample = epoch * size; sample < (epoch + 1) * size; ++sample) {
        int64_t used = 0;
        const auto items = packing.items_of(sample);
        for (const int64_t item : items) {
          last_sample[item] = sample;
          if (epoch > 0 && item != items[0]) {
            ++pairs;
            repeated_pairs += before[item] == before[items[0]] ? 1 : 0;
          }
          ++seen[item];
          used += lengths[item];
        }
        REQUIRE((used > 0 && used <= capacity));
      }
      CHECK(seen == std::vector(lengths.size(), 1));
    }
    CHECK((seed < 5 || 2 * repeated_pairs <= pairs));  // most neighbours are new ones
    // A rank that starts late, or reads out of order, finds the same samples.
    const chat::Packing other(lengths, capacity, seed, Split::train);
    CHECK(other.items_of(3 * size) == packing.items_of(3 * size));
    CHECK(other.items_of(0) == packing.items_of(0));
  }
}

TEST_CASE("packed rows have the loss that they have alone", "[chat][device]") {
  const Scratch scratch;
  const std::string rows = many_rows(12);
  const std::string positions = GENERATE("rope", "learned_absolute");
  const auto evaluate = [&](const std::string& held_out) {
    const auto flags = concat(on_rows(scratch, rows + held_out), "--split 12,",
                              std::ranges::count(held_out, '\n'), " --fp64 --lr 0 --train-iters 1 ",
                              "--init-method-std 0.3 --position-embedding-type ", positions);
    return record_run(Program::gpt, words(flags), 1).evaluation;
  };
  const std::vector held_out{talk({"u12", "a345"}), talk({"u6", "a7", "u8", "a90"}),
                             talk({"u1", "a2"})};
  double sum = 0;
  for (const std::string& row : held_out) {
    const auto own = evaluate(row);
    sum += own.loss * static_cast<double>(own.targets);
  }
  const auto packed = evaluate(held_out[0] + held_out[1] + held_out[2]);
  CHECK(packed.samples == 1);
  CHECK(packed.targets == 11);
  CHECK_THAT(packed.loss, WithinRel(sum / 11, 1e-10));
}

TEST_CASE("fine-tuning on rows is one run under any layout and restart", "[chat][device]") {
  const Scratch scratch;
  const auto model = on_rows(scratch, many_rows(24)) + "--split 5,1 ";
  const auto folder =
      concat(" --save ", (scratch / "run").string(), " --load ", (scratch / "run").string());
  check_promise(Program::gpt, model, "--fp64", 4, "--ring-size 2 --ulysses-size 2", 6);
  check_promise(
      Program::gpt, model, "--fp64",
      {{4, "--tensor-model-parallel-size 2 --sequence-parallel --zero-stage 3 --exit-interval 3" +
               folder},
       {2,
        "--pipeline-model-parallel-size 2 --enable-vocab-parallel --micro-batch-size 1" + folder}},
      6);

  // The checkpoint has the template, and knows its rows.
  const std::string resumes = "--load " + (scratch / "run").string();
  CHECK(shown_rows(rows_setup(resumes)) == shown_rows(rows_setup(model)));
  scratch.write("rows.jsonl", talk({"uother", "arow"}) + many_rows(23));
  CHECK_THAT(rows_refusal(resumes), ContainsSubstring("have changed"));
  CHECK_THAT(rows_refusal(resumes + " --skip-train"), ContainsSubstring("have changed"));
}

TEST_CASE("a run that resumes on other rows keeps its held-out file, and its schedule true",
          "[chat]") {
  const Scratch scratch;
  std::string flags = on_rows(scratch, many_rows(12));
  flags.replace(flags.find("--data-path"), 2, "--train-");
  flags.replace(flags.find("--train-iters 6"), 15, "--train-epochs 3");
  const std::string run = scratch / "run", more = scratch.write("more.jsonl", many_rows(200));
  record_run(Program::gpt,
             words(concat(flags, "--exit-interval 1 --save ", run, " --valid-data-path ",
                          scratch.write("valid.jsonl", many_rows(3)).string())),
             1);

  const std::string resumes = concat("--load ", run, " --allow-changed-data ");
  CHECK_THAT(rows_refusal(concat(resumes, "--train-data-path ", more)),
             ContainsSubstring("the end of the decay"));
  const auto setup =
      rows_setup(concat(resumes, "--override-opt-param-scheduler --train-data-path ", more));
  CHECK(setup.start.progress.schedule.decay_end == 3 * setup.dataset->size(Split::train));
  CHECK(shown_rows(setup, Split::valid).size() == 3);
  CHECK(shown_rows(rows_setup(concat(resumes, "--override-opt-param-scheduler --data-path ", more)))
            .size() == 200);
}

TEST_CASE("inspect shows a resumed run's rows with its own date", "[chat]") {
  const Scratch scratch;
  const auto flags =
      on_rows(scratch, many_rows(4), concat("{{ strftime_now('%y') }}", kPlainTemplate));
  const std::string run = scratch / "run";
  record_run(Program::gpt, words(concat(flags, "--chat-date 2033-01-01 --save ", run)), 1);
  CHECK(output_of(concat("vitpar inspect --sft --row 1 --load ", run, " --data-path ",
                         (scratch / "rows.jsonl").string())) ==
        output_of(concat("vitpar inspect ", run, " --row 1")));
}

}  // namespace vitpar::test
