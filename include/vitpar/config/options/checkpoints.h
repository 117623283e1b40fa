// The options of checkpoints, logs and other output; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Checkpoints")
VITPAR_OPTION(save, std::optional<std::string>, {}, output, both, path("DIR"),
              "Save there: at the end, when the run is stopped, and at the interval.")
VITPAR_OPTION(save_interval, std::optional<int64_t>, {}, output.recurring(), both, at_least(1),
              "Updates between checkpoints. Default: only the clock's.")
VITPAR_OPTION(save_interval_mins, double, 30, output, both, at_least(0),
              "Also save this long after the last save, in place of the clock's previous "
              "checkpoint; 0 for never.")
VITPAR_OPTION(extra_save_iters, std::vector<int64_t>, {}, output, both, at_least(0),
              "Also save after these iterations, and never remove those; 0 is the start.")
VITPAR_OPTION(keep_last, std::optional<int64_t>, {}, output.recurring(), both, at_least(1),
              "Remove all but this many checkpoints. Default: keep all but the clock's.")
VITPAR_OPTION(load, std::optional<std::string>, {}, output.per_machine(), both | generate,
              path("DIR"),
              "A checkpoint, or a folder for its latest. If that has none and is --save too, a "
              "trainer starts afresh.")
VITPAR_OPTION(finetune, bool, false, output, both, {},
              "Start a new run from the weights of --load.")
VITPAR_OPTION(pretrained_checkpoint, std::optional<std::string>, {}, output.per_machine(), both,
              path("DIR"),
              "Start from these weights for as long as --load has no checkpoint.")
VITPAR_OPTION(override_opt_param_scheduler, bool, false, output, both, {},
              "Resume with this learning-rate schedule where it differs from the checkpoint's.")
VITPAR_OPTION(use_checkpoint_opt_param_scheduler, bool, false, output, both, {},
              "Resume with the checkpoint's.")
VITPAR_OPTION(allow_changed_data, bool, false, output, both, {},
              "Resume or evaluate although the train data are no longer the checkpoint's.")
VITPAR_OPTION(skip_train, bool, false, output, both, {},
              "Only evaluate.")
VITPAR_OPTION(predictions_file, std::optional<std::string>, {}, output, vit, path("FILE"),
              "At the end, write a row of JSON for each valid and test image. With --skip-train, "
              "--data-path may be any folder of images.")

VITPAR_TOPIC("Output")
VITPAR_OPTION(output, std::optional<std::string>, {}, output, convert | selftest, path("PATH"),
              "For convert, a new or empty folder, which is required. For selftest, the YAML file; "
              "by default vitpar-selftest.yaml.")
VITPAR_OPTION(log_interval, int64_t, 100, output, both | preprocess, at_least(1),
              "Updates between log lines.")
VITPAR_OPTION(log_throughput, bool, false, output, both, {},
              "Add TFLOP/s per rank to the log lines.")
VITPAR_OPTION(metrics_file, std::optional<std::string>, {}, output.recurring().per_machine(),
              both, path("FILE"),
              "Write a row of JSON for every update and evaluation.")
VITPAR_OPTION(tensorboard_dir, std::optional<std::string>, {}, output.recurring().per_machine(),
              both, path("DIR"),
              "Write the same as TensorBoard's events.")
VITPAR_OPTION(results_file, std::optional<std::string>, {}, output.per_machine(), both,
              path("FILE"),
              "At the end, append a row of JSON with the run's layout and median speed.")
VITPAR_OPTION(benchmark, bool, false, output, both, {},
              "Time 50 updates on mock data, as metaseq does.")
VITPAR_OPTION(log_comms, bool, false, output, both, {},
              "With each log line, list rank 0's communication. It makes a GPU wait for each part.")
VITPAR_OPTION(log_flops, bool, false, output, both, {},
              "List the parameters and FLOPs of each module.")
VITPAR_OPTION(profile, bool, false, output, both, {},
              "Trace some updates, for Perfetto and Nsight Systems.")
VITPAR_OPTION(profile_step_start, int64_t, 10, output, both, at_least(0),
              "Start after this many updates.")
VITPAR_OPTION(profile_step_end, int64_t, 12, output, both, at_least(1),
              "Stop after this many.")
VITPAR_OPTION(profile_ranks, std::vector<int64_t>, {}, output, both, at_least(0),
              "The ranks to trace. Default: the first 16.")
VITPAR_OPTION(profile_file, std::string, "trace.json", output.per_machine(), both, path("FILE"),
              "Where the trace goes.")
// clang-format on

#endif
