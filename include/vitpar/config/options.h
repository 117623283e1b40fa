// The option schema. Each entry becomes a member of `Settings`, a flag (with dashes for
// underscores), a key of presets, a line of --help and a row of docs/options.md:
//
//   VITPAR_OPTION(name, type, default, programs, accepted values, help)
//
// `bool` is a switch and `std::vector` a list. Where the default is not fixed the type is
// `std::optional`, and the help says what its absence means. The accepted values are spelled in
// lib/config/schema.h; checks that involve several options are in lib/config/checks.cpp.
//
// This file is included once for each use of the list. Include vitpar/config/settings.h instead.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Job")
VITPAR_OPTION(nproc, std::optional<int64_t>, {}, jobs, between(1, 1024),
              "Start this many local ranks. Default: join the launcher's job, or run alone.")
VITPAR_OPTION(device, std::string, "auto", jobs | generate, one_of({"auto", "cpu", "cuda", "xpu"}),
              "Where to compute; cuda also stands for ROCm.")
VITPAR_OPTION(threads, std::optional<int64_t>, {}, jobs | generate, between(1, 4096),
              "CPU threads per rank. Default: a fair share of the cores.")
VITPAR_OPTION(distributed_backend, std::optional<std::string>, {}, jobs, one_of({"nccl", "gloo"}),
              "Default: NCCL, or Gloo on CPU and when ranks outnumber GPUs.")
VITPAR_OPTION(master_addr, std::optional<std::string>, {}, jobs, text("HOST"),
              "The host where the ranks meet. Default: the launcher's.")
VITPAR_OPTION(master_port, std::optional<int64_t>, {}, jobs, between(1, 65535),
              "The port where the ranks meet. Default: the launcher's.")
VITPAR_OPTION(distributed_timeout_minutes, double, 10, jobs, above(0).up_to(100000),
              "How long a rank waits for the others before it fails.")

VITPAR_TOPIC("Settings")
VITPAR_OPTION(config, std::vector<std::string>, {}, both, sources("FILE"),
              "YAML or JSON whose keys are these flags' names. Flags override it.")
VITPAR_OPTION(neox_config, std::vector<std::string>, {}, gpt, sources("FILE"),
              "GPT-NeoX's files, with its defaults. --config and flags override them.")
VITPAR_OPTION(preset, std::optional<std::string>, {}, both, text("NAME"),
              "Start from a named model and recipe, which files and flags override.")
VITPAR_OPTION(list_presets, bool, false, both, {},
              "Print the presets and exit.")
VITPAR_OPTION(print_config, bool, false, both, {},
              "Print the resolved settings, as --config takes them, and exit.")
VITPAR_OPTION(dry_run, bool, false, both, {},
              "Check the settings, print what the run would need, and exit.")
VITPAR_OPTION(world_size, std::optional<int64_t>, {}, both, between(1, 1048576),
              "The job's ranks, for those two. Default: the launcher's, or the fewest that fit.")
VITPAR_OPTION(ranks_per_node, std::optional<int64_t>, {}, both, at_least(1),
              "For advice only. Default: the launcher's, or 8 in a dry run.")
VITPAR_OPTION(device_memory_gib, std::optional<double>, {}, both, above(0),
              "For advice only. Default: the device's, or 80 in a dry run.")

VITPAR_TOPIC("Model")
VITPAR_OPTION(num_layers, std::optional<int64_t>, {}, both, between(1, 16384),
              "Transformer blocks. Required.")
VITPAR_OPTION(hidden_size, std::optional<int64_t>, {}, both, at_least(1),
              "Width of the residual stream. Required.")
VITPAR_OPTION(ffn_hidden_size, std::optional<int64_t>, {}, both, at_least(1),
              "Width of the MLP. Default: 4 x hidden size; with --swiglu 8/3 x, rounded down to a "
              "multiple of 64.")
VITPAR_OPTION(num_attention_heads, std::optional<int64_t>, {}, both, at_least(1),
              "Query heads. Required.")
VITPAR_OPTION(num_query_groups, std::optional<int64_t>, {}, both, at_least(1),
              "Key and value heads. Default: as many as query heads.")
