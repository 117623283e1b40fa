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
VITPAR_OPTION(normalization, std::string, "LayerNorm", architecture, transformers,
              one_of({"LayerNorm", "RMSNorm"}),
              "The kind of every normalization layer.")
VITPAR_OPTION(norm_epsilon, double, 1e-5, architecture, transformers, above(0),
              "Added to the variance in every norm.")
VITPAR_OPTION(activation, std::string, "gelu", architecture, transformers,
              one_of({"gelu", "gelu-tanh", "relu"}),
              "The MLP's activation.")
VITPAR_OPTION(swiglu, bool, false, architecture, transformers, {},
              "Use a gated SiLU MLP in place of --activation.")
VITPAR_OPTION(disable_bias_linear, bool, false, architecture, transformers, {},
              "Remove the biases of all linear layers in the transformer blocks.")
VITPAR_OPTION(disable_bias_attention, bool, false, architecture, transformers, {},
              "Remove the biases of the attention projections.")
VITPAR_OPTION(disable_bias_mlp, bool, false, architecture, transformers, {},
              "Remove the biases of the MLP's linear layers.")
VITPAR_OPTION(disable_bias_norm, bool, false, architecture, transformers, {},
              "Remove the biases of the LayerNorms.")
VITPAR_OPTION(parallel_residual, bool, false, architecture, transformers, {},
              "Attention and MLP both read the block's input, as in GPT-NeoX.")
VITPAR_OPTION(position_embedding_type, std::string, "learned_absolute", architecture, transformers,
              one_of({"learned_absolute", "sinusoidal", "rope"}),
              "How positions are encoded; rope is for GPT only.")
VITPAR_OPTION(hidden_dropout, double, 0.1, recipe.of_model(), transformers, at_least(0).below(1),
              "Dropout on the outputs of attention and the MLP.")
VITPAR_OPTION(attention_dropout, double, 0.1, recipe.of_model(), transformers, at_least(0).below(1),
              "Dropout on attention probabilities.")
VITPAR_OPTION(embedding_dropout, std::optional<double>, {}, recipe.of_model(), transformers,
              at_least(0).below(1),
              "Dropout on the embeddings. Default: --hidden-dropout.")
VITPAR_OPTION(init_method_std, double, 0.02, recipe, transformers, above(0),
              "Standard deviation of the initial weights.")
VITPAR_OPTION(output_init_std, std::optional<double>, {}, recipe, transformers, above(0),
              "Initial standard deviation of the attention and MLP output projections. Default: "
              "--init-method-std / sqrt(2 x layers).")

VITPAR_TOPIC("GPT")
VITPAR_OPTION(seq_length, std::optional<int64_t>, {}, architecture.adaptable(), gpt, at_least(1),
              "Tokens per sample. Required.")
VITPAR_OPTION(max_position_embeddings, std::optional<int64_t>, {}, architecture.adaptable(), gpt,
              at_least(1),
              "Positions that the model can tell apart. Default: --seq-length.")
VITPAR_OPTION(rotary_percent, double, 1, architecture, gpt | own_transformer, above(0).up_to(1),
              "The fraction of each head's channels that the rotary embedding (rope) rotates.")
VITPAR_OPTION(rotary_base, double, 10000, architecture.adaptable(), gpt | own_transformer, above(1),
              "The base of the rotary embedding's wavelengths.")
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
VITPAR_OPTION(sample_tokens, int64_t, 0, output, gpt, at_least(0),
              "Tokens of text to sample after training.")
VITPAR_OPTION(sample_prompt, std::string, "\n", output, gpt, text("TEXT"),
              "The prompt that the text of --sample-tokens continues.")
// clang-format on

#endif
