// The options of the training recipe and its precision; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Training")
VITPAR_OPTION(micro_batch_size, std::optional<int64_t>, {}, layout, trainers, at_least(1),
              "Samples per forward pass on a rank. Default: the rank's whole share of the global "
              "batch; with --sft, a part of it with at most 4096 tokens.")
VITPAR_OPTION(global_batch_size, std::optional<int64_t>, {}, recipe.of_score(), trainers,
              at_least(1),
              "Samples per update. Default: microbatch x accumulation x data-parallel ranks.")
VITPAR_OPTION(gradient_accumulation_steps, std::optional<int64_t>, {}, layout, trainers,
              between(1, 1048576),
              "Microbatches per update on a rank. Any two of this flag, --micro-batch-size and "
              "--global-batch-size give the third.")
VITPAR_OPTION(step_batch_size_schedule, std::vector<std::string>, {}, recipe.of_score(), trainers,
              text("START:SIZE"),
              "Global batch sizes that take over as the run goes on, such as \"0:768 250B:1536\". "
              "The starts count tokens if there is a --seq-length, and otherwise samples.")
VITPAR_OPTION(rampup_batch_size, std::vector<int64_t>, {}, recipe, trainers, between(0, 1e18),
              "START INCREMENT SAMPLES: the global batch grows from START to --global-batch-size, "
              "in even steps over the run's first SAMPLES samples.")
VITPAR_OPTION(train_iters, std::optional<int64_t>, {}, recipe, trainers, at_least(1),
              "Length of the run, in updates. This, --train-samples or --train-epochs is required.")
VITPAR_OPTION(train_samples, std::optional<int64_t>, {}, recipe, trainers, between(1, 1e18),
              "Length of the run, in samples; rounded down to whole global batches.")
VITPAR_OPTION(train_epochs, std::optional<double>, {}, recipe, trainers, above(0).up_to(1e9),
              "Length of the run, in passes over the train data, such as 3 or 0.5. The last global "
              "batch is filled up from the next pass.")
VITPAR_OPTION(lr, std::optional<double>, {}, recipe.among(Role::schedule), trainers, at_least(0),
              "Peak learning rate. Required.")
VITPAR_OPTION(min_lr, double, 0, recipe.among(Role::schedule), trainers, at_least(0),
              "The learning rate at which the decay ends.")
VITPAR_OPTION(lr_decay_style, std::string, "linear", recipe.among(Role::schedule), trainers,
              one_of({"constant", "linear", "cosine", "inverse-square-root", "exponential", "WSD"}),
              "How the learning rate falls after the warm-up. WSD holds it until a final decay.")
VITPAR_OPTION(lr_wsd_decay_style, std::string, "exponential", recipe.among(Role::schedule),
              trainers, one_of({"exponential", "linear", "cosine", "minus_sqrt"}),
              "The shape of WSD's final decay.")
VITPAR_OPTION(lr_wsd_decay_iters, std::optional<int64_t>, {}, recipe.among(Role::schedule),
              trainers, at_least(0),
              "Length of WSD's final decay, in updates.")
VITPAR_OPTION(lr_wsd_decay_samples, std::optional<int64_t>, {}, recipe.among(Role::schedule),
              trainers, between(0, 1e18),
              "Length of WSD's final decay, in samples.")
VITPAR_OPTION(lr_wsd_decay_fraction, std::optional<double>, {}, recipe.among(Role::schedule),
              trainers, between(0, 1),
              "Length of WSD's final decay, as a fraction of the whole schedule.")
VITPAR_OPTION(lr_rules, std::string, "megatron", recipe.among(Role::schedule),
              trainers, one_of({"megatron", "neox"}),
              "Whose conventions the learning-rate schedule follows. With neox, the warm-up starts "
              "one update in, a linear decay aims at 0, and the curves go on past the decay's end.")
VITPAR_OPTION(lr_warmup_init, double, 0, recipe.among(Role::schedule), trainers, at_least(0),
              "The learning rate at which the warm-up starts.")
VITPAR_OPTION(lr_warmup_iters, std::optional<int64_t>, {}, recipe.among(Role::schedule),
              trainers, at_least(0),
              "Length of the learning rate's linear warm-up, in updates. Default: none.")