VITPAR_OPTION(group_query_attention, bool, false, both, {},
              "Make the default of --num-query-groups 1.")
VITPAR_OPTION(normalization, std::string, "LayerNorm", both, one_of({"LayerNorm", "RMSNorm"}),
              "The kind of every norm.")
VITPAR_OPTION(norm_epsilon, double, 1e-5, both, above(0),
              "Added to the variance in every norm.")
VITPAR_OPTION(activation, std::string, "gelu", both, one_of({"gelu", "gelu-tanh", "relu"}),
              "The MLP's activation.")
VITPAR_OPTION(swiglu, bool, false, both, {},
              "Use a gated SiLU MLP in place of --activation.")
VITPAR_OPTION(disable_bias_linear, bool, false, both, {},
              "No biases in the blocks' linear layers.")
VITPAR_OPTION(disable_bias_attention, bool, false, both, {},
              "None in attention's.")
VITPAR_OPTION(disable_bias_mlp, bool, false, both, {},
              "None in the MLP's.")
VITPAR_OPTION(disable_bias_norm, bool, false, both, {},
              "No biases in LayerNorm.")
VITPAR_OPTION(parallel_residual, bool, false, both, {},
              "Attention and MLP both read the block's input, as in GPT-NeoX.")
VITPAR_OPTION(position_embedding_type, std::string, "learned_absolute", both,
              one_of({"learned_absolute", "sinusoidal", "rope"}),
              "How positions are encoded; rope is for GPT only.")
VITPAR_OPTION(hidden_dropout, double, 0.1, both, at_least(0).below(1),
              "Dropout on the outputs of attention and the MLP.")
VITPAR_OPTION(attention_dropout, double, 0.1, both, at_least(0).below(1),
              "Dropout on attention probabilities.")
VITPAR_OPTION(embedding_dropout, std::optional<double>, {}, both, at_least(0).below(1),
              "Dropout on the embeddings. Default: --hidden-dropout.")
VITPAR_OPTION(init_method_std, double, 0.02, both, above(0),
              "Standard deviation of the initial weights.")
VITPAR_OPTION(output_init_std, std::optional<double>, {}, both, above(0),
              "That of attention's and the MLP's last layers. Default: the other over the root of "
              "twice the layers.")

VITPAR_TOPIC("GPT")
VITPAR_OPTION(seq_length, std::optional<int64_t>, {}, gpt, at_least(1),
              "Tokens per sample. Required.")
VITPAR_OPTION(max_position_embeddings, std::optional<int64_t>, {}, gpt, at_least(1),
              "Positions that the model can tell apart. Default: --seq-length.")
VITPAR_OPTION(rotary_percent, double, 1, gpt, above(0).up_to(1),
              "The share of each head that rope rotates.")
VITPAR_OPTION(rotary_base, double, 10000, gpt, above(1),
              "The base of rope's wavelengths.")
VITPAR_OPTION(untie_embeddings_and_output_weights, bool, false, gpt, {},
              "Give the head a matrix of its own.")
VITPAR_OPTION(make_vocab_size_divisible_by, int64_t, 128, gpt, at_least(1),
              "Pad the vocabulary to a multiple of this. Padding changes speed, not results.")
VITPAR_OPTION(eod_mask_loss, bool, false, gpt, {},
              "Take no loss at end-of-document tokens.")
VITPAR_OPTION(reset_attention_mask, bool, false, gpt, {},
              "A token sees only its own document.")
VITPAR_OPTION(reset_position_ids, bool, false, gpt, {},
              "Each document's positions start at 0.")
VITPAR_OPTION(sample_tokens, int64_t, 0, gpt, at_least(0),
              "Tokens of text to sample after training.")
VITPAR_OPTION(sample_prompt, std::string, "\n", gpt, text("TEXT"),
              "The text that the sample continues.")

VITPAR_TOPIC("ViT")
VITPAR_OPTION(img_h, std::optional<int64_t>, {}, vit, at_least(1),
              "Image height; other sizes are resized and cropped. Default: from the data.")
VITPAR_OPTION(img_w, std::optional<int64_t>, {}, vit, at_least(1),
              "Image width. Default: from the data.")
