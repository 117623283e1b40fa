#pragma once

// The small valid files that are mutated.

#include <filesystem>
#include <fstream>

#include "forms.h"
#include "support/process.h"
#include "support/run.h"
#include "vitpar/huggingface/convert.h"

namespace vitpar::test::mutation {

inline void put(const std::filesystem::path& path, const std::string& bytes) {
  create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
}

inline constexpr const char* kYamlSettings = R"(# a run
preset: gpt-tiny
num_layers: &depth 4
num-attention-heads: *depth
hidden-size: 64   # narrow
data-path:
  - 0.7
  - 'books'
  - 0.3
  - "code"
split: [90, 9, 1]
global-batch-size: 16
micro-batch-size: 2
train-iters: 1_000
lr: 6e-4
lr-warmup-fraction: 0.1
pipeline-model-parallel-size: 2
num-layers-per-virtual-pipeline-stage: 1
position-embedding-type: rope
rotary-percent: 0.5
bf16: yes
save: run
extra-save-iters: [0, 10]
sample-tokens: 5
sample-prompt: |
  Once upon
  a time
)";

inline constexpr const char* kJsonSettings = R"({"num_layers": 2, "hidden_size": 48,
"num_attention_heads": 6, "num_query_groups": 2, "img_h": 32, "img_w": 16, "patch_dim": 4,
"num_channels": 3, "data_mean": [0.5, 0.4, 0.3], "shapes_data": true, "load": null,
"micro_batch_size": 2, "gradient_accumulation_steps": 3, "train_samples": 600, "lr": 0.001,
"lr_warmup_samples": 60, "lr_decay_iters": 90, "fp16": true, "min_loss_scale": 2, "zero_stage": 2,
"tensor_model_parallel_size": 2, "ring_size": 2, "ulysses_size": 1, "mics_shard_size": 2,
"metrics_file": "m\ud83d\ude00.jsonl", "optimizer": "adam", "use_flash_attn": true})";

inline constexpr const char* kNeoxSettings = R"({"pipe_parallel_size": 2, "model_parallel_size": 1,
"num_layers": 4, "hidden_size": 64, "num_attention_heads": 4, "seq_length": 16, "norm": "rmsnorm",
"pos_emb": "rotary", "rotary_pct": 0.5, "activation": "swiglu", "expansion_factor": 4,
"mlp_multiple_of": 8, "attention_config": [[["flash", "global"], 2]], "init_method": "small_init",
"output_layer_init_method": "wang_init", "train_micro_batch_size_per_gpu": 2, "gas": 2,
"optimizer": {"type": "Adam", "params": {"lr": 0.001, "betas": [0.9, 0.95], "eps": 1e-8}},
"zero_optimization": {"stage": 1, "overlap_comm": true}, "train_iters": 100, "warmup": 0.01,
"fp16": {"enabled": true, "loss_scale": 0, "initial_scale_power": 12}, "moe_num_experts": 1,
"train_data_paths": ["a", "b"], "train_data_weights": [1, 2], "split": "9/1/0", "save": "run",
"checkpoint_factor": 10, "tokenizer_type": "HFTokenizer", "vocab_file": "pair/vocab.json",
"merge_file": "pair/merges.txt"})";

inline constexpr const char* kTokenizerConfig = R"({"tokenizer_class": "PreTrainedTokenizerFast",
"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>", "lstrip": false},
"unk_token": "<unk>", "pad_token": null, "add_bos_token": true, "add_eos_token": false,
"add_prefix_space": false, "legacy": true, "additional_special_tokens": ["<s>"],
"added_tokens_decoder": {"2": {"content": "</s>", "special": true, "normalized": false}},
"model_max_length": 8, "clean_up_tokenization_spaces": false, "chat_template": "{{ messages }}"})";

inline constexpr const char* kGenerationConfig = R"({"bos_token_id": 1, "eos_token_id": [2, 3],
"pad_token_id": 0, "do_sample": true, "temperature": 0.7, "top_k": 5, "top_p": 0.9, "max_length": 8,
"max_new_tokens": 4, "repetition_penalty": 1.1, "suppress_tokens": [4], "bad_words_ids": [[5, 6]]})";

inline constexpr const char* kProcessorConfig = R"({"image_processor_type": "BitImageProcessor",
"do_resize": true, "size": {"shortest_edge": 10}, "resample": 3, "do_center_crop": true,
"crop_size": {"height": 8, "width": 8}, "do_rescale": true, "rescale_factor": 0.00392156862745098,
"do_normalize": true, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.2, 0.3],
"do_convert_rgb": true})";

