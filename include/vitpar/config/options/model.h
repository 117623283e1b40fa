// The options of the transformer, and of a GPT; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Model")
VITPAR_OPTION(num_layers, std::optional<int64_t>, {}, architecture, both, between(1, 16384),
              "Transformer blocks. Required.")
VITPAR_OPTION(hidden_size, std::optional<int64_t>, {}, architecture, both, at_least(1),
              "Width of the residual stream. Required.")
VITPAR_OPTION(ffn_hidden_size, std::optional<int64_t>, {}, architecture, both, at_least(1),
              "Width of the MLP. Default: 4 x hidden size; with --swiglu 8/3 x, rounded down to a "
              "multiple of 64.")
VITPAR_OPTION(num_attention_heads, std::optional<int64_t>, {}, architecture, both, at_least(1),
              "Query heads. Required.")
VITPAR_OPTION(num_query_groups, std::optional<int64_t>, {}, architecture, both, at_least(1),
              "Key and value heads. Default: as many as query heads.")
VITPAR_OPTION(group_query_attention, bool, false, architecture, both, {},
              "Make the default of --num-query-groups 1.")
VITPAR_OPTION(normalization, std::string, "LayerNorm", architecture, both,
              one_of({"LayerNorm", "RMSNorm"}),
              "The kind of every norm.")
VITPAR_OPTION(norm_epsilon, double, 1e-5, architecture, both, above(0),
              "Added to the variance in every norm.")
VITPAR_OPTION(activation, std::string, "gelu", architecture, both,
              one_of({"gelu", "gelu-tanh", "relu"}),
              "The MLP's activation.")
VITPAR_OPTION(swiglu, bool, false, architecture, both, {},
              "Use a gated SiLU MLP in place of --activation.")
VITPAR_OPTION(disable_bias_linear, bool, false, architecture, both, {},
              "No biases in the blocks' linear layers.")
VITPAR_OPTION(disable_bias_attention, bool, false, architecture, both, {},
              "None in attention's.")
VITPAR_OPTION(disable_bias_mlp, bool, false, architecture, both, {},
              "None in the MLP's.")
VITPAR_OPTION(disable_bias_norm, bool, false, architecture, both, {},
              "No biases in LayerNorm.")
VITPAR_OPTION(parallel_residual, bool, false, architecture, both, {},
              "Attention and MLP both read the block's input, as in GPT-NeoX.")
VITPAR_OPTION(position_embedding_type, std::string, "learned_absolute", architecture, both,
              one_of({"learned_absolute", "sinusoidal", "rope"}),
              "How positions are encoded; rope is for GPT only.")
VITPAR_OPTION(hidden_dropout, double, 0.1, recipe.of_model(), both, at_least(0).below(1),
              "Dropout on the outputs of attention and the MLP.")
VITPAR_OPTION(attention_dropout, double, 0.1, recipe.of_model(), both, at_least(0).below(1),
              "Dropout on attention probabilities.")
VITPAR_OPTION(embedding_dropout, std::optional<double>, {}, recipe.of_model(), both,
              at_least(0).below(1),
              "Dropout on the embeddings. Default: --hidden-dropout.")
VITPAR_OPTION(init_method_std, double, 0.02, recipe, both, above(0),
              "Standard deviation of the initial weights.")
VITPAR_OPTION(output_init_std, std::optional<double>, {}, recipe, both, above(0),
              "That of attention's and the MLP's last layers. Default: the other over the root of "
              "twice the layers.")

VITPAR_TOPIC("GPT")
VITPAR_OPTION(seq_length, std::optional<int64_t>, {}, architecture.adaptable(), gpt, at_least(1),
              "Tokens per sample. Required.")
VITPAR_OPTION(max_position_embeddings, std::optional<int64_t>, {}, architecture.adaptable(), gpt,
              at_least(1),
              "Positions that the model can tell apart. Default: --seq-length.")
VITPAR_OPTION(rotary_percent, double, 1, architecture, gpt, above(0).up_to(1),
              "The share of each head that rope rotates.")
VITPAR_OPTION(rotary_base, double, 10000, architecture.adaptable(), gpt, above(1),
              "The base of rope's wavelengths.")
VITPAR_OPTION(untie_embeddings_and_output_weights, bool, false, architecture, gpt, {},
              "Give the head a matrix of its own.")
VITPAR_OPTION(make_vocab_size_divisible_by, int64_t, 128, layout, gpt, at_least(1),
              "Pad the vocabulary to a multiple of this. Padding changes speed, not results.")
VITPAR_OPTION(eod_mask_loss, bool, false, recipe.of_score(), gpt, {},
              "Take no loss at end-of-document tokens.")
VITPAR_OPTION(reset_attention_mask, bool, false, recipe.of_score(), gpt, {},
              "A token sees only its own document.")
VITPAR_OPTION(reset_position_ids, bool, false, recipe.of_score(), gpt, {},
              "Each document's positions start at 0.")
VITPAR_OPTION(sample_tokens, int64_t, 0, output, gpt, at_least(0),
              "Tokens of text to sample after training.")
VITPAR_OPTION(sample_prompt, std::string, "\n", output, gpt, text("TEXT"),
              "The text that the sample continues.")
// clang-format on

#endif
