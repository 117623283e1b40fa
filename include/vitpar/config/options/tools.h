// The options of the subcommands of `vitpar`; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Preprocessing and conversion")
VITPAR_OPTION(input, std::vector<std::string>, {}, data, preprocess | convert, sources("PATH"),
              "To preprocess: JSON Lines, or texts that are one document each; gzipped or not. To "
              "convert: a folder. Required.")
VITPAR_OPTION(to, std::optional<std::string>, {}, output, convert,
              one_of({"hf", "safetensors", "vitpar"}),
              "A Hugging Face model, one file of whole weights, or a checkpoint. Required.")
VITPAR_OPTION(output_prefix, std::optional<std::string>, {}, output, preprocess, path("P"),
              "Write P_text_document.idx and .bin. Required.")
VITPAR_OPTION(json_keys, std::vector<std::string>, {}, data, preprocess, text("KEY"),
              "The keys that hold text; each gets its own files. Default: text.")
VITPAR_OPTION(append_eod, bool, false, data, preprocess, {},
              "End each document with the end-of-document token.")
VITPAR_OPTION(workers, std::optional<int64_t>, {}, layout, preprocess, between(1, 1024),
              "Threads that encode. Default: one for each core.")
VITPAR_OPTION(partitions, int64_t, 1, layout, preprocess, at_least(1),
              "Megatron-LM's; no effect, since one pass uses all cores.")
VITPAR_OPTION(keep_sequential_samples, bool, false, layout, preprocess, {},
              "Megatron-LM's; the order is always kept.")
VITPAR_OPTION(split_sentences, bool, false, data, preprocess, {},
              "Megatron-LM's, for BERT; refused.")
VITPAR_OPTION(keep_newlines, bool, false, data, preprocess, {},
              "Megatron-LM's; no effect without --split-sentences.")
VITPAR_OPTION(lang, std::optional<std::string>, {}, data, preprocess, text("NAME"),
              "Likewise.")

VITPAR_TOPIC("Generation")
VITPAR_OPTION(prompt, std::optional<std::string>, {}, output, generate, text("TEXT"),
              "The text to continue. Default: the start of a document.")
VITPAR_OPTION(max_new_tokens, int64_t, 100, output, generate, at_least(1),
              "Stop after this many, if the document has not ended. For this and the next five, an "
              "imported model's generation settings replace the default.")
VITPAR_OPTION(temperature, double, 1, output, generate, at_least(0),
              "Divides the logits; 0 takes the likeliest token.")
VITPAR_OPTION(top_k, int64_t, 0, output, generate, at_least(0),
              "Draw among this many of the likeliest tokens; 0 for all.")
VITPAR_OPTION(top_p, double, 1, output, generate, between(0, 1),
              "Draw among the fewest likeliest tokens that have this much of the probability.")
VITPAR_OPTION(min_p, double, 0, output, generate, between(0, 1),
              "Draw among the tokens that have at least this share of the likeliest's probability.")
VITPAR_OPTION(repetition_penalty, double, 1, output, generate, at_least(0),
              "Above 1, makes the tokens that the text already has less likely.")
VITPAR_OPTION(ignore_generation_keys, std::vector<std::string>, {}, output, generate, text("KEY"),
              "Pass over these keys of an imported model's generation settings, such as num_beams.")

VITPAR_TOPIC("Inspection")
VITPAR_OPTION(path, std::vector<std::string>, {}, data, inspect, sources("PATH"),
              "Token files, texts, image folders or one run's folder. As the first argument it "
              "needs no flag. Default: --data-path.")
VITPAR_OPTION(iteration, std::optional<int64_t>, {}, output, inspect, at_least(1),
              "Print this iteration's samples. Give the run's folder, with --data-path if its data "
              "have moved, or else all of its flags.")

VITPAR_TOPIC("Schedule")
VITPAR_OPTION(kind, std::optional<std::string>, {}, layout, schedule, schedule_kinds(),
              "Required.")
VITPAR_OPTION(stages, std::optional<int64_t>, {}, layout, schedule, between(1, 1024),
              "Pipeline ranks. Required.")
VITPAR_OPTION(microbatches, std::optional<int64_t>, {}, layout, schedule, between(1, 1048576),
              "Microbatches in a step. Required.")
VITPAR_OPTION(chunks, std::optional<int64_t>, {}, layout, schedule, between(1, 1048576),
              "Chunks of the model on each rank, for interleaved. Default: 2. The V kinds have 2, "
              "and the others 1.")
VITPAR_OPTION(time_f, double, 1, layout, schedule, between(0, 1e30),
              "A chunk's forward pass (F) of one microbatch, in any unit.")
VITPAR_OPTION(time_b, double, 1, layout, schedule, between(0, 1e30),
              "Its input gradient (B).")
VITPAR_OPTION(time_w, double, 1, layout, schedule, between(0, 1e30),
              "Its weight gradient (W).")
VITPAR_OPTION(comm, double, 0, layout, schedule, between(0, 1e30),
              "The latency between two ranks.")
VITPAR_OPTION(mem_f, std::optional<double>, {}, layout, schedule, between(0, 1e30),
              "The memory that F adds. The three add up to 0, so one left out follows from the "
              "others. Default: 1.")
VITPAR_OPTION(mem_b, std::optional<double>, {}, layout, schedule, between(-1e30, 1e30),
              "What B adds; negative if it frees memory. Default: 0.")
VITPAR_OPTION(mem_w, std::optional<double>, {}, layout, schedule, between(-1e30, 0),
              "What W adds. Default: -1.")
VITPAR_OPTION(mem_limit, std::optional<double>, {}, layout, schedule, between(0, 1e30),
              "The most that a rank may hold. zb-1p, zb-2p and zb-v are planned within it, and the "
              "others checked against it. Default: the peak of 1f1b, or twice that for zb-2p.")
VITPAR_OPTION(vocab, std::optional<std::string>, {}, layout, schedule,
              one_of({"1", "2", "interlaced"}),
              "Spread the embedding and the head over the ranks, by that algorithm. It raises the "
              "memory limit by what it needs.")
VITPAR_OPTION(time_s, double, 1, layout, schedule, between(0, 1e30),
              "With that, a rank's softmax pass (S).")
VITPAR_OPTION(time_t, double, 1, layout, schedule, between(0, 1e30),
              "Its table-gradient pass (T).")
VITPAR_OPTION(time_e, double, 0, layout, schedule, between(0, 1e30),
              "Its embedding pass (E), and the backward of that (G).")
VITPAR_OPTION(mem_s, double, 0, layout, schedule, between(0, 1e30),
              "What S holds until T.")
VITPAR_OPTION(svg, std::optional<std::string>, {}, output, schedule, path("FILE"),
              "Draw the schedule there.")
VITPAR_OPTION(csv, std::optional<std::string>, {}, output, schedule, path("FILE"),
              "Write it there, in PyTorch's compute-only format.")
VITPAR_OPTION(width, std::optional<int64_t>, {}, output, schedule, between(40, 10000),
              "The printed picture's columns. Default: the terminal's, or 100.")
// clang-format on

#endif