VITPAR_OPTION(img_d, std::optional<int64_t>, {}, vit, at_least(1),
              "A third axis, for volumes. Default: from the data.")
VITPAR_OPTION(num_channels, std::optional<int64_t>, {}, vit, at_least(1),
              "Channels per pixel. Default: from the data.")
VITPAR_OPTION(num_classes, std::optional<int64_t>, {}, vit, at_least(1),
              "Classes. Default: from the data.")
VITPAR_OPTION(patch_dim, int64_t, 16, vit, at_least(1),
              "The side of a patch.")
VITPAR_OPTION(pooling, std::string, "cls", vit, one_of({"cls", "mean"}),
              "What the head reads: a class token, or the mean over tokens.")
VITPAR_OPTION(head_type, std::string, "linear", vit, one_of({"linear", "tanh"}),
              "The classifier: one linear layer, or two with tanh between them.")
VITPAR_OPTION(data_mean, std::vector<double>, {}, vit, {},
              "Subtracted from pixels on the scale 0 to 1, or from an array's own values if those "
              "are not bytes: one value, or one per channel. Default: from the data.")
VITPAR_OPTION(data_std, std::vector<double>, {}, vit, above(0),
              "Then divides them: one value, or one per channel. Default: from the data.")

VITPAR_TOPIC("Tokenizer")
VITPAR_OPTION(tokenizer_type, std::optional<std::string>, {}, gpt | preprocess | generate,
              one_of({"Byte", "GPT2BPETokenizer", "HFTokenizer", "GPTSentencePieceTokenizer"}),
              "What the ids stand for. Training reads a text as bytes without it.")
VITPAR_OPTION(vocab_file, std::optional<std::string>, {}, gpt | preprocess | generate,
              text("FILE"),
              "GPT-2's vocab.json, or for HFTokenizer a tokenizer.json.")
VITPAR_OPTION(merge_file, std::optional<std::string>, {}, gpt | preprocess | generate,
              text("FILE"),
              "GPT-2's merges.txt.")
VITPAR_OPTION(tokenizer_model, std::optional<std::string>, {}, gpt | preprocess | generate,
              text("FILE"),
              "A SentencePiece model, or for HFTokenizer a tokenizer.json or its folder.")
VITPAR_OPTION(vocab_size, std::optional<int64_t>, {}, gpt | preprocess, at_least(1),
              "Token ids are below this. Default: the tokenizer's size, or 256.")
VITPAR_OPTION(eod_id, std::optional<int64_t>, {}, gpt | preprocess, at_least(0),
              "The end-of-document token. Default: the tokenizer's.")

VITPAR_TOPIC("Data")
VITPAR_OPTION(data_path, std::vector<std::string>, {}, both, text("PATH"),
              "For GPT a text file or an .idx/.bin prefix, several, or several with a weight "
              "before each. For ViT a folder.")
VITPAR_OPTION(train_data_path, std::vector<std::string>, {}, gpt, text("PATH"),
              "The same for training only, in place of --data-path and --split.")
VITPAR_OPTION(valid_data_path, std::vector<std::string>, {}, gpt, text("PATH"),
              "With that, the data for validation.")
VITPAR_OPTION(test_data_path, std::vector<std::string>, {}, gpt, text("PATH"),
              "With that, the data for the test.")
VITPAR_OPTION(data_cache_path, std::optional<std::string>, {}, gpt, text("DIR"),
              "Where sample tables are kept. Default: beside the data, or else in the user's cache.")
VITPAR_OPTION(split, std::string, "969,30,1", gpt, text("A,B,C"),
              "Shares of the data for training, validation and test.")
VITPAR_OPTION(mock_data, bool, false, both, {},
              "Train on random data.")
VITPAR_OPTION(shapes_data, bool, false, vit, {},
              "Train on generated shapes.")
VITPAR_OPTION(augment, std::string, "none", vit, one_of({"none", "crop-flip", "full"}),
              "Random changes to train images; full adds a resized crop, colour jitter and "
              "RandAugment's operations.")
