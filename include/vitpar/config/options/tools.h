// The options of the subcommands of `vitpar`; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Preprocessing and conversion")
VITPAR_OPTION(input, std::vector<std::string>, {}, data, preprocess | convert | predict,
              sources("PATH"),
              "To preprocess: JSON Lines, or texts that are one document each; gzipped or not. To "
              "convert: a folder. To predict: files of fields, or a folder. Required.")
VITPAR_OPTION(to, std::optional<std::string>, {}, output, convert,
              one_of({"hf", "safetensors", "vitpar"}),
              "The format to convert to: a Hugging Face model, one safetensors file of unsharded "
              "weights, or a vitpar checkpoint. Required.")
VITPAR_OPTION(output_prefix, std::optional<std::string>, {}, output, preprocess, path("P"),
              "Write the tokens to P_text_document.idx and P_text_document.bin. Required.")
VITPAR_OPTION(json_keys, std::vector<std::string>, {}, data, preprocess, text("KEY"),
              "The keys that hold text; each gets its own files. Default: text.")
VITPAR_OPTION(append_eod, bool, false, data, preprocess, {},
              "End each document with the end-of-document token.")
VITPAR_OPTION(workers, std::optional<int64_t>, {}, layout, preprocess, between(1, 1024),
              "Threads that tokenize. Default: one for each core.")
VITPAR_OPTION(partitions, int64_t, 1, layout, preprocess, at_least(1),
              "Accepted for Megatron-LM's sake; it has no effect, since one pass uses all cores.")
VITPAR_OPTION(keep_sequential_samples, bool, false, layout, preprocess, {},
              "Accepted for Megatron-LM's sake; the order of the documents is always kept.")
VITPAR_OPTION(split_sentences, bool, false, data, preprocess, {},
              "Megatron-LM's flag for BERT's data, which vitpar refuses.")
VITPAR_OPTION(keep_newlines, bool, false, data, preprocess, {},
              "Accepted for Megatron-LM's sake; it has no effect without --split-sentences.")
VITPAR_OPTION(lang, std::optional<std::string>, {}, data, preprocess, text("NAME"),
              "Accepted for Megatron-LM's sake; it has no effect without --split-sentences.")

VITPAR_TOPIC("Generation")
VITPAR_OPTION(prompt, std::vector<std::string>, {}, output, generate,
              (Accepted{.placeholder = "TEXT", .adds_up = true}),
              "The texts to continue, or with --chat the questions to answer, each in quotes. "
              "Default: the start of a document.")
VITPAR_OPTION(prompt_file, std::vector<std::string>, {}, output, generate, sources("FILE"),
              "More prompts: one on each line of a text, or JSON Lines with `prompt`, `messages` "
              "or `input_ids`.")
VITPAR_OPTION(chat, bool, false, output, generate, {},
              "Answer each prompt as the assistant, in the model's chat template. With no prompt, "
              "hold a conversation on standard input.")
VITPAR_OPTION(system, std::optional<std::string>, {}, output, generate, text("TEXT"),
              "With --chat, the system message. Default: the template's own, if it has one.")
VITPAR_OPTION(jsonl, bool, false, output, generate, {},
              "Print a line of JSON for each prompt, with the text, the token ids and why the text "
              "ended.")
VITPAR_OPTION(inference_max_requests, int64_t, 16, layout, generate, between(1, 65536),
              "The most prompts that are continued at a time. It changes only speed and memory.")
VITPAR_OPTION(report_speed, bool, false, output, generate, {},
              "At the end, print the number of new tokens and their time on standard error.")
VITPAR_OPTION(stop, std::vector<std::string>, {}, output, generate,
              (Accepted{.placeholder = "TEXT", .adds_up = true}),
              "End the text where it would go on with one of these strings, which is left out.")
VITPAR_OPTION(min_new_tokens, std::optional<int64_t>, {}, output, generate, at_least(0),
              "Do not end the document before this many new tokens. Default: an imported model's "
              "generation settings, or 0.")
VITPAR_OPTION(max_new_tokens, int64_t, 100, output, generate, at_least(1),
              "Stop after this many new tokens, if the document has not ended. With --chat the "
              "default is 1024. An imported model's generation settings replace the default.")
VITPAR_OPTION(temperature, double, 1, output, generate, at_least(0),
              "Divides the logits before sampling; 0 takes the likeliest token. An imported "
              "model's generation settings replace the default.")
VITPAR_OPTION(top_k, int64_t, 0, output, generate, at_least(0),
              "Sample among this many of the likeliest tokens; 0 for all. An imported model's "
              "generation settings replace the default.")
VITPAR_OPTION(top_p, double, 1, output, generate, between(0, 1),
              "Sample among the fewest likeliest tokens whose probabilities add up to this. An "
              "imported model's generation settings replace the default.")
VITPAR_OPTION(min_p, double, 0, output, generate, between(0, 1),
              "Sample among the tokens with at least this fraction of the likeliest token's "
              "probability. An imported model's generation settings replace the default.")
