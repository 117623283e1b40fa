// The table of supported families: GPT-2, OPT, GPT-NeoX, Llama and its relatives, Mixtral,
// Qwen3-MoE, ViT, ViTMAE and DINOv2.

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

  const std::vector<Naming> qk_norms{
      {"layers.#.self_attn.q_norm", in_layer({"attention.query_norm"})},
      {"layers.#.self_attn.k_norm", in_layer({"attention.key_norm"})}};
  // Takes the name of a layer's mixture, and those of an expert's gate, up and down projections.
  const auto experts_in = [&](const std::string& mixture,
                              const Ours& names) -> std::vector<Naming> {
    const std::string expert = "layers.#." + mixture + ".experts.%.";
    return {{"layers.#." + mixture + ".gate", in_layer({"mlp.router"}), Form::plain,
             {"layers.#.mlp.gate"}},
            {expert + names[0], in_layer({"mlp.experts.%.gate"}), Form::plain,
             {"layers.#.mlp.experts.%.gate_proj"}},
            {expert + names[1], in_layer({"mlp.experts.%.up"}), Form::plain,
             {"layers.#.mlp.experts.%.up_proj"}},
            {expert + names[2], in_layer({"mlp.experts.%.down"}), Form::plain,
             {"layers.#.mlp.experts.%.down_proj"}}};
  };
  auto mixtral_keys = mistral_keys;
  mixtral_keys.insert(mixtral_keys.end(),
                      {{"num_local_experts", "num-experts", 8, false, "num_experts"},
                       {"num_experts_per_tok", "moe-router-topk", 2},
                       {"rms_norm_eps", "norm-epsilon", 1e-5},
                       {"rope_theta", "rotary-base", 1000000}});

  // Returns the modules of ViT's blocks, under these names of a block in files, in transformers 5
  // and in vitpar.
  const auto vit_blocks = [](const std::string& stored, const std::string& newer,
                             const std::string& ours) {
    std::vector<Naming> modules{
        {"layernorm_before", {"attention_norm"}, Form::plain, {"layernorm_before"}},
        {"attention.attention.query", {"attention.query"}, Form::plain, {"attention.q_proj"}},
        {"attention.attention.key", {"attention.key"}, Form::plain, {"attention.k_proj"}},
        {"attention.attention.value", {"attention.value"}, Form::plain, {"attention.v_proj"}},
        {"attention.output.dense", {"attention.output"}, Form::plain, {"attention.o_proj"}},
        {"layernorm_after", {"mlp_norm"}, Form::plain, {"layernorm_after"}},
        {"intermediate.dense", {"mlp.up"}, Form::plain, {"mlp.fc1"}},
        {"output.dense", {"mlp.down"}, Form::plain, {"mlp.fc2"}}};
    for (Naming& module : modules) {
      module.theirs.insert(0, stored);
      module.newer[0].insert(0, newer);
      module.ours[0].insert(0, ours);
    }
    return modules;
  };
  const auto vit_encoder = vit_blocks("encoder.layer.#.", "layers.#.", "transformer.layers.#.");
  auto mae_decoder = vit_blocks("decoder.decoder_layers.#.", "decoder.decoder_layers.#.",
                                "decoder.transformer.layers.#.");
  mae_decoder.insert(mae_decoder.end(),
                     {{"decoder.decoder_embed", {"decoder.embed"}},
                      {"decoder.mask_token", {"decoder.mask_token"}, Form::batched},
                      {"decoder.decoder_pos_embed", {"decoder.positions"}, Form::batched},
                      {"decoder.decoder_norm", {"decoder.transformer.final_norm"}},
                      {"decoder.decoder_pred", {"decoder.head"}}});
  const Ours tasks_of_a_head{"classify", "multilabel", "regress"};
  const Family::Key vit_mlp{"intermediate_size", "ffn-hidden-size", 3072};
  const Family::Key vit_epsilon{"layer_norm_eps", "norm-epsilon", 1e-12};

  // Adds what ViT and its relatives share.
  const auto like_vit = [&](Family family) {
    family.program = config::Program::vit;
    family.fixed.insert({{"normalization", layer_norm}, {"parallel-residual", off},
                         {"position-embedding-type", {"learned_absolute", "sinusoidal", "sincos"}},
                         {"head-type", {"linear"}}, {"img-d", {}}});
    family.keys = with_sizes(12, 768, 12, family.keys);
    family.keys.insert(family.keys.end(),
                       {{"num_channels", "num-channels", 3},
                        {"hidden_dropout_prob", "hidden-dropout", 0},
                        {"attention_probs_dropout_prob", "attention-dropout", 0},
                        {"is_causal", "", false}});
    family.omission = {"qkv_bias", {"query.bias", "key.bias", "value.bias"}};
    family.activation_key = "hidden_act";
    family.usual_activation = "gelu";
    family.head_width_key = "head_dim";
    family.modules.insert(
        family.modules.begin(),
        {{"embeddings.cls_token", {"class_token"}, Form::batched},
         {"embeddings.position_embeddings", {"positions"}, Form::batched},
         {"embeddings.patch_embeddings.projection", {"patches"}, Form::convolution}});
    family.modules.push_back({"layernorm", last_norm});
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
                .windows = Windows::last_layers, .modules = qk_norms}),

    like_llama({.name = "Mixtral", .model_type = "mixtral", .architecture = "MixtralForCausalLM",
                .fixed = no_biases, .keys = mixtral_keys, .windows = Windows::all_layers,
                .has_window_by_default = false,
                .experts = experts_in("block_sparse_moe", {"w1", "w3", "w2"})}),

    like_llama({.name = "Qwen3-MoE", .model_type = "qwen3_moe",
                .architecture = "Qwen3MoeForCausalLM",
                .fixed = {{"disable-bias-mlp", on}, {"qk-layernorm", on}},
                .keys = with_sizes(24, 2048, 32,
                                   {{"intermediate_size", "ffn-hidden-size", 6144},
                                    {"num_key_value_heads", "num-query-groups", 4},
                                    {"vocab_size", "vocab-size", 151936},
                                    {"max_position_embeddings", "max-position-embeddings", 32768},
                                    {"num_experts", "num-experts", 128, false, "num_local_experts"},
                                    {"num_experts_per_tok", "moe-router-topk", 8},
                                    {"moe_intermediate_size", "moe-ffn-hidden-size", 768},
                                    {"norm_topk_prob", "moe-router-pre-softmax", false, true},
                                    attention_bias}),
                .windows = Windows::all_layers_if_on, .lists_dense_layers = true,
                .modules = qk_norms,
                .experts = experts_in("mlp", {"gate_proj", "up_proj", "down_proj"})}),

    like_llama({.name = "SmolLM3", .model_type = "smollm3", .architecture = "SmolLM3ForCausalLM",
                .keys = with_sizes(36, 2048, 16,
                                   {{"num_key_value_heads", "num-query-groups", 4},
                                    {"vocab_size", "vocab-size", 128256},
                                    {"max_position_embeddings", "max-position-embeddings", 32768},
                                    {"rope_theta", "rotary-base", 2000000},
                                    {"tie_word_embeddings", untied, true, true},
                                    attention_bias, mlp_bias}),
                .windows = Windows::unrotated_layers, .has_window_by_default = false,
                .lists_rotated_layers = true}),

    like_vit({.name = "ViT", .model_type = "vit", .architecture = "ViTForImageClassification",
              .base_architecture = "ViTModel",
              .fixed = {{"task", tasks_of_a_head}, {"swiglu", off}, {"pooling", {"cls"}}},
              .keys = {vit_mlp, vit_epsilon},
              .prefix = "vit.", .modules = vit_encoder, .head = "classifier"}),

    like_vit({.name = "ViTMAE", .model_type = "vit_mae", .architecture = "ViTMAEForPreTraining",
              .base_architecture = "ViTMAEModel",
              .fixed = {{"task", {"mae"}}, {"swiglu", off}, {"pooling", {"cls", "cls-mean"}},
                        {"embedding-dropout", {"0"}}},
              .keys = {vit_mlp, vit_epsilon, {"mask_ratio", "mask-ratio", 0.75},
                       {"norm_pix_loss", "norm-pix-loss", false},
                       {"decoder_num_hidden_layers", "decoder-num-layers", 8},
                       {"decoder_hidden_size", "decoder-hidden-size", 512},
                       {"decoder_num_attention_heads", "decoder-num-attention-heads", 16},
                       {"decoder_intermediate_size", "decoder-ffn-hidden-size", 2048}},
              .prefix = "vit.", .modules = vit_encoder, .decoder = mae_decoder}),

    like_vit({.name = "DINOv2", .model_type = "dinov2",
              .architecture = "Dinov2ForImageClassification", .base_architecture = "Dinov2Model",
              .fixed = {{"task", tasks_of_a_head}, {"pooling", {"cls-mean"}}},
              .keys = {{"layer_norm_eps", "norm-epsilon", 1e-6},
                       {"layerscale_value", "layer-scale", 1}, {"use_swiglu_ffn", "swiglu", false}},
              .usual_patch = 14, .ratio_key = "mlp_ratio", .takes_any_size = true,
              .prefix = "dinov2.",
              .modules = {{"encoder.layer.#.norm1", first_norm},
                          {"encoder.layer.#.attention.attention.query", query, Form::plain,
                           {"encoder.layer.#.attention.q_proj"}},
                          {"encoder.layer.#.attention.attention.key", key, Form::plain,
                           {"encoder.layer.#.attention.k_proj"}},
                          {"encoder.layer.#.attention.attention.value", value, Form::plain,
                           {"encoder.layer.#.attention.v_proj"}},
                          {"encoder.layer.#.attention.output.dense", output, Form::plain,
                           {"encoder.layer.#.attention.o_proj"}},
                          {"encoder.layer.#.layer_scale1.lambda1", in_layer({"attention_scale"}),
                           Form::bare},
                          {"encoder.layer.#.norm2", second_norm},
                          {"encoder.layer.#.mlp.fc1", up},
                          {"encoder.layer.#.mlp.fc2", down},
                          {"encoder.layer.#.layer_scale2.lambda1", in_layer({"mlp_scale"}),
                           Form::bare}},
              .gated_mlp = {{"encoder.layer.#.mlp.weights_in", in_layer({"mlp.gate", "mlp.up"}),
                             Form::stacked,
                             {"encoder.layer.#.mlp.gate_proj", "encoder.layer.#.mlp.up_proj"}},
                            {"encoder.layer.#.mlp.weights_out", down, Form::plain,
                             {"encoder.layer.#.mlp.down_proj"}}},
              .head = "classifier"}),
  };
  // clang-format on
}

}  // namespace

const std::vector<Family>& all_families() {
  static const std::vector<Family> kFamilies = table_of_families();
  return kFamilies;
}

}  // namespace vitpar::huggingface