VITPAR_OPTION(num_workers, std::optional<int64_t>, {}, both, between(0, 256),
              "Threads per rank that read batches ahead. Default: 2, or on a GPU the rank's share "
              "of the cores, up to 32.")

VITPAR_TOPIC("Training")
VITPAR_OPTION(micro_batch_size, std::optional<int64_t>, {}, both, at_least(1),
              "Samples per forward pass on a rank. Default: all of its share.")
VITPAR_OPTION(global_batch_size, std::optional<int64_t>, {}, both, at_least(1),
              "Samples per update. Default: microbatch x accumulation x data-parallel ranks.")
VITPAR_OPTION(gradient_accumulation_steps, std::optional<int64_t>, {}, both, between(1, 1048576),
              "Microbatches per update on a rank. Any two of these three give the third.")
VITPAR_OPTION(train_iters, std::optional<int64_t>, {}, both, at_least(1),
              "Length of the run, in updates. This or --train-samples is required.")
VITPAR_OPTION(train_samples, std::optional<int64_t>, {}, both, between(1, 1e18),
              "Length of the run, in samples; rounded down to whole global batches.")
VITPAR_OPTION(lr, std::optional<double>, {}, both, at_least(0),
              "Peak learning rate. Required.")
VITPAR_OPTION(min_lr, double, 0, both, at_least(0),
              "The rate at which the decay ends.")
VITPAR_OPTION(lr_decay_style, std::string, "linear", both,
              one_of({"constant", "linear", "cosine", "inverse-square-root", "exponential"}),
              "How the rate falls after the warm-up.")
VITPAR_OPTION(lr_rules, std::string, "megatron", both, one_of({"megatron", "neox"}),
              "Whose schedule: GPT-NeoX's warm-up starts an update in, its linear decay aims at 0, "
              "and its curves go on past their end.")
VITPAR_OPTION(lr_warmup_init, double, 0, both, at_least(0),
              "The rate at which the warm-up starts.")
VITPAR_OPTION(lr_warmup_iters, std::optional<int64_t>, {}, both, at_least(0),
              "Linear warm-up, in updates. Default: none.")
VITPAR_OPTION(lr_warmup_samples, std::optional<int64_t>, {}, both, between(0, 1e18),
              "The warm-up, in samples.")
VITPAR_OPTION(lr_warmup_fraction, std::optional<double>, {}, both, at_least(0).below(1),
              "The warm-up, as a share of the decay's length.")
VITPAR_OPTION(lr_decay_iters, std::optional<int64_t>, {}, both, at_least(1),
              "The update at which the decay ends. Default: the last.")
VITPAR_OPTION(lr_decay_samples, std::optional<int64_t>, {}, both, between(1, 1e18),
              "The end of the decay, in samples.")
VITPAR_OPTION(adam_beta1, double, 0.9, both, at_least(0).below(1),
              "Decay of AdamW's first moment.")
VITPAR_OPTION(adam_beta2, double, 0.999, both, at_least(0).below(1),
              "Decay of AdamW's second moment.")
VITPAR_OPTION(adam_eps, double, 1e-8, both, above(0),
              "Added to AdamW's denominator.")
VITPAR_OPTION(weight_decay, double, 0.01, both, at_least(0),
              "Decoupled weight decay. Biases and norms get none.")
VITPAR_OPTION(clip_grad, double, 1, both, at_least(0),
              "The largest global gradient norm; 0 turns clipping off.")
VITPAR_OPTION(label_smoothing, double, 0, both, at_least(0).below(1),
              "The share of each training target that is spread evenly over all classes.")
VITPAR_OPTION(seed, int64_t, 1234, both | generate, between(0, 1e18),
              "Decides the initial weights, the order of samples, dropout and sampled text.")
VITPAR_OPTION(eval_interval, int64_t, 1000, both, at_least(1),
              "Updates between evaluations. Training also ends with one.")
VITPAR_OPTION(eval_iters, int64_t, 100, both, at_least(-1),
              "Global batches per evaluation; 0 for none, -1 for the whole split.")
VITPAR_OPTION(exit_interval, std::optional<int64_t>, {}, both, at_least(1),
              "Save and stop when the iteration is a multiple of this.")
