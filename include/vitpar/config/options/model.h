// The options of the transformer, and of a GPT; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Model")
VITPAR_OPTION(num_layers, std::optional<int64_t>, {}, architecture, transformers, between(1, 16384),
              "The number of transformer blocks. Required.")
VITPAR_OPTION(hidden_size, std::optional<int64_t>, {}, architecture, transformers, at_least(1),
              "Width of the residual stream. Required.")
VITPAR_OPTION(ffn_hidden_size, std::optional<int64_t>, {}, architecture, transformers, at_least(1),
              "Width of the MLP. Default: 4 x hidden size; with --swiglu 8/3 x, rounded down to a "
              "multiple of 64.")
VITPAR_OPTION(num_attention_heads, std::optional<int64_t>, {}, architecture, transformers,
              at_least(1),
              "The number of attention heads for the queries. Required.")
VITPAR_OPTION(num_query_groups, std::optional<int64_t>, {}, architecture, transformers, at_least(1),
              "The number of key and value heads. Default: --num-attention-heads.")
VITPAR_OPTION(group_query_attention, bool, false, architecture, transformers, {},
              "Change the default of --num-query-groups to 1.")
VITPAR_OPTION(kv_channels, std::optional<int64_t>, {}, architecture, transformers,
              between(1, 65536),
              "The size of each attention head. Default: --hidden-size / --num-attention-heads.")
VITPAR_OPTION(qk_layernorm, bool, false, architecture, transformers, {},
              "Normalize each head of the queries and of the keys, before any rotation (QK-norm).")
VITPAR_OPTION(normalization, std::string, "LayerNorm", architecture, transformers,
              one_of({"LayerNorm", "RMSNorm"}),
              "The kind of every normalization layer.")
VITPAR_OPTION(norm_epsilon, double, 1e-5, architecture, transformers, above(0),
              "Added to the variance in every norm.")
VITPAR_OPTION(activation, std::string, "gelu", architecture, transformers,
              one_of({"gelu", "gelu-tanh", "relu", "squared-relu"}),
              "The MLP's activation.")
VITPAR_OPTION(swiglu, bool, false, architecture, transformers, {},
              "Use a gated SiLU MLP in place of --activation.")
VITPAR_OPTION(disable_bias_linear, bool, false, architecture, transformers, {},
              "Remove the biases of all linear layers in the transformer blocks.")
VITPAR_OPTION(disable_bias_attention, bool, false, architecture, transformers, {},
              "Remove the biases of the attention projections.")
VITPAR_OPTION(add_qkv_bias, bool, false, architecture, transformers, {},
              "Keep the biases of Q, K and V where attention otherwise has none, as in Qwen 2.")
VITPAR_OPTION(disable_bias_mlp, bool, false, architecture, transformers, {},
              "Remove the biases of the MLP's linear layers.")
VITPAR_OPTION(disable_bias_norm, bool, false, architecture, transformers, {},
              "Remove the biases of the LayerNorms.")
VITPAR_OPTION(parallel_residual, bool, false, architecture, transformers, {},
              "Attention and MLP both read the block's input, as in GPT-NeoX.")
VITPAR_OPTION(position_embedding_type, std::string, "learned_absolute", architecture, transformers,
              one_of({"learned_absolute", "sinusoidal", "sincos", "rope", "yarn"}),
              "How positions are encoded. sincos, for a ViT, has sines along each axis. yarn, for "
              "GPT, is rope stretched by YaRN.")
VITPAR_OPTION(layer_scale, std::optional<double>, {}, architecture, vit | own_transformer, above(0),
              "Multiply each block's two branches by learned vectors, which start at this value.")
VITPAR_OPTION(hidden_dropout, double, 0.1, recipe.of_model(), transformers, at_least(0).below(1),
              "Dropout on the outputs of attention and the MLP.")
VITPAR_OPTION(attention_dropout, double, 0.1, recipe.of_model(), transformers, at_least(0).below(1),
              "Dropout on attention probabilities.")
VITPAR_OPTION(embedding_dropout, std::optional<double>, {}, recipe.of_model(), transformers,
              at_least(0).below(1),
              "Dropout on the embeddings. Default: --hidden-dropout.")
VITPAR_OPTION(drop_path_rate, double, 0, recipe, vit | own_transformer, at_least(0).below(1),
              "Stochastic depth: how often a sample skips a branch of the last block. The rate "
              "rises evenly from 0 in the first block.")
VITPAR_OPTION(init_method_std, double, 0.02, recipe, transformers, above(0),
              "Standard deviation of the initial weights.")