// Every vocabulary starts with <unk>, <s> and </s>.
inline Json vocabulary_of(const std::vector<std::string>& tokens) {
  Json ids{{"<unk>", 0}, {"<s>", 1}, {"</s>", 2}};
  for (const std::string& token : tokens) {
    const size_t id = ids.size();
    ids[token] = id;
  }
  return ids;
}

inline Json byte_vocabulary() {
  return vocabulary_of(
      {"a", "c", "e", "h", "t", "1", "2", "Ġ", "Ċ", "Ã", "©", "th", "the", "Ġthe"});
}

// `stages` has all but the added tokens and the model's vocabulary.
inline std::string tokenizer_json(const char* stages, const Json& vocabulary) {
  Json file = Json::parse(stages);
  file["version"] = "1.0";
  file["model"]["vocab"] = vocabulary;
  for (int id = 0; const char* name : {"<unk>", "<s>", "</s>"}) {
    file["added_tokens"].push_back({{"id", id++},
                                    {"content", name},
                                    {"single_word", false},
                                    {"lstrip", id == 3},
                                    {"rstrip", false},
                                    {"normalized", false},
                                    {"special", true}});
  }
  return file.dump();
}

inline void put_json_tokenizers() {
  put("bytes/tokenizer.json", tokenizer_json(R"({"normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
    "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]},
    "decoder": {"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true},
    "model": {"type": "BPE", "dropout": null, "merges": ["t h", "th e", "Ġ the"]}})",
                                             byte_vocabulary()));
  put("split/tokenizer.json", tokenizer_json(R"json({"pre_tokenizer": {"type": "Sequence",
    "pretokenizers": [{"type": "Digits", "individual_digits": true},
      {"type": "Split", "pattern": {"Regex": " ?\\p{L}+|\\s+(?!\\S)"}, "behavior": "Isolated",
       "invert": false},
      {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false}]},
    "post_processor": {"type": "TemplateProcessing", "pair": [], "single": [
        {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
      "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}}},
    "decoder": {"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true},
    "model": {"type": "BPE", "ignore_merges": true, "unk_token": "<unk>",
      "merges": [["t", "h"], ["th", "e"], ["Ġ", "the"]]}})json",
                                             byte_vocabulary()));
  put("letters/tokenizer.json", tokenizer_json(R"({"normalizer": {"type": "Sequence",
    "normalizers": [{"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
      "merges": ["t h", "th e", "▁ the"]}})",
                                               vocabulary_of({"<0xC3>", "<0xA9>", "▁", "a", "e",
                                                              "h", "t", "th", "the", "▁the"})));
  put("unigram/tokenizer.json",
      tokenizer_json(
          R"({"normalizer": {"type": "Sequence",
    "normalizers": [{"type": "NFKC"}, {"type": "Strip", "strip_left": false, "strip_right": true},
      {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}]},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
    "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true},
    "model": {"type": "Unigram", "unk_id": 0, "byte_fallback": false}})",
          Json::parse(R"([["<unk>", 0], ["<s>", 0], ["</s>", 0], ["▁", -2], ["t", -3], ["h", -3.5],
        ["e", -3], ["a", -4], ["▁the", -1], ["at", -2.5]])")));
  put("pieces/tokenizer.json",
      tokenizer_json(R"({"normalizer": {"type": "BertNormalizer",
      "clean_text": true, "handle_chinese_chars": true, "strip_accents": null, "lowercase": true},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]},
    "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    "model": {"type": "WordPiece", "unk_token": "<unk>", "continuing_subword_prefix": "##",
      "max_input_chars_per_word": 100}})",
                     vocabulary_of({"the", "c", "##a", "##t", "1", "##2"})));
  for (const std::string folder : {"bytes", "split", "letters", "unigram", "pieces"}) {
    put(folder + "/tokenizer_config.json", kTokenizerConfig);
  }
  put("pair/vocab.json", byte_vocabulary().dump());
  put("pair/merges.txt", "#version: 0.2\nt h\nth e\nĠ the\n");
}

// A ModelProto, whose fields are all below 16 and shorter than 128 bytes.
inline std::string sentencepiece_model(char kind) {
  const auto nested = [](int field, const std::string& bytes) {
    return std::string{static_cast<char>((field << 3) | 2), static_cast<char>(bytes.size())} +
           bytes;
  };
  const auto number = [](int field, char value) {
    return std::string{static_cast<char>(field << 3), value};
  };
  std::string model;
  const Json pieces = vocabulary_of({"th", "the", "▁the", "at", "▁", "t", "h", "e", "a", "<x>"});
  for (const auto& [piece, id] : pieces.items()) {
    const char type = id == 0 ? 2 : id < 3 ? 3 : piece == "<x>" ? 4 : 1;
    model += nested(1, nested(1, piece) + "\x15" + bytes_of(-id.get<float>()) + number(3, type));
  }
  return model + nested(2, number(3, kind)) +
         nested(3, nested(1, "identity") + number(3, 1) + number(4, 1));
}

