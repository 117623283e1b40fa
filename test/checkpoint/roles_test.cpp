// What a run takes from its checkpoint.

#include "vitpar/config/roles.h"

#include "config/schema.h"
#include "support/commands.h"
#include "support/models.h"
#include "support/ranks.h"
#include "vitpar/config/command.h"

namespace vitpar::test {
namespace {

config::Settings settings_of(Program program, const std::string& flags) {
  return config::parse(program, words(flags)).settings;
}

// A checkpoint with these settings, and no tensors.
void save_settings(const config::Settings& settings, const std::filesystem::path& folder) {
  train::Start start = train::find_start(settings, 1);
  start.progress.program = config::stored_name(settings);
  start.progress.settings = config::values_of(config::pinned(settings, start.resolved));
  start.progress.optimizer.emplace();
  checkpoint::Saver saver({.folder = folder}, alone().all());
  saver.save(std::vector<checkpoint::Slice>(), start.progress);
  saver.wait();
}

// A run in which the option has another value than its default, or nothing if none passes the
// checks. The base's flags give way to those of a context.
std::optional<config::Settings> run_with_another(Program program, const config::Option& option) {
  const std::string base =
      concat("--num-layers 2 --hidden-size 32 --num-attention-heads 4 --lr 1 --micro-batch-size 4",
             program == Program::gpt ? " --seq-length 4 " : " ");
  const std::vector<std::string> contexts{
      "--mock-data --train-iters 64",
      "--mock-data",
      "--train-iters 64",
      "--data-path a",
      "--train-iters 64 --train-data-path a",
      "--train-iters 64 --data-path a",
      "--train-iters 64 --data-path a --sft",
      concat("--train-iters 64 --mock-data --position-embedding-type ",
             "rope --eod-id 0 --tokenizer-type Byte"),
      "--train-iters 64 --mock-data --position-embedding-type rope --use-rope-scaling",
      "--train-iters 64 --mock-data --position-embedding-type yarn --window-size 3,0",
      "--train-iters 64 --mock-data --task mae",
      "--train-iters 64 --mock-data --position-embedding-type rope",
      "--train-iters 64 --data-path a --task dense --lead-time 1",
      "--train-iters 64 --data-path a --task segment",
      "--train-iters 64 --mock-data --num-experts 4",
      concat("--train-iters 64 --mock-data --num-experts 4 --moe-router-score-function sigmoid ",
             "--moe-router-enable-expert-bias")};
  std::vector<std::string> values(option.values.choices.begin(), option.values.choices.end());
  values.insert(values.end(),
                {"true", "16", "4", "1", "0.5", "3,0", "0:4", "4 4 8", "2 9", "y=0:4"});
  for (const std::string& context : contexts) {
    for (const std::string& value : values) {
      try {
        auto settings = settings_of(program, concat(base, context, " --", option.name, "=", value));
        if (!option.has_default_value(settings) && config::check(settings, 1).empty() &&
            (option.name != "split" || !settings.data_path.empty())) {
          return settings;
        }
      } catch (const InputError&) {
        continue;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

TEST_CASE("each option keeps its value across a resume, or its role says why not", "[checkpoint]") {
  using config::Role;
  const Program program = GENERATE(Program::gpt, Program::vit);
  for (const std::string& name : config::option_names(program)) {
    CAPTURE(name);
    const config::Option& option = config::option_named(name);
    if (option.role.kind == Role::layout || option.role.kind == Role::output) {
      config::Settings stored{.program = program};
      for (const char* value : {"true", "7", "0.5"}) {
        std::vector<std::string> ignored;
        config::collect_problem(ignored, [&] { option.assign(stored, {value}); });
      }
      config::Settings resumed{.program = program};
      config::inherit(resumed, stored, config::Use::resume);
      CHECK(option.has_default_value(resumed));
      continue;
    }
    const auto first = run_with_another(program, option);
    REQUIRE(first);
    const Scratch scratch;
    save_settings(*first, scratch / "run");
    const auto start =
        train::find_start(settings_of(program, "--load " + (scratch / "run").string()), 1);
    REQUIRE(start.resumes);
    if (option.role.on_resume == config::Carry::dropped) {
      CHECK((name == "vocab-file" || name == "merge-file" ||
             name == "chat-template"));  // the checkpoint holds a copy
    } else {
      CHECK(option.words(start.settings) == option.words(*first));
    }
  }
}

TEST_CASE("a new run may stretch a rope model with YaRN, and spell out its head size",
          "[checkpoint]") {
  const std::string model = "--hidden-size 32 --num-attention-heads 4 --position-embedding-type ";
  const auto conflicts = [&](const std::string& flags, config::Use use) {
    auto settings = settings_of(Program::gpt, model + flags);
    return config::inherit(settings, settings_of(Program::gpt, model + "rope"), use).conflicts;
  };
  CHECK(conflicts("yarn --kv-channels 8", config::Use::finetune).empty());
  CHECK(conflicts("yarn", config::Use::evaluate).empty());
  CHECK(conflicts("yarn", config::Use::resume).size() == 1);
  CHECK(conflicts("learned_absolute --kv-channels 4", config::Use::finetune).size() == 2);

  auto longer = settings_of(Program::gpt, model + "yarn --seq-length 1024");
  config::inherit(longer, settings_of(Program::gpt, model + "rope --seq-length 256"),
                  config::Use::finetune);
  CHECK(longer.yarn_original_max_position_embeddings == 256);
}

TEST_CASE("another spelling of a checkpoint's model is no conflict", "[checkpoint]") {
  const auto conflicts = [](const std::string& flags, const std::string& stored) {
    const std::string model = "--num-layers 4 --position-embedding-type rope ";
    auto settings = settings_of(Program::gpt, model + flags);
    return config::inherit(settings, settings_of(Program::gpt, model + stored),
                           config::Use::finetune)
        .conflicts.size();
  };
  CHECK(conflicts("--disable-bias-linear", "--disable-bias-attention --disable-bias-mlp") == 0);
  CHECK(conflicts("--disable-bias-mlp", "--disable-bias-linear") == 0);
  CHECK(conflicts("--no-rope-freq 2", "--no-rope-freq [0,1]*2") == 0);
  CHECK(conflicts("--disable-bias-linear", "--disable-bias-mlp") == 1);
  CHECK(conflicts("--add-qkv-bias", "--disable-bias-linear") == 1);
  CHECK(conflicts("--no-rope-freq 4", "--no-rope-freq [0,1]*2") == 1);
}

TEST_CASE("--load alone resumes a run, from any folder, and says what it took", "[checkpoint]") {
  const Scratch scratch;
  std::string text;
  for (int i = 0; i < 400; ++i) {
    text += concat(i * i);
  }
  scratch.write("a.txt", text);
  const std::string flags =
      kRecipe +
      " --mock-data=false --data-path a.txt --split 3,1 --seq-length 8 --bf16 "
      "--train-iters 6 --lr-decay-style cosine --min-lr 1e-3 --adam-beta2 0.9 ";
  const auto home = std::filesystem::current_path();
  std::filesystem::current_path(scratch.path());
  const Run whole = record_run(Program::gpt, words(flags), 1);
  record_run(Program::gpt, words(flags + "--save run --exit-interval 3"), 1);
  std::filesystem::current_path(home);

  const std::string load = "--load " + (scratch / "run").string();
  const Run resumed = record_run(Program::gpt, words(load), 1);
  REQUIRE(resumed.steps.size() == 3);
  CHECK(resumed.steps.back().loss == whole.steps.back().loss);
  CHECK(resumed.evaluation.loss == whole.evaluation.loss);

  const auto notes = [&](const std::string& more) {
    return c10::Join("\n",
                     train::find_start(settings_of(Program::gpt, load + more), 1).resolved.notes);
  };
  CHECK_THAT(notes(""), ContainsSubstring("architecture from the checkpoint: --num-layers 2") &&
                            ContainsSubstring("--adam-beta2 0.9") && ContainsSubstring(" --bf16"));
  CHECK_THAT(notes(" --bf16=false"), ContainsSubstring("--bf16 was true and is now false"));
  CHECK_FALSE(train::find_start(settings_of(Program::gpt, load + " --fp64"), 1).settings.bf16);
}

TEST_CASE("fine-tuning takes the model's dropout, and the rest of its recipe is its own",
          "[checkpoint]") {
  const Scratch scratch;
  save_settings(
      settings_of(Program::gpt,
                  kLlama + " --train-iters 9 --bf16 --hidden-dropout 0 --weight-decay 0.3"),
      scratch / "run");
  const auto tuned = [&](const std::string& more) {
    const auto start = train::find_start(
        settings_of(
            Program::gpt,
            concat("--finetune --mock-data --lr 1 --train-iters 1 --global-batch-size 1 --load ",
                   (scratch / "run").string(), more)),
        1);
    const config::Settings& s = start.settings;
    return std::tuple(s.hidden_dropout, s.attention_dropout, start.resolved.embedding_dropout,
                      s.weight_decay, s.bf16);
  };
  CHECK(tuned("") == std::tuple(0.0, 0.2, 0.0, 0.01, false));
  CHECK(tuned(" --hidden-dropout 0.4") == std::tuple(0.4, 0.2, 0.4, 0.01, false));
  CHECK(tuned(" --attention-dropout 0.1") == std::tuple(0.0, 0.1, 0.0, 0.01, false));
}

TEST_CASE("a lower rate keeps the rest of the schedule, and a lapsed output is named",
          "[checkpoint]") {
  const Scratch scratch;
  save_settings(settings_of(Program::gpt, kLlama + " --train-iters 9 --lr 1 --lr-decay-style "
                                                   "cosine --min-lr 0.1 --save a --keep-last 2"),
                scratch / "run");
  const auto start = train::find_start(
      settings_of(Program::gpt, concat("--lr 0.5 --override-opt_param-scheduler --load ",
                                       (scratch / "run").string())),
      1);
  const optim::LrSchedule& schedule = start.progress.schedule;
  CHECK((schedule.lr == 0.5 && schedule.min_lr == 0.1 && schedule.decay == optim::Decay::cosine));
  CHECK_THAT(c10::Join("\n", start.resolved.notes), ContainsSubstring("has no --keep-last 2"));
}

TEST_CASE("--verify-layout verifies the run that --load would resume", "[checkpoint]") {
  const Scratch scratch;
  const std::string folder = scratch / "run";
  record_run(Program::gpt,
             words(concat(kLlama, " --train-iters 4 --bf16 --exit-interval 2 --save ", folder)), 1);
  CHECK_THAT(output_of("pretrain_gpt --device cpu --verify-layout 2 --load " + folder),
             ContainsSubstring("bf16"));
}

TEST_CASE("a run that kept its stored schedule goes on with it", "[checkpoint]") {
  const Scratch scratch;
  const std::string folders =
      concat(" --save ", (scratch / "run").string(), " --load ", (scratch / "run").string());
  const std::string flags = kLlama + " --train-iters 6";
  const Run whole = record_run(Program::gpt, words(flags), 1);
  record_run(Program::gpt, words(flags + folders + " --exit-interval 2"), 1);
  record_run(
      Program::gpt,
      words(flags + folders + " --exit-interval 4 --lr 1 --use-checkpoint-opt_param-scheduler"), 1);
  CHECK(record_run(Program::gpt, words(folders), 1).steps.at(1).lr == whole.steps.at(5).lr);
}

}  // namespace vitpar::test
