// The options of checkpoints, logs and other output; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Checkpoints")
VITPAR_OPTION(save, std::optional<std::string>, {}, output, trainers, path("DIR"),
              "The folder for checkpoints, which are saved at the end, when the run is stopped, "
              "and at --save-interval and --save-interval-mins.")
VITPAR_OPTION(save_interval, std::optional<int64_t>, {}, output.recurring(), trainers, at_least(1),
              "Updates between checkpoints. Default: only the timed ones of --save-interval-mins.")
VITPAR_OPTION(save_interval_mins, double, 30, output, trainers, at_least(0),
              "Also save this many minutes after the last save, replacing the previous timed "
              "checkpoint; 0 for never.")
VITPAR_OPTION(extra_save_iters, std::vector<int64_t>, {}, output, trainers, at_least(0),
              "Also save after these iterations, and never remove those checkpoints; 0 is the "
              "start of the run.")
VITPAR_OPTION(keep_last, std::optional<int64_t>, {}, output.recurring(), trainers, at_least(1),
              "Remove all but this many checkpoints. Default: keep all, except that each timed one "
              "of --save-interval-mins replaces the last.")
VITPAR_OPTION(load, std::optional<std::string>, {}, output.per_machine(),
              trainers | generate | predict, path("DIR"),
              "A checkpoint to load, or a folder whose latest checkpoint is loaded. If the folder "
              "has none and is also --save, a trainer starts afresh.")
VITPAR_OPTION(finetune, bool, false, output, trainers, {},
              "Start a new run from the weights of --load.")
VITPAR_OPTION(pretrained_checkpoint, std::optional<std::string>, {}, output.per_machine(), trainers,
              path("DIR"),
              "Start from these weights for as long as --load has no checkpoint.")
VITPAR_OPTION(override_opt_param_scheduler, bool, false, output, trainers, {},
              "Resume with this run's learning-rate schedule where it differs from the "
              "checkpoint's.")
VITPAR_OPTION(use_checkpoint_opt_param_scheduler, bool, false, output, trainers, {},
              "Resume with the checkpoint's learning-rate schedule where it differs from this "
              "run's.")
VITPAR_OPTION(allow_changed_data, bool, false, output, trainers, {},
              "Resume, evaluate or predict although the data differ from the checkpoint's.")
VITPAR_OPTION(skip_train, bool, false, output, trainers, {},
              "Only evaluate the model, without training it.")
VITPAR_OPTION(predictions_file, std::optional<std::string>, {}, output, vit, path("FILE"),
              "At the end, write a row of JSON with the prediction for each validation and test "
              "image. With --skip-train, --data-path may be any folder of images.")

VITPAR_TOPIC("Output")
VITPAR_OPTION(output, std::optional<std::string>, {}, output, convert | predict | selftest,
              path("PATH"),
              "For convert, a new or empty folder, and for predict a new file; required. For "
              "selftest, the YAML file; by default vitpar-selftest.yaml.")
VITPAR_OPTION(log_interval, int64_t, 100, output, trainers | preprocess, at_least(1),
              "Updates between log lines.")
VITPAR_OPTION(log_throughput, bool, false, output, trainers, {},
              "Add TFLOP/s per rank to the log lines.")
VITPAR_OPTION(metrics_file, std::optional<std::string>, {}, output.recurring().per_machine(),
              trainers, path("FILE"),
              "Write a row of JSON for every update and evaluation.")
VITPAR_OPTION(tensorboard_dir, std::optional<std::string>, {}, output.recurring().per_machine(),
              trainers, path("DIR"),
              "Write the metrics of every update and evaluation to this folder, as TensorBoard "
              "events.")
VITPAR_OPTION(results_file, std::optional<std::string>, {}, output.per_machine(), trainers,
              path("FILE"),
              "At the end, append a row of JSON with the run's layout and median speed. With "
              "--hardware, a dry run or a search appends its predictions.")
VITPAR_OPTION(benchmark, bool, false, output, both, {},
              "Time 50 updates on mock data, as metaseq does.")
VITPAR_OPTION(log_comms, bool, false, output, trainers, {},
              "With each log line, list rank 0's communication. To time it, the host waits for the "
              "GPU at each operation.")
VITPAR_OPTION(log_flops, bool, false, output, trainers, {},
              "List the parameters and FLOPs of each module.")
VITPAR_OPTION(profile, bool, false, output, trainers, {},
              "Trace some updates, for Perfetto and Nsight Systems.")
VITPAR_OPTION(profile_step_start, int64_t, 10, output, trainers, at_least(0),
              "Start the trace of --profile after this many updates.")
VITPAR_OPTION(profile_step_end, int64_t, 12, output, trainers, at_least(1),
              "Stop the trace of --profile after this many updates.")
VITPAR_OPTION(profile_ranks, std::vector<int64_t>, {}, output, trainers, at_least(0),
              "The ranks that --profile traces. Default: the first 16.")
VITPAR_OPTION(profile_file, std::string, "trace.json", output.per_machine(), trainers, path("FILE"),
              "The file to which --profile writes its trace.")
// clang-format on

#endif
