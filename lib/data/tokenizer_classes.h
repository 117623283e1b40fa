#pragma once

// The tokenizer classes of transformers that build their own stages, and take only the vocabulary,
// the merges and the post-processor from a tokenizer.json. Any other class takes the file as it is.

namespace vitpar::data {

// Each class has its "defaults" for the options and the "file" that it builds. A string that starts
// with $ stands for the option of that name, or for a value that `class_values` derives. A class
// with "frames" puts tokens around a text by add_bos_token and add_eos_token alone, and a class
// with "around" names those tokens. Both drop the file's post-processor.
inline constexpr const char* kTokenizerClasses = R"json({
"GPT2Tokenizer": {
  "model_types": ["gpt2", "opt"],
  "defaults": {"unk_token": "<|endoftext|>", "bos_token": "<|endoftext|>",
               "eos_token": "<|endoftext|>", "pad_token": null, "add_prefix_space": false},
  "file": {"model": {"type": "BPE"}, "pre_tokenizer": "$byte_level", "decoder": "$byte_level"}},

"GPTNeoXTokenizer": {
  "model_types": ["gpt_neox"],
  "frames": true,
  "defaults": {"unk_token": "<|endoftext|>", "bos_token": "<|endoftext|>",
               "eos_token": "<|endoftext|>", "pad_token": "<|padding|>", "add_prefix_space": false},
  "file": {"model": {"type": "BPE"}, "normalizer": {"type": "NFC"},
           "pre_tokenizer": "$byte_level", "decoder": "$byte_level"}},

"Qwen2Tokenizer": {
  "model_types": ["qwen2", "qwen3", "qwen3_moe"],
  "resets_special": true,
  "defaults": {"unk_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
               "pad_token": "<|endoftext|>", "add_prefix_space": false},
  "file": {"model": {"type": "BPE"}, "normalizer": {"type": "NFC"}, "decoder": "$byte_level",
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex":
        "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
      {"type": "ByteLevel", "add_prefix_space": "$add_prefix_space", "trim_offsets": true,
       "use_regex": false}]}}},

"RobertaTokenizer": {
  "model_types": ["roberta", "bart"],
  "defaults": {"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>", "cls_token": "<s>",
               "unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>",
               "add_prefix_space": false},
  "around": ["cls_token", "sep_token"],
  "file": {"model": {"type": "BPE"}, "pre_tokenizer": "$byte_level", "decoder": "$byte_level"}},

"LlamaTokenizer": {
  "defaults": {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>",
               "add_prefix_space": true, "legacy": false},
  "file": {"model": {"type": "BPE", "fuse_unk": true, "byte_fallback": true},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "$legacy_scheme",
                      "split": false},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": "$spaces", "stop": 0}]}}},

"CodeLlamaTokenizer": {
  "defaults": {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>",
               "add_prefix_space": true, "add_bos_token": true},
  "own_tokens": ["▁<PRE>", "▁<MID>", "▁<SUF>", "▁<EOT>", "<FILL_ME>"],
  "file": {
    "model": {"type": "BPE", "fuse_unk": true, "byte_fallback": true, "unk_token": "$unk_token"},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "$scheme",
                      "split": false},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}}},

"GemmaTokenizer": {
  "model_types": ["gemma", "gemma2"],
  "defaults": {"unk_token": "<unk>", "bos_token": "<bos>", "eos_token": "<eos>",
               "pad_token": "<pad>", "mask_token": "<mask>"},
  "file": {
    "model": {"type": "BPE", "fuse_unk": true, "byte_fallback": true, "unk_token": "$unk_token"},
    "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}]}}},

"T5Tokenizer": {
  "model_types": ["t5"],
  "defaults": {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>", "extra_ids": 100},
  "around": ["", "eos_token"],
  "file": {"model": {"type": "Unigram", "unk_id": 2}, "normalizer": "$character_map",
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"},
      {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true}]},
    "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always",
                "split": true}}},

"BertTokenizer": {
  "model_types": ["bert", "distilbert"],
  "defaults": {"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]",
               "cls_token": "[CLS]", "mask_token": "[MASK]", "do_lower_case": true,
               "tokenize_chinese_chars": true},
  "around": ["cls_token", "sep_token"],
  "file": {
    "model": {"type": "WordPiece", "unk_token": "$unk_token", "continuing_subword_prefix": "##",
              "max_input_chars_per_word": 100},
    "normalizer": {"type": "BertNormalizer", "clean_text": true, "lowercase": "$do_lower_case",
      "handle_chinese_chars": "$tokenize_chinese_chars", "strip_accents": "$strip_accents"},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true}}}
})json";

}  // namespace vitpar::data
