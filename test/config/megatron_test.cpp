// Megatron-LM's flags that are not options, and the manual's list of what is missing.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

#include "../../lib/config/foreign.h"
#include "../../lib/config/megatron_flags.h"
#include "../../lib/config/neox_keys.h"
#include "../../lib/config/schema.h"
#include "command_line.h"
#include "support/scratch.h"
#include "vitpar/config/values.h"

namespace vitpar::config {
namespace {

// The parts of `line` between its marks.
std::vector<std::string> cut_at(const std::string& line, char mark) {
  std::istringstream stream(line);
  std::vector<std::string> parts;
  for (std::string part; std::getline(stream, part, mark);) {
    parts.push_back(part);
  }
  return parts;
}

}  // namespace

using Catch::Matchers::ContainsSubstring;

TEST_CASE("a way to balance experts that depends on the layout is refused", "[config]") {
  for (const std::string type : {"aux_loss", "global_aux_loss", "sinkhorn", "quantile_balancing"}) {
    CHECK_THROWS_WITH(
        test::gpt_settings("--num-experts 8 --moe-router-load-balancing-type " + type),
        ContainsSubstring("on the layout; give seq_aux_loss"));
  }
  CHECK_THROWS_WITH(test::gpt_settings("--num-experts 8 --moe-expert-capacity-factor 1.25"),
                    ContainsSubstring("depends on the layout; leave the flag out"));
}

TEST_CASE("a slip in a flag for experts gets a suggestion, and a missing feature its name",
          "[config]") {
  for (const auto& [flag, message] : std::vector<std::pair<std::string, std::string>>{
           {"--moe-router-top-k", "did you mean --moe-router-topk?"},
           {"--moe-aux-loss-coef", "did you mean --moe-aux-loss-coeff?"},
           {"--expert-parallel-size", "did you mean --expert-model-parallel-size?"},
           {"--moe-router-group-topk", "vitpar has no other kind of router"},
           {"--moe-use-upcycling", "vitpar has no other kind of router"}}) {
    CHECK_THROWS_WITH(test::gpt_settings(flag + " 2"), ContainsSubstring(message));
  }
}

TEST_CASE("Megatron-LM's spellings give the run of vitpar's own", "[config]") {
  const test::Scratch scratch;
  const std::string blend = scratch.write("blend.txt", "\xEF\xBB\xBF 0.3 a\r\n0.7 b\r\n\r\n");
  const std::string splits =
      scratch.write("splits.json", R"({"train": "1 a 2 b", "valid": ["c"], "test": null})");
  const std::string file = scratch.write(
      "a.yaml", "tokenizer_type: NullTokenizer\nno_load_rng: true\nno_save_rng: true\nwarmup: 0.5");
  for (const auto& [theirs, ours] : std::vector<std::pair<std::string, std::string>>{
           {"--tokenizer-type HuggingFaceTokenizer", "--tokenizer-type HFTokenizer"},
           {"--tokenizer-type Llama2Tokenizer", "--tokenizer-type GPTSentencePieceTokenizer"},
           {"--vocab-file a --merge-file b",
            "--vocab-file a --merge-file b --tokenizer-type GPT2BPETokenizer"},
           {"--tokenizer-type NullTokenizer --vocab-size 9", "--vocab-size 9 --eod-id 8"},
           {"--tokenizer-type NullTokenizer --vocab-size 9 --null-tokenizer-eod-id 2",
            "--vocab-size 9 --eod-id 2"},
           {"--padded-vocab-size 9 --config " + file,
            "--vocab-size 9 --eod-id 8 --lr-warmup-fraction 0.5"},
           {"--data-args-path " + blend, "--data-path 0.3 a 0.7 b"},
           {"--per-split-data-args-path " + splits,
            "--train-data-path 1 a 2 b --valid-data-path c"},
           {"--optimizer dist_muon --squared-relu --muon-tp-mode distributed --muon-use-syrk "
            "--muon-scalar-optimizer adam",
            "--optimizer muon --activation squared-relu"},
           {"--split '99,1,0'", "--split 99,1,0"},
           {"--use-megatron-fsdp", "--zero-stage 3"},
           {"--data-parallel-sharding-strategy optim --use-megatron-fsdp", "--zero-stage 1"},
           {"--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads", "--zero-stage 2"},
           {"--no-position-embedding --use-rotary-position-embeddings",
            "--position-embedding-type rope"},
           {"--load a --finetune --no-load-optim", "--load a --finetune"},
           {"--batch-size 4 --warmup .01 --checkpoint-activations --model-parallel-size 2",
            "--micro-batch-size 4 --gradient-accumulation-steps 1 --lr-warmup-fraction 0.01 "
            "--recompute-granularity full --tensor-model-parallel-size 2"},
           {"--num-experts 8 --moe-grouped-gemm --moe-token-dispatcher-type alltoall "
            "--moe-permute-fusion "
            "--moe-router-dtype fp32 --moe-shared-expert-overlap --expert-tensor-parallel-size 1",
            "--num-experts 8"},
           {"--mscale 1.0 --fp8-param-gather=false --disable-tp-comm-split-ag", ""}}) {
    CAPTURE(theirs);
    CHECK(to_yaml(test::gpt_settings(theirs)) == to_yaml(test::gpt_settings(ours)));
  }
  CHECK(test::command_of(Program::preprocess, "--tokenizer-type HuggingFaceTokenizer")
            .settings.tokenizer_type == "HFTokenizer");
  // The preset's global batch gives way, so the flag is never just a matter of layout.
  CHECK(resolve(test::gpt_settings("--preset gpt-tiny --mock-data --batch-size 4"), 1)
            .global_batch_size == 4);
}

TEST_CASE("a flag of Megatron-LM that would change the result is refused", "[config]") {
  const test::Scratch scratch;
  for (const auto& [flags, message] : std::vector<std::pair<std::string, std::string>>{
           {"--no-position-embedding", "only with --position-embedding-type rope"},
           {"--load a --no-load-optim", "resumes a run, with its optimizer's state"},
           {"--load a --save a --exit-on-missing-checkpoint", "starts afresh"},
           {"--decoupled-lr 0", "vitpar has no optimizer settings by parameter"},
           {"--megatron-fsdp-main-params-dtype bf16", "vitpar has no other mix of precisions"},
           {"--muon-tp-mode blockwise", "makes the update depend on the layout"},
           {"--muon-scalar-optimizer lion", "vitpar has no other optimizer"},
           {"--ckpt-step 5", "the checkpoint's own folder"},
           {"--tokenizer-type TikTokenizer", "TikTokenizer is not supported: vitpar has no other"},
           {"--position-embedding-type none", "vitpar has no other position encoding"},
           {"--tokenizer-type NullTokenizer", "NullTokenizer needs --vocab-size"},
           {"--data-args-path absent.txt", "absent.txt"},
           {"--data-args-path " + scratch.write("empty.txt", "\n").string(), "names no data"},
           {"--per-split-data-args-path " + scratch.write("a.json", R"({"val": "a"})").string(),
            "a.json:1: the keys are train, valid and test, and not val"}}) {
    CHECK_THROWS_WITH(test::gpt_settings(flags), ContainsSubstring(message));
  }
}

TEST_CASE("no option is among the flags that are ignored or refused", "[config]") {
  for (const Option& option : all_options()) {
    CAPTURE(option.name);
    // One prefix stands for all of Megatron-LM's other flags for experts.
    const bool is_of_experts =
        option.name.starts_with("moe-") || option.name.starts_with("expert-");
    const bool is_listed =
        is_of_experts ? std::ranges::count(whole_names(megatron::kOtherFlags), option.name) > 0
                      : has_name(megatron::kOtherFlags, option.name);
    CHECK_FALSE((option.is_listed_for(Program::gpt) && is_listed));
  }
}

TEST_CASE("docs/migrating.md lists the missing features, with true examples", "[config]") {
  const test::Scratch scratch;
  std::ifstream file(VITPAR_SOURCE_DIR "/docs/migrating.md");
  const std::string page(std::istreambuf_iterator<char>(file), {});
  std::set<std::string> listed;
  for (const std::string& row : cut_at(page.substr(page.rfind("| --- |\n") + 8), '\n')) {
    const std::string cell = cut_at(row, '|').at(1);
    const std::string feature = cell.substr(1, cell.size() - 2);
    listed.insert(feature);
    const auto parts = cut_at(row, '`');
    for (size_t i = 1; i < parts.size(); i += 2) {
      const std::string& name = parts[i];
      if (!name.ends_with(".py")) {
        const std::string flags =
            name.starts_with("--")
                ? name + " 7"
                : "--neox-config " + scratch.write("a.yml", name + ": 7").string();
        CHECK_THROWS_WITH(test::gpt_settings(flags), ContainsSubstring("vitpar has no " + feature));
      }
    }
  }
  std::set<std::string> refused;
  for (const ForeignTable& table :
       {megatron::kOtherFlags, neox::kOtherKeys, neox::kOtherAttention}) {
    for (const ForeignNames& group : table) {
      refused.emplace(group.feature);
    }
  }
  refused.erase("");
  CHECK(listed == refused);
}

}  // namespace vitpar::config