VITPAR_OPTION(repetition_penalty, double, 1, output, generate, at_least(0),
              "Above 1, makes the tokens that are already in the text less likely. An imported "
              "model's generation settings replace the default.")
VITPAR_OPTION(ignore_generation_keys, std::vector<std::string>, {}, output, generate, text("KEY"),
              "Ignore these keys of an imported model's generation settings, such as num_beams.")

VITPAR_TOPIC("Inspection")
VITPAR_OPTION(path, std::vector<std::string>, {}, data, inspect, sources("PATH"),
              "What to inspect: token files, texts, image folders or one run's folder. As the "
              "first argument it needs no flag. Default: --data-path.")
VITPAR_OPTION(iteration, std::optional<int64_t>, {}, output, inspect, at_least(1),
              "Print this iteration's samples. Give the run's folder, with --data-path if its data "
              "have moved, or else all of its flags.")

VITPAR_TOPIC("Schedule")
VITPAR_OPTION(kind, std::optional<std::string>, {}, layout, schedule, schedule_kinds(),
              "The pipeline schedule to simulate. Required.")
VITPAR_OPTION(stages, std::optional<int64_t>, {}, layout, schedule, between(1, 1024),
              "Pipeline ranks. Required.")
VITPAR_OPTION(microbatches, std::optional<int64_t>, {}, layout, schedule, between(1, 1048576),
              "Microbatches in a step. Required.")
VITPAR_OPTION(chunks, std::optional<int64_t>, {}, layout, schedule, between(1, 1048576),
              "Chunks of the model on each rank, for interleaved. Default: 2. The V kinds have 2, "
              "and the others 1.")
VITPAR_OPTION(time_f, double, 1, layout, schedule, between(0, 1e30),
              "The time of one chunk's forward pass (F) on one microbatch, in any unit.")
VITPAR_OPTION(time_b, double, 1, layout, schedule, between(0, 1e30),
              "The time of one chunk's input-gradient pass (B), in the unit of --time-f.")
VITPAR_OPTION(time_w, double, 1, layout, schedule, between(0, 1e30),
              "The time of one chunk's weight-gradient pass (W), in the unit of --time-f.")
VITPAR_OPTION(comm, double, 0, layout, schedule, between(0, 1e30),
              "The latency between two ranks, in the unit of --time-f.")
VITPAR_OPTION(mem_f, std::optional<double>, {}, layout, schedule, between(0, 1e30),
              "The memory that a forward pass (F) adds. --mem-f, --mem-b and --mem-w add up to 0, "
              "so one left out follows from the others. Default: 1.")
VITPAR_OPTION(mem_b, std::optional<double>, {}, layout, schedule, between(-1e30, 1e30),
              "The memory that an input-gradient pass (B) adds; negative if it frees memory. "
              "Default: 0.")
VITPAR_OPTION(mem_w, std::optional<double>, {}, layout, schedule, between(-1e30, 0),
              "The memory that a weight-gradient pass (W) adds; negative, since it frees memory. "
              "Default: -1.")
VITPAR_OPTION(mem_limit, std::optional<double>, {}, layout, schedule, between(0, 1e30),
              "The most memory that a rank may hold. zb-1p, zb-2p and zb-v are planned within it, "
              "and the other schedules checked against it. Default: the peak of 1f1b, or twice "
              "that for zb-2p.")
VITPAR_OPTION(vocab, std::optional<std::string>, {}, layout, schedule,
              one_of({"1", "2", "interlaced"}),
              "Shard the embedding and the output layer over the ranks, by this algorithm of "
              "vocabulary parallelism. The memory limit rises by what the algorithm needs.")
VITPAR_OPTION(time_s, double, 1, layout, schedule, between(0, 1e30),
              "With --vocab, the time of a rank's softmax pass (S).")
VITPAR_OPTION(time_t, double, 1, layout, schedule, between(0, 1e30),
              "With --vocab, the time of a rank's pass for the output layer's weight gradient (T).")
VITPAR_OPTION(time_e, double, 0, layout, schedule, between(0, 1e30),
              "With --vocab, the time of a rank's embedding pass (E), and also of its backward "
              "(G).")
VITPAR_OPTION(mem_s, double, 0, layout, schedule, between(0, 1e30),
              "With --vocab, the memory held from a softmax pass (S) to its weight-gradient pass "
              "(T).")
VITPAR_OPTION(svg, std::optional<std::string>, {}, output, schedule, path("FILE"),
              "Draw the schedule in this SVG file.")
VITPAR_OPTION(csv, std::optional<std::string>, {}, output, schedule, path("FILE"),
              "Write the schedule to this file, in PyTorch's compute-only CSV format.")
VITPAR_OPTION(width, std::optional<int64_t>, {}, output, schedule, between(40, 10000),
              "The width of the printed schedule, in columns. Default: the terminal's, or 100.")
// clang-format on

#endif