VITPAR_OPTION(output_init_std, std::optional<double>, {}, recipe, transformers, at_least(0),
              "Initial standard deviation of the attention and MLP output projections; with 0, "
              "each block starts as the identity. Default: --init-method-std / sqrt(2 x layers).")

VITPAR_TOPIC("Mixture of experts")
VITPAR_OPTION(num_experts, int64_t, 1, architecture, transformers, between(1, 4096),
              "Replace each block's MLP with this many experts, among which a router chooses for "
              "each token. 1 is the usual MLP.")
VITPAR_OPTION(moe_router_topk, int64_t, 2, architecture.adaptable(), transformers,
              at_least(1),
              "The number of experts that each token goes through.")
VITPAR_OPTION(moe_ffn_hidden_size, std::optional<int64_t>, {}, architecture, transformers,
              at_least(1),
              "Width of each expert. Default: --ffn-hidden-size.")
VITPAR_OPTION(moe_layer_freq, std::string, "1", architecture, transformers, text("N|LIST"),
              "The layers that have experts: the first and then every Nth, or those with a 1 in a "
              "list such as [0]*2+[1]*10.")
VITPAR_OPTION(moe_shared_expert_intermediate_size, std::optional<int64_t>, {}, architecture,
              transformers, at_least(1),
              "Add a shared expert of this width, which every token goes through.")
VITPAR_OPTION(moe_router_score_function, std::string, "softmax", architecture, transformers,
              one_of({"softmax", "sigmoid"}),
              "What turns the router's logits into the weights of the chosen experts.")
VITPAR_OPTION(moe_router_pre_softmax, bool, false, architecture, transformers, {},
              "Take the softmax over all experts, so that the chosen ones' weights add up to less "
              "than 1.")
VITPAR_OPTION(moe_router_topk_scaling_factor, double, 1, architecture, transformers, above(0),
              "Multiply the weights of the chosen experts by this.")
VITPAR_OPTION(moe_router_enable_expert_bias, bool, false, architecture, transformers, {},
              "Balance a sigmoid router's loads with a bias, which changes its choice of experts "
              "and not their weights.")
VITPAR_OPTION(moe_router_bias_update_rate, double, 1e-3, recipe.of_model(), transformers,
              at_least(0),
              "What each update adds to the bias of an expert with too few tokens, and takes from "
              "that of one with too many.")
VITPAR_OPTION(moe_router_load_balancing_type, std::string, "seq_aux_loss", recipe.of_model(),
              transformers, one_of({"seq_aux_loss", "none"}),
              "seq_aux_loss adds a loss that is least if each sample uses all experts equally.")
VITPAR_OPTION(moe_aux_loss_coeff, double, 0.01, recipe.of_model(), transformers, at_least(0),
              "The coefficient of each layer's balance loss. An imported model brings its own.")
VITPAR_OPTION(moe_z_loss_coeff, double, 0, recipe.of_model(), transformers, at_least(0),
              "The coefficient of each router's z-loss, the mean of (log Z)^2, which keeps its "
              "logits small. 1e-3 is usual.")
VITPAR_OPTION(moe_per_layer_logging, bool, false, output, transformers, {},
              "Log the load of every expert in every layer, and not only the least and the "
              "greatest.")

VITPAR_TOPIC("GPT")
VITPAR_OPTION(seq_length, std::optional<int64_t>, {}, architecture.adaptable(), gpt, at_least(1),
              "Tokens per sample. Required.")
VITPAR_OPTION(max_position_embeddings, std::optional<int64_t>, {}, architecture.adaptable(), gpt,
              at_least(1),
              "Positions that the model can tell apart. Default: --seq-length.")
VITPAR_OPTION(untie_embeddings_and_output_weights, bool, false, architecture, gpt, {},
              "Give the output layer its own weight, instead of sharing the token embedding's.")
VITPAR_OPTION(make_vocab_size_divisible_by, int64_t, 128, layout, gpt, at_least(1),
              "Pad the vocabulary to a multiple of this. Padding changes speed, not results.")
VITPAR_OPTION(eod_mask_loss, bool, false, recipe.of_score(), gpt, {},
              "Take no loss at end-of-document tokens.")
VITPAR_OPTION(reset_attention_mask, bool, false, recipe.of_score(), gpt, {},
              "Let each token attend only within its own document.")
VITPAR_OPTION(reset_position_ids, bool, false, recipe.of_score(), gpt, {},
              "Each document's positions start at 0.")