VITPAR_OPTION(lr_warmup_samples, std::optional<int64_t>, {}, recipe.among(Role::schedule),
              trainers, between(0, 1e18),
              "Length of the learning rate's warm-up, in samples.")
VITPAR_OPTION(lr_warmup_fraction, std::optional<double>, {}, recipe.among(Role::schedule),
              trainers, at_least(0).below(1),
              "Length of the learning rate's warm-up, as a fraction of the decay's length.")
VITPAR_OPTION(lr_decay_iters, std::optional<int64_t>, {}, recipe.among(Role::schedule),
              trainers, at_least(1),
              "The update at which the learning rate's decay ends. Default: the last.")
VITPAR_OPTION(lr_decay_samples, std::optional<int64_t>, {}, recipe.among(Role::schedule),
              trainers, between(1, 1e18),
              "The number of samples after which the learning rate's decay ends.")
VITPAR_OPTION(optimizer, std::string, "adam", recipe.fixed(), trainers, text("NAME"),
              "The update rule: adam, which is AdamW, muon, sgd, or one that a recipe adds.")
VITPAR_OPTION(sgd_momentum, double, 0.9, recipe, trainers, at_least(0).below(1),
              "The momentum of --optimizer sgd.")
VITPAR_OPTION(adam_beta1, double, 0.9, recipe, trainers, at_least(0).below(1),
              "Decay of AdamW's first moment.")
VITPAR_OPTION(adam_beta2, double, 0.999, recipe, trainers, at_least(0).below(1),
              "Decay of AdamW's second moment.")
VITPAR_OPTION(adam_eps, double, 1e-8, recipe, trainers, above(0),
              "Added to AdamW's denominator.")
VITPAR_OPTION(weight_decay, double, 0.01, recipe, trainers, at_least(0),
              "Weight decay: added to the gradient for sgd, and otherwise decoupled. Biases and "
              "norms get none.")
VITPAR_OPTION(ema_decay, std::optional<double>, {}, recipe, trainers, at_least(0).below(1),
              "Keep an exponential moving average of the weights, with this decay per update; 0 "
              "for none. Evaluation, prediction, export and fine-tuning then take the average.")
VITPAR_OPTION(clip_grad, double, 1, recipe, trainers, at_least(0),
              "The largest global gradient norm; 0 turns clipping off.")
VITPAR_OPTION(label_smoothing, double, 0, recipe, both, at_least(0).below(1),
              "The share of each training target that is spread evenly over all classes.")
VITPAR_OPTION(seed, int64_t, 1234, recipe.fixed().of_score(), trainers | generate, between(0, 1e18),
              "Decides the initial weights, the order of samples, dropout and sampled text.")
VITPAR_OPTION(iterations_to_skip, std::vector<int64_t>, {}, recipe, trainers, at_least(1),
              "Skip these iterations' samples, with no update.")
VITPAR_OPTION(eval_interval, int64_t, 1000, recipe, trainers, at_least(1),
              "Updates between evaluations. Training also ends with an evaluation.")
VITPAR_OPTION(eval_iters, int64_t, 100, recipe, trainers, at_least(-1),
              "Global batches per evaluation; 0 for none, and -1 for the whole split, which is the "
              "default with --skip-train.")
VITPAR_OPTION(exit_interval, std::optional<int64_t>, {}, output, trainers, at_least(1),
              "Save and stop when the iteration is a multiple of this.")
VITPAR_OPTION(exit_duration_in_mins, std::optional<double>, {}, output.per_machine(), trainers,
              above(0),
              "Save and stop after the first update that ends this many minutes after the start.")
VITPAR_OPTION(ddp_bucket_size, std::optional<int64_t>, {}, layout, trainers, between(1, 1e18),
              "Gradient elements per data-parallel reduction. Default: the optimizer's choice.")

VITPAR_TOPIC("Muon")
VITPAR_OPTION(muon_momentum, double, 0.9, recipe, trainers, at_least(0).below(1),
              "Decay of Muon's momentum.")