inline void put_arrays() {
  const auto header = [](const std::string& type, const std::string& shape) {
    return "{'descr': '" + type + "', 'fortran_order': False, 'shape': (" + shape + "), }";
  };
  const Random random(1, "pixels");
  for (const std::string part : {"train", "valid"}) {
    std::string bytes, floats, labels;
    for (uint64_t i = 0; i < uint64_t{4} * 8 * 8 * 3; ++i) {
      bytes += static_cast<char>(random.bits(0, i));
      floats += i % 3 == 0 ? bytes_of(static_cast<float>(random.uniform(0, i))) : "";
      labels += i < 4 ? bytes_of<int64_t>(i % 2) : "";
    }
    put("images/" + part + "_images.npy", npy_file(header("|u1", "4, 8, 8, 3"), bytes));
    put("floats/" + part + "_images.npy", npy_file(header("<f4", "4, 8, 8"), floats));
    for (const std::string folder : {"images/", "floats/"}) {
      put(folder + part + "_labels.npy", npy_file(header("<i8", "4,"), labels));
    }
  }
}

inline constexpr const char* kRunFlags =
    " --num-layers 1 --hidden-size 8 --num-attention-heads 2 --ffn-hidden-size 8 --lr 0.01"
    " --global-batch-size 2 --train-iters 2 --eval-iters 1 --device cpu ";
inline constexpr const char* kGptFlags =
    "--seq-length 4 --vocab-size 24 --make-vocab-size-divisible-by 1 --split 1,1 --data-path "
    "text/a.txt --tokenizer-type HFTokenizer --tokenizer-model bytes/tokenizer.json ";
inline constexpr const char* kVitFlags = "--patch-dim 4 --data-path images ";

// Trains `name`-run for one update of two, and exports that to `name`.
inline void put_model(const std::string& name, const std::string& flags) {
  record_run(name == "vit" ? config::Program::vit : config::Program::gpt,
             words(kRunFlags + flags + " --exit-interval 1 --save " + name + "-run"), 1);
  huggingface::export_model(name + "-run", name);
}

inline void add_keys(const std::filesystem::path& path, const char* keys) {
  Json file = Json::parse(read_file(path));
  file.update(Json::parse(keys));
  put(path, file.dump());
}

// In the working folder.
inline void put_samples() {
  put("settings/run.yaml", kYamlSettings);
  put("settings/run.json", kJsonSettings);
  put("settings/neox.yml", kNeoxSettings);
  put_json_tokenizers();
  put("models/unigram.model", sentencepiece_model(1));
  put("models/bpe.model", sentencepiece_model(2));
  put_arrays();
  std::string text;
  for (int line = 0; line < 20; ++line) {
    text += "the cat ate " + std::to_string(line) + "\n";
  }
  put("text/a.txt", text);

  const std::string gpt = kGptFlags;
  put_model("gpt2", gpt + "--fp16 --initial-loss-scale 2");
  put_model("opt", gpt + "--activation relu");
  put_model("neox", gpt + "--position-embedding-type rope --parallel-residual");
  put_model("llama", gpt +
                         "--position-embedding-type rope --swiglu --normalization RMSNorm "
                         "--num-query-groups 1 --disable-bias-linear");
  put_model("experts", gpt +
                           "--position-embedding-type rope --swiglu --normalization RMSNorm "
                           "--disable-bias-linear --qk-layernorm --num-experts 3");
  put_model("vit", kVitFlags);
  add_keys("llama/config.json", R"({"head_dim": 4, "rope_scaling": null, "pretraining_tp": 1,
    "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}, "dtype": "float32"})");
  put("llama/generation_config.json", kGenerationConfig);
  put("llama/tokenizer_config.json", kTokenizerConfig);
  put("vit/preprocessor_config.json", kProcessorConfig);

  const std::string shard = "model-00001-of-00001.safetensors";
  std::filesystem::rename("neox/model.safetensors", "neox/" + shard);
  Json index{{"metadata", {{"total_size", 2000}}}};
  Json header = Json::parse(safetensors_header(read_file("neox/" + shard)));
  header.erase("__metadata__");
  for (const auto& [name, tensor] : header.items()) {
    index["weight_map"][name] = shard;
  }
  put("neox/model.safetensors.index.json", index.dump());
  huggingface::import_model("llama", "llama-import");
  huggingface::import_model("vit", "vit-import");
}

}  // namespace vitpar::test::mutation
