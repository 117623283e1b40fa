// The options of the tokenizer and the data; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Tokenizer")
VITPAR_OPTION(tokenizer_type, std::optional<std::string>, {}, data.of_model(),
              gpt | preprocess | generate,
              one_of({"Byte", "GPT2BPETokenizer", "HFTokenizer", "GPTSentencePieceTokenizer"}),
              "The kind of tokenizer. Without this flag, training reads a text file as bytes.")
VITPAR_OPTION(vocab_file, std::optional<std::string>, {}, data.copied().per_machine(),
              gpt | preprocess | generate, path("FILE"),
              "GPT-2's vocab.json, or for HFTokenizer a tokenizer.json.")
VITPAR_OPTION(merge_file, std::optional<std::string>, {}, data.copied().per_machine(),
              gpt | preprocess | generate, path("FILE"),
              "GPT-2's merges.txt.")
VITPAR_OPTION(tokenizer_model, std::optional<std::string>, {}, data.of_model().per_machine(),
              gpt | preprocess | generate, path("FILE"),
              "A SentencePiece model, or for HFTokenizer a tokenizer.json or its folder.")
VITPAR_OPTION(vocab_size, std::optional<int64_t>, {}, architecture, gpt | preprocess, at_least(1),
              "The size of the vocabulary; token ids are below it. Default: the tokenizer's size, "
              "or 256.")
VITPAR_OPTION(eod_id, std::optional<int64_t>, {}, data.of_model(), gpt | preprocess, at_least(0),
              "The end-of-document token. Default: the tokenizer's.")

VITPAR_TOPIC("Data")
VITPAR_OPTION(data_path, std::vector<std::string>, {},
              data.among(Role::sources).per_machine(), both, path("PATH"),
              "The data. For GPT, one or more text files or .idx/.bin prefixes, optionally with a "
              "weight before each. For ViT, a folder, or NetCDF, HDF5, NIfTI or .npy files.")
VITPAR_OPTION(train_data_path, std::vector<std::string>, {},
              data.among(Role::sources).per_machine(), gpt, path("PATH"),
              "The training data, written as for --data-path. It replaces --data-path and --split.")
VITPAR_OPTION(valid_data_path, std::vector<std::string>, {},
              data.among(Role::sources).per_machine(), gpt, path("PATH"),
              "The validation data that go with --train-data-path.")
VITPAR_OPTION(test_data_path, std::vector<std::string>, {},
              data.among(Role::sources).per_machine(), gpt, path("PATH"),
              "The test data that go with --train-data-path.")
VITPAR_OPTION(data_cache_path, std::optional<std::string>, {}, output.per_machine(), gpt,
              path("DIR"),
              "The folder for the cached sample index tables. Default: beside the data, or else in "
              "the user's cache.")
VITPAR_OPTION(split, std::string, "969,30,1", data, both, text("A,B,C"),
              "Shares of the data for training, validation and test. A ViT cuts files of fields in "
              "their order, by default 9,1.")
VITPAR_OPTION(mock_data, bool, false, data.among(Role::sources), both, {},
              "Train on random data.")
VITPAR_OPTION(shapes_data, bool, false, data.among(Role::sources), vit, {},
              "Train on generated shapes.")
VITPAR_OPTION(augment, std::string, "none", recipe.fixed(), vit,
              one_of({"none", "flip", "crop-flip", "resized-crop", "full"}),
              "Random augmentation of training images. resized-crop also flips, and full adds "
              "colour jitter and RandAugment's operations to that.")
VITPAR_OPTION(max_bad_samples, int64_t, 0, recipe.of_score(), trainers, at_least(0),
              "Leave out up to this many samples that cannot be read, and name each.")
VITPAR_OPTION(num_workers, std::optional<int64_t>, {}, layout.per_machine(), trainers, between(0,
              256),
              "Threads per rank that read batches ahead. Default: 2, or on a GPU the rank's share "
              "of the cores, up to 32.")

VITPAR_TOPIC("Conversations")
VITPAR_OPTION(sft, bool, false, data.fixed(), gpt, {},
              "Fine-tune on the answers in JSON Lines files, whose rows hold messages, a prompt "
              "and a completion, or input_ids and labels.")
VITPAR_OPTION(long_rows, std::string, "skip", data, gpt, one_of({"skip", "cut", "error"}),
              "What --sft does with a row of more than --seq-length tokens. Skipped and cut rows "
              "are counted and reported.")
VITPAR_OPTION(chat_template, std::optional<std::string>, {}, data.copied().per_machine(),
              gpt | generate, path("FILE"),
              "A Jinja chat template, a tokenizer_config.json or a Hugging Face folder. "
              "Checkpoints and exports keep the template. Default: the model's own.")
VITPAR_OPTION(chat_template_kwargs, std::optional<std::string>, {}, data, gpt | generate,
              text("JSON"),
              "An object of variables for the chat template, such as enable_thinking.")
VITPAR_OPTION(chat_date, std::optional<std::string>, {}, data, gpt | generate, text("YYYY-MM-DD"),
              "The date that a chat template writes. Default: today's in generation; in training "
              "2024-07-26, so that a run does not depend on the day.")
VITPAR_OPTION(row, std::vector<int64_t>, {}, output, inspect, at_least(1),
              "With --sft, print the tokens of the rows on these lines of the file, and mark the "
              "trained ones.")
// clang-format on

#endif