VITPAR_OPTION(muon_nesterov, bool, false, recipe, trainers, {},
              "Orthogonalize Nesterov's momentum, which counts the newest gradient once more.")
VITPAR_OPTION(muon_scale_mode, std::string, "spectral", recipe, trainers,
              one_of({"spectral", "unit_rms_norm", "shape_scaling"}),
              "The factor of a matrix's update: sqrt(max(rows, columns)) for spectral, sqrt(rows / "
              "columns) for unit_rms_norm, and sqrt(max(1, rows / columns)) for shape_scaling.")
VITPAR_OPTION(muon_extra_scale_factor, double, 1, recipe, trainers, above(0),
              "Multiplies the matrices' updates. With 0.2 and the spectral mode, AdamW's --lr and "
              "--weight-decay carry over.")
VITPAR_OPTION(muon_num_ns_steps, int64_t, 5, recipe, trainers, between(1, 100),
              "Newton-Schulz steps for each matrix.")
VITPAR_OPTION(muon_coefficient_type, std::string, "quintic", recipe, trainers,
              one_of({"simple", "quintic", "aol", "polar_express", "cans", "deepseekv4"}),
              "The coefficients of the Newton-Schulz steps. simple is PyTorch's.")
VITPAR_OPTION(muon_fp32_matmul_prec, std::optional<std::string>, {}, recipe, trainers,
              one_of({"medium", "high", "highest"}),
              "The type of the Newton-Schulz steps: bf16 for medium, and otherwise fp32. Default: "
              "medium with --bf16 or --fp16, unless the coefficients are cans, which need fp32. "
              "With --fp64 the steps are in fp64.")
VITPAR_OPTION(muon_no_split_qkv, bool, false, recipe, trainers, {},
              "Orthogonalize the weights of Q, K and V as one matrix.")

VITPAR_TOPIC("Precision")
VITPAR_OPTION(bf16, bool, false, recipe, trainers | generate, {},
              "Compute in bf16, with fp32 master weights and gradients. Without it, fp32.")
VITPAR_OPTION(fp16, bool, false, recipe, trainers, {},
              "Compute in fp16, with fp32 master weights and gradients and a scaled loss. An "
              "update that overflows is skipped.")
VITPAR_OPTION(loss_scale, std::optional<double>, {}, recipe, trainers, above(0).up_to(1e30),
              "A fixed loss scale for --fp16. Default: a dynamic scale, which adapts to overflows.")
VITPAR_OPTION(initial_loss_scale, double, 65536, recipe, trainers, above(0).up_to(1e30),
              "Initial value of the dynamic loss scale.")
VITPAR_OPTION(min_loss_scale, double, 1, recipe, trainers, above(0).up_to(1e30),
              "The lowest dynamic loss scale. An overflow that would lower it further ends the "
              "run.")
VITPAR_OPTION(loss_scale_window, int64_t, 1000, recipe, trainers, at_least(1),
              "The dynamic loss scale doubles after this many updates in a row without an "
              "overflow.")
VITPAR_OPTION(hysteresis, int64_t, 2, recipe, trainers, at_least(1),
              "Once there have been this many overflows since the dynamic loss scale last doubled, "
              "each overflow halves it.")
VITPAR_OPTION(fp64, bool, false, recipe, trainers, {},
              "Do everything in fp64, to compare runs closely.")
VITPAR_OPTION(tf32, bool, false, recipe, trainers, {},
              "On a GPU, multiply fp32 matrices in TF32, which rounds the factors to 10 bits.")
VITPAR_OPTION(kernels, std::string, "auto", layout, trainers | generate | selftest,
              one_of({"auto", "fused", "reference"}),
              "auto checks each fused kernel at start-up, and replaces one that fails with its "
              "reference; fused skips the check; reference runs only LibTorch's operations.")
VITPAR_OPTION(deterministic_mode, bool, false, recipe, trainers, {},
              "Use only kernels whose results and dropout masks can be reproduced.")
VITPAR_OPTION(verify_layout, std::optional<int64_t>, {}, output, trainers, at_least(1),
              "Do not train: compare this many updates under this layout and on one rank, in fp64 "
              "and then in the run's own precision.")
// clang-format on

#endif