VITPAR_OPTION(exit_duration_in_mins, std::optional<double>, {}, both, above(0),
              "Save and stop after the first update that ends this long after the start.")
VITPAR_OPTION(ddp_bucket_size, std::optional<int64_t>, {}, both, between(1, 1e18),
              "Gradient elements per data-parallel reduction. Default: the optimizer's choice.")

VITPAR_TOPIC("Precision")
VITPAR_OPTION(bf16, bool, false, both | generate, {},
              "Compute in bf16, with fp32 master weights and gradients. Without it, fp32.")
VITPAR_OPTION(fp16, bool, false, both, {},
              "The same in fp16, with a scaled loss. An update that overflows is skipped.")
VITPAR_OPTION(loss_scale, std::optional<double>, {}, both, above(0).up_to(1e30),
              "A fixed loss scale. Default: one that follows the overflows.")
VITPAR_OPTION(initial_loss_scale, double, 65536, both, above(0).up_to(1e30),
              "Where that one starts.")
VITPAR_OPTION(min_loss_scale, double, 1, both, above(0).up_to(1e30),
              "An overflow at this scale ends the run.")
VITPAR_OPTION(loss_scale_window, int64_t, 1000, both, at_least(1),
              "Clean updates in a row that double the scale.")
VITPAR_OPTION(hysteresis, int64_t, 2, both, at_least(1),
              "From this overflow on, counted since the scale last doubled, each halves it.")
VITPAR_OPTION(fp64, bool, false, both, {},
              "Do everything in fp64, to compare runs closely.")
VITPAR_OPTION(tf32, bool, false, both, {},
              "On a GPU, multiply fp32 matrices in TF32, which rounds the factors to 10 bits.")
VITPAR_OPTION(kernels, std::string, "auto", both | generate | selftest, one_of({"auto", "fused", "reference"}),
              "auto checks each fused kernel at start-up, and replaces one that fails with its "
              "reference; fused skips the check; reference runs only LibTorch's operations.")
VITPAR_OPTION(deterministic_mode, bool, false, both, {},
              "Use only kernels whose results and dropout masks can be reproduced.")
VITPAR_OPTION(verify_layout, std::optional<int64_t>, {}, both, at_least(1),
              "Do not train: compare this many updates under this layout and on one rank, in fp64 "
              "and then in the run's own precision.")

VITPAR_TOPIC("Tensor and sequence parallelism")
VITPAR_OPTION(tensor_model_parallel_size, int64_t, 1, both, between(1, 65536),
              "Ranks that cut each layer's weights. It must divide the key and value heads.")
VITPAR_OPTION(sequence_parallel, bool, false, both, {},
              "The tensor ranks also cut the tokens in norms, dropout and residuals.")
VITPAR_OPTION(ulysses_size, int64_t, 1, both, between(1, 65536),
              "Ranks that cut the sequence and trade tokens for heads in attention.")
VITPAR_OPTION(ring_size, int64_t, 1, both, between(1, 65536),
              "Ranks that cut the sequence and pass keys and values around.")
VITPAR_OPTION(context_parallel_size, std::optional<int64_t>, {}, both, between(1, 65536),
              "Megatron-LM's name for --ring-size.")
VITPAR_OPTION(recompute_granularity, std::optional<std::string>, {}, both,
              one_of({"full", "selective"}),
              "Save memory by computing again in backward: whole blocks, or only their norms and "
              "activation functions. Default: neither.")

VITPAR_TOPIC("Pipeline parallelism")
VITPAR_OPTION(pipeline_model_parallel_size, int64_t, 1, both, between(1, 1024),
              "Ranks that share the layers.")
VITPAR_OPTION(pipeline_schedule, std::optional<std::string>, {}, both, schedule_kinds(),
              "The order of their passes. Default: 1f1b, or what the flags below imply.")
VITPAR_OPTION(num_layers_per_virtual_pipeline_stage, std::optional<int64_t>, {}, both, at_least(1),
              "Interleave stages of at most this many layers. Default: two stages per rank, if "
              "the schedule is interleaved.")