VITPAR_OPTION(z_loss_coeff, double, 0, recipe, gpt, at_least(0),
              "In training, add this times (log Z)^2 to each token's loss, where Z is the "
              "softmax's denominator. It keeps the logits from drifting; PaLM uses 1e-4.")
VITPAR_OPTION(sample_tokens, int64_t, 0, output, gpt, at_least(0),
              "Tokens of text to sample after training.")
VITPAR_OPTION(sample_prompt, std::string, "\n", output, gpt, text("TEXT"),
              "The prompt that the text of --sample-tokens continues.")

VITPAR_TOPIC("Rotary positions and sliding windows")
VITPAR_OPTION(rotary_percent, double, 1, architecture, gpt | own_transformer, above(0).up_to(1),
              "The fraction of each head's channels that the rotary embedding (rope) rotates.")
VITPAR_OPTION(rotary_base, double, 10000, architecture.adaptable(), gpt | own_transformer, above(1),
              "The base of the rotary embedding's wavelengths.")
VITPAR_OPTION(no_rope_freq, std::optional<std::string>, {}, architecture, gpt | own_transformer,
              text("N|LIST"),
              "The layers that are not rotated: every Nth, or those with a 1 in a list such as "
              "[0,0,0,1]*9.")
VITPAR_OPTION(rotary_seq_len_interpolation_factor, std::optional<double>, {},
              architecture.adaptable(), gpt | own_transformer, at_least(1),
              "Divide rope's positions by this (linear scaling).")
VITPAR_OPTION(use_rope_scaling, bool, false, architecture.adaptable(), gpt | own_transformer, {},
              "Slow rope's low frequencies down, as Llama 3.1 does.")
VITPAR_OPTION(rope_scaling_factor, double, 8, architecture.adaptable(), gpt | own_transformer,
              at_least(1),
              "The factor of --use-rope-scaling; Llama 3.2 has 32.")
VITPAR_OPTION(rope_original_max_position_embeddings, int64_t, 8192, architecture.adaptable(),
              gpt | own_transformer, at_least(1),
              "For --use-rope-scaling, the length of the context before it was stretched.")
VITPAR_OPTION(rope_low_freq_factor, double, 1, architecture.adaptable(), gpt | own_transformer,
              above(0),
              "For --use-rope-scaling, a frequency with fewer turns than this in the original "
              "context is slowed by the whole factor.")
VITPAR_OPTION(rope_high_freq_factor, double, 4, architecture.adaptable(), gpt | own_transformer,
              above(0),
              "For --use-rope-scaling, a frequency with more turns than this is left as it is.")
VITPAR_OPTION(rotary_scaling_factor, double, 1, architecture.adaptable(), gpt | own_transformer,
              at_least(1),
              "The factor by which YaRN stretches the context.")
VITPAR_OPTION(yarn_original_max_position_embeddings, int64_t, 4096, architecture.adaptable(),
              gpt | own_transformer, at_least(1),
              "For YaRN, the length of the context before it was stretched. A checkpoint's context "
              "replaces the default.")
VITPAR_OPTION(yarn_beta_slow, double, 1, architecture.adaptable(), gpt | own_transformer, above(0),
              "For YaRN, a frequency with fewer turns than this in the original context is slowed "
              "by the whole factor.")
VITPAR_OPTION(yarn_beta_fast, double, 32, architecture.adaptable(), gpt | own_transformer, above(0),
              "For YaRN, a frequency with more turns than this is left as it is.")
VITPAR_OPTION(yarn_attention_factor, std::optional<double>, {}, architecture.adaptable(),
              gpt | own_transformer, above(0),
              "YaRN multiplies the rotated channels of queries and keys by this. Default: 1 + 0.1 "
              "x ln(--rotary-scaling-factor).")
VITPAR_OPTION(no_yarn_correction_range_round_to_int, bool, false, architecture.adaptable(),
              gpt | own_transformer, {},
              "Do not round the ends of YaRN's ramp to whole pairs of channels.")
VITPAR_OPTION(window_size, std::optional<std::string>, {}, architecture.adaptable(),
              gpt | own_transformer, text("LEFT,RIGHT"),
              "A query sees only itself and the LEFT tokens before it, so a window of 4096 is "
              "4095,0. A LEFT of -1 sets no limit.")
VITPAR_OPTION(window_attn_skip_freq, std::optional<std::string>, {}, architecture.adaptable(),
              gpt | own_transformer, text("N|LIST"),
              "The layers that have the window: all but every Nth, or those with a 1 in a list "
              "such as [0]*4+[1]*8. Default: all.")
// clang-format on

#endif
