// The table of supported families: GPT-2, OPT, GPT-NeoX, Llama and its relatives, and ViT.

#include "families.h"

namespace vitpar::huggingface {

const Family::Key* Family::key_for(std::string_view option) const {
  const auto found = std::ranges::find(keys, option, &Key::ours);
  return found == keys.end() ? nullptr : &*found;
}

namespace {

std::vector<Family> table_of_families() {
  using Ours = std::vector<std::string>;
  const auto in_layer = [](Ours names) {
    for (std::string& name : names) {
      name.insert(0, "transformer.layers.#.");
    }
    return names;
  };
  const Ours query = in_layer({"attention.query"});
  const Ours key = in_layer({"attention.key"});
  const Ours value = in_layer({"attention.value"});
  const Ours qkv{query[0], key[0], value[0]};
  const Ours output = in_layer({"attention.output"});
  const Ours up = in_layer({"mlp.up"});
  const Ours down = in_layer({"mlp.down"});
  const Ours first_norm = in_layer({"attention_norm"});
  const Ours second_norm = in_layer({"mlp_norm"});
  const Ours last_norm{"transformer.final_norm"};
  const Ours tables{"learned_absolute", "sinusoidal"};  // a sinusoid is exported as a table
  const Ours ropes{"rope", "yarn"};
  const Ours on{"true"};
  const Ours off{"false"};
  const Ours layer_norm{"LayerNorm"};
  const nlohmann::json none;
  const Family::Key causal{"is_causal", "", true};
  const auto with_sizes = [](int layers, int hidden, int heads, std::vector<Family::Key> keys) {
    keys.insert(keys.end(), {{"num_hidden_layers", "num-layers", layers},
                             {"hidden_size", "hidden-size", hidden},
                             {"num_attention_heads", "num-attention-heads", heads}});
    return keys;
  };
  const auto vit_layer = [](const std::string& stored, const std::string& newer, const Ours& ours) {
    return Naming{"encoder.layer.#." + stored, ours, Form::plain, "layers.#." + newer};
  };
  const char* untied = "untie-embeddings-and-output-weights";

  const Family::Key attention_bias{"attention_bias", "disable-bias-attention", false, true};
  const Family::Key mlp_bias{"mlp_bias", "disable-bias-mlp", false, true};
  const decltype(Family::fixed) no_biases{{"disable-bias-attention", on}, {"disable-bias-mlp", on}};

  // clang-format off
  const auto mistral_keys = with_sizes(32, 4096, 32,
      {{"intermediate_size", "ffn-hidden-size", 14336},
       {"num_key_value_heads", "num-query-groups", 8},
       {"max_position_embeddings", "max-position-embeddings", 131072}});
  const auto qwen_keys = [](std::vector<Family::Key> keys) {
    keys.insert(keys.end(), {{"intermediate_size", "ffn-hidden-size", 22016},
                             {"num_key_value_heads", "num-query-groups", 32},
                             {"vocab_size", "vocab-size", 151936},
                             {"max_position_embeddings", "max-position-embeddings", 32768}});
    return keys;
  };

  // Adds what Llama and its relatives share. A family's own key replaces the one given here.
  const auto like_llama = [&](Family family) {
    family.fixed.insert({{"normalization", {"RMSNorm"}}, {"position-embedding-type", ropes},
                         {"swiglu", on}, {"parallel-residual", off}, {"rotary-percent", {"1"}}});
    for (const Family::Key& shared : std::vector<Family::Key>{
             {"intermediate_size", "ffn-hidden-size", 11008},
             {"num_key_value_heads", "num-query-groups", none}, {"head_dim", "kv-channels", none},
             {"vocab_size", "vocab-size", 32000},
             {"max_position_embeddings", "max-position-embeddings", 2048},
             {"rms_norm_eps", "norm-epsilon", 1e-6}, {"rope_theta", "rotary-base", 10000},
             {"tie_word_embeddings", untied, false, true},
             {"attention_dropout", "attention-dropout", 0}, causal}) {
      if (family.key_for(shared.ours) == nullptr) {
        family.keys.push_back(shared);
      }
    }
    family.activation_key = "hidden_act";
    family.usual_activation = "silu";
    family.prefix = "model.";
    family.modules.insert(family.modules.begin(),
                          {{"embed_tokens", {"embedding"}},
                           {"layers.#.input_layernorm", first_norm},
                           {"layers.#.self_attn.q_proj", query},
                           {"layers.#.self_attn.k_proj", key},
                           {"layers.#.self_attn.v_proj", value},
                           {"layers.#.self_attn.o_proj", output},
                           {"layers.#.post_attention_layernorm", second_norm},
                           {"layers.#.mlp.gate_proj", in_layer({"mlp.gate"})},
                           {"layers.#.mlp.up_proj", up},
                           {"layers.#.mlp.down_proj", down},
                           {"norm", last_norm}});
    family.head = "lm_head";
    return family;
  };

  // Of the families that can express a model equally well, export takes the first.
  return {
    {.name = "GPT-2", .model_type = "gpt2", .architecture = "GPT2LMHeadModel",
     .fixed = {{"normalization", layer_norm}, {"position-embedding-type", tables}, {"swiglu", off},
               {"parallel-residual", off}},
     .keys = {{"n_layer", "num-layers", 12, false, "num_hidden_layers"},
              {"n_embd", "hidden-size", 768, false, "hidden_size"},
              {"n_head", "num-attention-heads", 12, false, "num_attention_heads"},
              {"n_positions", "max-position-embeddings", 1024, false, "max_position_embeddings"},
              {"n_inner", "ffn-hidden-size", none}, {"vocab_size", "vocab-size", 50257},
              {"layer_norm_epsilon", "norm-epsilon", 1e-5},
              {"tie_word_embeddings", untied, true, true},
              {"resid_pdrop", "hidden-dropout", 0.1}, {"attn_pdrop", "attention-dropout", 0.1},
              {"embd_pdrop", "embedding-dropout", 0.1}, {"scale_attn_weights", "", true},
              {"scale_attn_by_inverse_layer_idx", "", false}, {"add_cross_attention", "", false},
              causal},
     .activation_key = "activation_function", .usual_activation = "gelu_new",
     .prefix = "transformer.",
     .modules = {{"wte", {"embedding"}},
                 {"wpe", {"positions"}},
                 {"h.#.ln_1", first_norm},
                 {"h.#.attn.c_attn", qkv, Form::transposed},
                 {"h.#.attn.c_proj", output, Form::transposed},
                 {"h.#.ln_2", second_norm},
                 {"h.#.mlp.c_fc", up, Form::transposed},
                 {"h.#.mlp.c_proj", down, Form::transposed},
                 {"ln_f", last_norm}},
     .head = "lm_head"},

    {.name = "OPT", .model_type = "opt", .architecture = "OPTForCausalLM",
     .fixed = {{"normalization", layer_norm}, {"position-embedding-type", tables}, {"swiglu", off},
               {"parallel-residual", off}, {"norm-epsilon", {"1e-05"}}, {"embedding-dropout", {"0"}}},
     .keys = with_sizes(12, 768, 12,
                        {{"ffn_dim", "ffn-hidden-size", 3072}, {"vocab_size", "vocab-size", 50272},
                         {"max_position_embeddings", "max-position-embeddings", 2048},
                         {"tie_word_embeddings", untied, true, true},
                         {"enable_bias", "disable-bias-linear", true, true},
                         {"dropout", "hidden-dropout", 0.1},
                         {"attention_dropout", "attention-dropout", 0},
                         {"do_layer_norm_before", "", true}, {"_remove_final_layer_norm", "", false},
                         causal}),
     .omission = {"layer_norm_elementwise_affine", {"norm.weight", "norm.bias"}},
     .activation_key = "activation_function", .usual_activation = "relu",
     .embedding_width_key = "word_embed_proj_dim", .prefix = "model.",
     .modules = {{"decoder.embed_tokens", {"embedding"}},
                 {"decoder.embed_positions", {"positions"}, Form::after_two_rows},
                 {"decoder.layers.#.self_attn_layer_norm", first_norm},
                 {"decoder.layers.#.self_attn.q_proj", query},
                 {"decoder.layers.#.self_attn.k_proj", key},
                 {"decoder.layers.#.self_attn.v_proj", value},
                 {"decoder.layers.#.self_attn.out_proj", output},
                 {"decoder.layers.#.final_layer_norm", second_norm},
                 {"decoder.layers.#.fc1", up},
                 {"decoder.layers.#.fc2", down},
                 {"decoder.final_layer_norm", last_norm}},
     .head = "lm_head"},

    {.name = "GPT-NeoX", .model_type = "gpt_neox", .architecture = "GPTNeoXForCausalLM",
     .fixed = {{"normalization", layer_norm}, {"position-embedding-type", ropes}, {"swiglu", off}},
     .keys = with_sizes(44, 6144, 64,
                        {{"intermediate_size", "ffn-hidden-size", 24576},
                         {"vocab_size", "vocab-size", 50432},
                         {"max_position_embeddings", "max-position-embeddings", 2048},
                         {"layer_norm_eps", "norm-epsilon", 1e-5},
                         {"rotary_pct", "rotary-percent", 0.25},
                         {"rotary_emb_base", "rotary-base", 10000},
                         {"use_parallel_residual", "parallel-residual", true},
                         {"attention_bias", "disable-bias-attention", true, true},
                         {"tie_word_embeddings", untied, false, true},
                         {"hidden_dropout", "hidden-dropout", 0},
                         {"attention_dropout", "attention-dropout", 0}, causal}),
     .activation_key = "hidden_act", .usual_activation = "gelu", .head_width_key = "head_dim",
     .prefix = "gpt_neox.",
     .modules = {{"embed_in", {"embedding"}},
                 {"layers.#.input_layernorm", first_norm},
                 {"layers.#.attention.query_key_value", qkv, Form::by_head},
                 {"layers.#.attention.dense", output},
                 {"layers.#.post_attention_layernorm", second_norm},
                 {"layers.#.mlp.dense_h_to_4h", up},
                 {"layers.#.mlp.dense_4h_to_h", down},
                 {"final_layer_norm", last_norm}},
     .head = "embed_out", .newer_head = "lm_head"},

    like_llama({.name = "Llama", .model_type = "llama", .architecture = "LlamaForCausalLM",
                .keys = with_sizes(32, 4096, 32, {attention_bias, mlp_bias})}),

    like_llama({.name = "Mistral", .model_type = "mistral", .architecture = "MistralForCausalLM",
                .fixed = no_biases, .keys = mistral_keys, .windows = Windows::all_layers}),

    like_llama({.name = "Ministral", .model_type = "ministral",
                .architecture = "MinistralForCausalLM",
                .fixed = no_biases, .keys = mistral_keys, .windows = Windows::listed_layers}),

    like_llama({.name = "Qwen 2", .model_type = "qwen2", .architecture = "Qwen2ForCausalLM",
                .fixed = {{"disable-bias-attention", on}, {"disable-bias-mlp", on},
                          {"add-qkv-bias", on}},
                .keys = with_sizes(32, 4096, 32, qwen_keys({})), .windows = Windows::last_layers}),

    like_llama({.name = "Qwen 3", .model_type = "qwen3", .architecture = "Qwen3ForCausalLM",
                .fixed = {{"disable-bias-mlp", on}, {"qk-layernorm", on}},
                .keys = with_sizes(32, 4096, 32,
                                   qwen_keys({{"head_dim", "kv-channels", 128}, attention_bias})),
                .windows = Windows::last_layers,
                .modules = {{"layers.#.self_attn.q_norm", in_layer({"attention.query_norm"})},
                            {"layers.#.self_attn.k_norm", in_layer({"attention.key_norm"})}}}),

    like_llama({.name = "SmolLM3", .model_type = "smollm3", .architecture = "SmolLM3ForCausalLM",
                .keys = with_sizes(36, 2048, 16,
                                   {{"num_key_value_heads", "num-query-groups", 4},
                                    {"vocab_size", "vocab-size", 128256},
                                    {"max_position_embeddings", "max-position-embeddings", 32768},
                                    {"rope_theta", "rotary-base", 2000000},
                                    {"tie_word_embeddings", untied, true, true},
                                    attention_bias, mlp_bias}),
                .windows = Windows::unrotated_layers, .lists_rotated_layers = true}),

    {.name = "ViT", .model_type = "vit", .architecture = "ViTForImageClassification",
     .program = config::Program::vit,
     .fixed = {{"normalization", layer_norm}, {"position-embedding-type", tables}, {"swiglu", off},
               {"parallel-residual", off}, {"pooling", {"cls"}}, {"head-type", {"linear"}},
               {"img-d", {}}},
     .keys = with_sizes(12, 768, 12,
                        {{"intermediate_size", "ffn-hidden-size", 3072},
                         {"patch_size", "patch-dim", 16}, {"num_channels", "num-channels", 3},
                         {"layer_norm_eps", "norm-epsilon", 1e-12},
                         {"hidden_dropout_prob", "hidden-dropout", 0},
                         {"attention_probs_dropout_prob", "attention-dropout", 0},
                         {"is_causal", "", false}}),
     .omission = {"qkv_bias", {"query.bias", "key.bias", "value.bias"}},
     .activation_key = "hidden_act", .usual_activation = "gelu", .head_width_key = "head_dim",
     .prefix = "vit.",
     .modules = {{"embeddings.cls_token", {"class_token"}, Form::batched},
                 {"embeddings.position_embeddings", {"positions"}, Form::batched},
                 {"embeddings.patch_embeddings.projection", {"patches"}, Form::convolution},
                 vit_layer("layernorm_before", "layernorm_before", first_norm),
                 vit_layer("attention.attention.query", "attention.q_proj", query),
                 vit_layer("attention.attention.key", "attention.k_proj", key),
                 vit_layer("attention.attention.value", "attention.v_proj", value),
                 vit_layer("attention.output.dense", "attention.o_proj", output),
                 vit_layer("layernorm_after", "layernorm_after", second_norm),
                 vit_layer("intermediate.dense", "mlp.fc1", up),
                 vit_layer("output.dense", "mlp.fc2", down),
                 {"layernorm", last_norm}},
     .head = "classifier"},
  };
  // clang-format on
}

}  // namespace

const std::vector<Family>& all_families() {
  static const std::vector<Family> kFamilies = table_of_families();
  return kFamilies;
}

}  // namespace vitpar::huggingface