VITPAR_OPTION(enable_layer_redistribution, bool, false, both, {},
              "Give the end stages fewer layers, so that all have about the same FLOPs.")
VITPAR_OPTION(final_stage_num_layers, std::optional<int64_t>, {}, both, at_least(0),
              "With redistribution, the last stage's layers; the others share the rest evenly.")
VITPAR_OPTION(enable_zero_bubble, bool, false, both, {},
              "Make zb-1p the default schedule.")
VITPAR_OPTION(zero_bubble_v_schedule, bool, false, both, {},
              "Use the V schedule that the next flag names.")
VITPAR_OPTION(zero_bubble_v_schedule_mem_setup, std::string, "zb", both,
              one_of({"zb", "half", "min"}), "zb-v, v-half or v-min.")
VITPAR_OPTION(zero_bubble_max_pending_backward, std::string, "auto", both, text("N|auto"),
              "The microbatches whose activations a rank may hold under zb-1p, zb-2p and zb-v. "
              "auto: as many as there are pipeline ranks, and twice that for zb-2p.")
VITPAR_OPTION(zero_bubble_pipeline_timers_start_iter, int64_t, 100, both, at_least(0),
              "Time the passes after this many updates.")
VITPAR_OPTION(zero_bubble_pipeline_timers_end_iter, int64_t, 110, both, at_least(1),
              "After this many, plan again from those times.")

VITPAR_TOPIC("Vocabulary parallelism")
VITPAR_OPTION(enable_vocab_parallel, bool, false, gpt, {},
              "Spread the embedding and the head over all pipeline ranks, by Algorithm 2.")
VITPAR_OPTION(disable_backward_fusion, bool, false, gpt, {},
              "Use Algorithm 1, which has two barriers.")
VITPAR_OPTION(use_interlaced_schedule, bool, false, gpt, {},
              "Run the head on all pipeline ranks at the same time, as tensor ranks do.")

VITPAR_TOPIC("Sharded state")
VITPAR_OPTION(zero_stage, std::optional<int64_t>, {}, both, between(0, 3),
              "What the data and sequence ranks share out: 1 the optimizer's state, 2 also the "
              "gradients, 3 also the weights. Default: 0.")
VITPAR_OPTION(use_distributed_optimizer, bool, false, both, {},
              "Make the default of --zero-stage 1.")
VITPAR_OPTION(mics_shard_size, std::optional<int64_t>, {}, both, at_least(1),
              "Share within groups of this many of those ranks. Default: all of them.")

VITPAR_TOPIC("Checkpoints")
VITPAR_OPTION(save, std::optional<std::string>, {}, both, text("DIR"),
              "Save there: at the end, when the run is stopped, and at the interval.")
VITPAR_OPTION(save_interval, std::optional<int64_t>, {}, both, at_least(1),
              "Updates between checkpoints. Default: none in between.")
VITPAR_OPTION(extra_save_iters, std::vector<int64_t>, {}, both, at_least(0),
              "Also save after these iterations, and never remove those; 0 is the start.")
VITPAR_OPTION(keep_last, std::optional<int64_t>, {}, both, at_least(1),
              "Remove all but this many checkpoints. Default: keep all.")
VITPAR_OPTION(load, std::optional<std::string>, {}, both | generate, text("DIR"),
              "A checkpoint, or a folder for its latest. If that has none and is --save too, the "
              "run starts afresh.")
VITPAR_OPTION(finetune, bool, false, both, {},
              "Start a new run from the weights of --load.")
VITPAR_OPTION(pretrained_checkpoint, std::optional<std::string>, {}, both, text("DIR"),
              "Start from these weights for as long as --load has no checkpoint.")
VITPAR_OPTION(override_opt_param_scheduler, bool, false, both, {},
              "Resume with this learning-rate schedule where it differs from the checkpoint's.")
VITPAR_OPTION(use_checkpoint_opt_param_scheduler, bool, false, both, {},
              "Resume with the checkpoint's.")
VITPAR_OPTION(skip_train, bool, false, both, {},
              "Only evaluate.")
VITPAR_OPTION(predictions_file, std::optional<std::string>, {}, vit, text("FILE"),
              "At the end, write a row of JSON for each valid and test image. With --skip-train, "
              "--data-path may be any folder of images.")

