// The options of each kind of parallelism; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Tensor and sequence parallelism")
VITPAR_OPTION(tensor_model_parallel_size, int64_t, 1, layout, trainers, between(1, 65536),
              "The number of ranks that shard each layer's weights. It must divide the number of "
              "key and value heads.")
VITPAR_OPTION(sequence_parallel, bool, false, layout, trainers, {},
              "Also shard the tokens over the tensor-parallel ranks in norms, dropout and "
              "residuals.")
VITPAR_OPTION(ulysses_size, int64_t, 1, layout, trainers, between(1, 65536),
              "The number of ranks that shard the sequence and, in attention, trade tokens for "
              "heads by an all-to-all (Ulysses).")
VITPAR_OPTION(ring_size, int64_t, 1, layout, trainers, between(1, 65536),
              "The number of ranks that shard the sequence and pass keys and values around a ring "
              "(ring attention).")
VITPAR_OPTION(context_parallel_size, std::optional<int64_t>, {}, layout, trainers, between(1,
              65536),
              "Megatron-LM's name for --ring-size.")
VITPAR_OPTION(recompute_granularity, std::optional<std::string>, {}, layout, trainers,
              one_of({"full", "selective"}),
              "Save memory by recomputing activations in backward: whole blocks (full), or only "
              "their norms and activation functions (selective). Default: neither.")

VITPAR_TOPIC("Pipeline parallelism")
VITPAR_OPTION(pipeline_model_parallel_size, int64_t, 1, layout, trainers, between(1, 1024),
              "The number of pipeline ranks, over which the layers are divided.")
VITPAR_OPTION(pipeline_schedule, std::optional<std::string>, {}, layout, trainers, schedule_kinds(),
              "The order of the pipeline's forward and backward passes. Default: 1f1b, or what "
              "--zero-bubble-v-schedule, --enable-zero-bubble or "
              "--num-layers-per-virtual-pipeline-stage implies.")
VITPAR_OPTION(num_layers_per_virtual_pipeline_stage, std::optional<int64_t>, {}, layout,
              transformers,
              at_least(1),
              "Interleave pipeline stages of at most this many layers. Default: two stages per "
              "rank, if the schedule is interleaved.")
VITPAR_OPTION(enable_layer_redistribution, bool, false, layout, trainers, {},
              "Give the first and last pipeline stages fewer layers, so that all stages have about "
              "the same FLOPs.")
VITPAR_OPTION(final_stage_num_layers, std::optional<int64_t>, {}, layout, trainers, at_least(0),
              "With --enable-layer-redistribution, the last stage's number of layers; the other "
              "stages share the rest evenly.")
VITPAR_OPTION(enable_zero_bubble, bool, false, layout, trainers, {},
              "Change the default of --pipeline-schedule to zb-1p.")
VITPAR_OPTION(zero_bubble_v_schedule, bool, false, layout, trainers, {},
              "Use the V-shaped pipeline schedule that --zero-bubble-v-schedule-mem-setup selects.")
VITPAR_OPTION(zero_bubble_v_schedule_mem_setup, std::string, "zb", layout, trainers,
              one_of({"zb", "half", "min"}),
              "The schedule of --zero-bubble-v-schedule: zb is zb-v, half is v-half and min is "
              "v-min.")
VITPAR_OPTION(zero_bubble_max_pending_backward, std::string, "auto", layout, trainers,
              text("N|auto"),
              "The microbatches whose activations a rank may hold under zb-1p, zb-2p and zb-v. "
              "auto: as many as there are pipeline ranks, and twice that for zb-2p.")
VITPAR_OPTION(zero_bubble_pipeline_timers_start_iter, int64_t, 100, layout, trainers, at_least(0),
              "Start timing the pipeline's passes, to replan its schedule, after this many "
              "updates.")
VITPAR_OPTION(zero_bubble_pipeline_timers_end_iter, int64_t, 110, layout, trainers, at_least(1),
              "After this many updates, replan the pipeline schedule from the measured times of "
              "its passes.")

VITPAR_TOPIC("Vocabulary parallelism")
VITPAR_OPTION(enable_vocab_parallel, bool, false, layout, gpt, {},
              "Shard the embedding and the output layer over all pipeline ranks, by Algorithm 2 "
              "(one barrier) of vocabulary parallelism.")
VITPAR_OPTION(disable_backward_fusion, bool, false, layout, gpt, {},
              "With --enable-vocab-parallel, use Algorithm 1, which has two barriers.")
VITPAR_OPTION(use_interlaced_schedule, bool, false, layout, gpt, {},
              "With --enable-vocab-parallel, run the output layer on all pipeline ranks at the "
              "same time, as tensor-parallel ranks do.")

VITPAR_TOPIC("Expert parallelism")
VITPAR_OPTION(expert_model_parallel_size, int64_t, 1, layout, trainers, between(1, 4096),
              "Spread each layer's experts over this many of the data, ring and Ulysses ranks. It "
              "must divide both numbers, and needs no further ranks.")

VITPAR_TOPIC("Sharded state")
VITPAR_OPTION(zero_stage, std::optional<int64_t>, {}, layout, trainers, between(0, 3),
              "What ZeRO shards over the data, ring and Ulysses ranks: 1 the optimizer's state, 2 "
              "also the gradients, 3 also the weights. Default: 0.")
VITPAR_OPTION(use_distributed_optimizer, bool, false, layout, trainers, {},
              "Change the default of --zero-stage to 1.")
VITPAR_OPTION(mics_shard_size, std::optional<int64_t>, {}, layout, trainers, at_least(1),
              "Shard the state of --zero-stage only within groups of this many ranks (MiCS). "
              "Default: all the data, ring and Ulysses ranks.")
// clang-format on

#endif