VITPAR_TOPIC("Output")
VITPAR_OPTION(output, std::optional<std::string>, {}, convert | selftest, text("PATH"),
              "For convert, a new or empty folder, which is required. For selftest, the YAML file; "
              "by default vitpar-selftest.yaml.")
VITPAR_OPTION(log_interval, int64_t, 100, both | preprocess, at_least(1),
              "Updates between log lines.")
VITPAR_OPTION(log_throughput, bool, false, both, {},
              "Add TFLOP/s per rank to the log lines.")
VITPAR_OPTION(metrics_file, std::optional<std::string>, {}, both, text("FILE"),
              "Write a row of JSON for every update and evaluation.")
VITPAR_OPTION(tensorboard_dir, std::optional<std::string>, {}, both, text("DIR"),
              "Write the same as TensorBoard's events.")
VITPAR_OPTION(results_file, std::optional<std::string>, {}, both, text("FILE"),
              "At the end, append a row of JSON with the run's layout and median speed.")
VITPAR_OPTION(benchmark, bool, false, both, {},
              "Time 50 updates on mock data, as metaseq does.")
VITPAR_OPTION(log_comms, bool, false, both, {},
              "With each log line, list rank 0's communication. It makes a GPU wait for each part.")
VITPAR_OPTION(log_flops, bool, false, both, {},
              "List the parameters and FLOPs of each module.")
VITPAR_OPTION(profile, bool, false, both, {},
              "Trace some updates, for Perfetto and Nsight Systems.")
VITPAR_OPTION(profile_step_start, int64_t, 10, both, at_least(0),
              "Start after this many updates.")
VITPAR_OPTION(profile_step_end, int64_t, 12, both, at_least(1),
              "Stop after this many.")
VITPAR_OPTION(profile_ranks, std::vector<int64_t>, {}, both, at_least(0),
              "The ranks to trace. Default: the first 16.")
VITPAR_OPTION(profile_file, std::string, "trace.json", both, text("FILE"),
              "Where the trace goes.")

VITPAR_TOPIC("Preprocessing and conversion")
VITPAR_OPTION(input, std::vector<std::string>, {}, preprocess | convert, sources("PATH"),
              "To preprocess: JSON Lines, or texts that are one document each; gzipped or not. To "
              "convert: a folder. Required.")
VITPAR_OPTION(to, std::optional<std::string>, {}, convert, one_of({"hf", "safetensors", "vitpar"}),
              "A Hugging Face model, one file of whole weights, or a checkpoint. Required.")
VITPAR_OPTION(output_prefix, std::optional<std::string>, {}, preprocess, text("P"),
              "Write P_text_document.idx and .bin. Required.")
VITPAR_OPTION(json_keys, std::vector<std::string>, {}, preprocess, text("KEY"),
              "The keys that hold text; each gets its own files. Default: text.")
VITPAR_OPTION(append_eod, bool, false, preprocess, {},
              "End each document with the end-of-document token.")
VITPAR_OPTION(workers, std::optional<int64_t>, {}, preprocess, between(1, 1024),
              "Threads that encode. Default: one for each core.")
VITPAR_OPTION(partitions, int64_t, 1, preprocess, at_least(1),
              "Megatron-LM's; no effect, since one pass uses all cores.")
VITPAR_OPTION(keep_sequential_samples, bool, false, preprocess, {},
              "Megatron-LM's; the order is always kept.")
VITPAR_OPTION(split_sentences, bool, false, preprocess, {},
              "Megatron-LM's, for BERT; refused.")
VITPAR_OPTION(keep_newlines, bool, false, preprocess, {},
              "Megatron-LM's; no effect without --split-sentences.")
VITPAR_OPTION(lang, std::optional<std::string>, {}, preprocess, text("NAME"),
              "Likewise.")

VITPAR_TOPIC("Generation")
VITPAR_OPTION(prompt, std::optional<std::string>, {}, generate, text("TEXT"),
              "The text to continue. Default: the start of a document.")
VITPAR_OPTION(max_new_tokens, int64_t, 100, generate, at_least(1),
              "Stop after this many, if the document has not ended.")
VITPAR_OPTION(temperature, double, 1, generate, at_least(0),
              "Divides the logits; 0 takes the likeliest token.")
VITPAR_OPTION(top_k, int64_t, 0, generate, at_least(0),
              "Draw among this many of the likeliest tokens; 0 for all.")

VITPAR_TOPIC("Inspection")
VITPAR_OPTION(path, std::vector<std::string>, {}, inspect, sources("PATH"),
              "Token files, texts, image folders or one run's folder. As the first argument it "
              "needs no flag. Default: --data-path.")
VITPAR_OPTION(iteration, std::optional<int64_t>, {}, inspect, at_least(1),
              "Print this iteration's samples. Give the run's folder, with --data-path if its data "
              "have moved, or else all of its flags.")

VITPAR_TOPIC("Schedule")
VITPAR_OPTION(kind, std::optional<std::string>, {}, schedule, schedule_kinds(),
              "Required.")
VITPAR_OPTION(stages, std::optional<int64_t>, {}, schedule, between(1, 1024),
              "Pipeline ranks. Required.")
VITPAR_OPTION(microbatches, std::optional<int64_t>, {}, schedule, between(1, 1048576),
              "Microbatches in a step. Required.")
VITPAR_OPTION(chunks, std::optional<int64_t>, {}, schedule, between(1, 1048576),
              "Chunks of the model on each rank, for interleaved. Default: 2. The V kinds have 2, "
              "and the others 1.")
VITPAR_OPTION(time_f, double, 1, schedule, between(0, 1e30),
              "A chunk's forward pass (F) of one microbatch, in any unit.")
VITPAR_OPTION(time_b, double, 1, schedule, between(0, 1e30),
              "Its input gradient (B).")
VITPAR_OPTION(time_w, double, 1, schedule, between(0, 1e30),
              "Its weight gradient (W).")
VITPAR_OPTION(comm, double, 0, schedule, between(0, 1e30),
              "The latency between two ranks.")
VITPAR_OPTION(mem_f, std::optional<double>, {}, schedule, between(0, 1e30),
              "The memory that F adds. The three add up to 0, so one left out follows from the "
              "others. Default: 1.")
VITPAR_OPTION(mem_b, std::optional<double>, {}, schedule, between(-1e30, 1e30),
              "What B adds; negative if it frees memory. Default: 0.")
VITPAR_OPTION(mem_w, std::optional<double>, {}, schedule, between(-1e30, 0),
              "What W adds. Default: -1.")
VITPAR_OPTION(mem_limit, std::optional<double>, {}, schedule, between(0, 1e30),
              "The most that a rank may hold. zb-1p, zb-2p and zb-v are planned within it, and the "
              "others checked against it. Default: the peak of 1f1b, or twice that for zb-2p.")
VITPAR_OPTION(vocab, std::optional<std::string>, {}, schedule, one_of({"1", "2", "interlaced"}),
              "Spread the embedding and the head over the ranks, by that algorithm. It raises the "
              "memory limit by what it needs.")
VITPAR_OPTION(time_s, double, 1, schedule, between(0, 1e30),
              "With that, a rank's softmax pass (S).")
VITPAR_OPTION(time_t, double, 1, schedule, between(0, 1e30),
              "Its table-gradient pass (T).")
VITPAR_OPTION(time_e, double, 0, schedule, between(0, 1e30),
              "Its embedding pass (E), and the backward of that (G).")
VITPAR_OPTION(mem_s, double, 0, schedule, between(0, 1e30),
              "What S holds until T.")
VITPAR_OPTION(svg, std::optional<std::string>, {}, schedule, text("FILE"),
              "Draw the schedule there.")
VITPAR_OPTION(csv, std::optional<std::string>, {}, schedule, text("FILE"),
              "Write it there, in PyTorch's compute-only format.")
VITPAR_OPTION(width, std::optional<int64_t>, {}, schedule, between(40, 10000),
              "The printed picture's columns. Default: the terminal's, or 100.")

// clang-format on

#undef VITPAR_TOPIC
#undef VITPAR_OPTION
#endif
