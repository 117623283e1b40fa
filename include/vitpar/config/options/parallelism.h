// The options of each kind of parallelism; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Tensor and sequence parallelism")
VITPAR_OPTION(tensor_model_parallel_size, int64_t, 1, layout, both, between(1, 65536),
              "Ranks that cut each layer's weights. It must divide the key and value heads.")
VITPAR_OPTION(sequence_parallel, bool, false, layout, both, {},
              "The tensor ranks also cut the tokens in norms, dropout and residuals.")
VITPAR_OPTION(ulysses_size, int64_t, 1, layout, both, between(1, 65536),
              "Ranks that cut the sequence and trade tokens for heads in attention.")
VITPAR_OPTION(ring_size, int64_t, 1, layout, both, between(1, 65536),
              "Ranks that cut the sequence and pass keys and values around.")
VITPAR_OPTION(context_parallel_size, std::optional<int64_t>, {}, layout, both, between(1, 65536),
              "Megatron-LM's name for --ring-size.")
VITPAR_OPTION(recompute_granularity, std::optional<std::string>, {}, layout, both,
              one_of({"full", "selective"}),
              "Save memory by computing again in backward: whole blocks, or only their norms and "
              "activation functions. Default: neither.")

VITPAR_TOPIC("Pipeline parallelism")
VITPAR_OPTION(pipeline_model_parallel_size, int64_t, 1, layout, both, between(1, 1024),
              "Ranks that share the layers.")
VITPAR_OPTION(pipeline_schedule, std::optional<std::string>, {}, layout, both, schedule_kinds(),
              "The order of their passes. Default: 1f1b, or what the flags below imply.")
VITPAR_OPTION(num_layers_per_virtual_pipeline_stage, std::optional<int64_t>, {}, layout, both,
              at_least(1),
              "Interleave stages of at most this many layers. Default: two stages per rank, if "
              "the schedule is interleaved.")
VITPAR_OPTION(enable_layer_redistribution, bool, false, layout, both, {},
              "Give the end stages fewer layers, so that all have about the same FLOPs.")
VITPAR_OPTION(final_stage_num_layers, std::optional<int64_t>, {}, layout, both, at_least(0),
              "With redistribution, the last stage's layers; the others share the rest evenly.")
VITPAR_OPTION(enable_zero_bubble, bool, false, layout, both, {},
              "Make zb-1p the default schedule.")
VITPAR_OPTION(zero_bubble_v_schedule, bool, false, layout, both, {},
              "Use the V schedule that the next flag names.")
VITPAR_OPTION(zero_bubble_v_schedule_mem_setup, std::string, "zb", layout, both,
              one_of({"zb", "half", "min"}), "zb-v, v-half or v-min.")
VITPAR_OPTION(zero_bubble_max_pending_backward, std::string, "auto", layout, both, text("N|auto"),
              "The microbatches whose activations a rank may hold under zb-1p, zb-2p and zb-v. "
              "auto: as many as there are pipeline ranks, and twice that for zb-2p.")
VITPAR_OPTION(zero_bubble_pipeline_timers_start_iter, int64_t, 100, layout, both, at_least(0),
              "Time the passes after this many updates.")
VITPAR_OPTION(zero_bubble_pipeline_timers_end_iter, int64_t, 110, layout, both, at_least(1),
              "After this many, plan again from those times.")

VITPAR_TOPIC("Vocabulary parallelism")
VITPAR_OPTION(enable_vocab_parallel, bool, false, layout, gpt, {},
              "Spread the embedding and the head over all pipeline ranks, by Algorithm 2.")
VITPAR_OPTION(disable_backward_fusion, bool, false, layout, gpt, {},
              "Use Algorithm 1, which has two barriers.")
VITPAR_OPTION(use_interlaced_schedule, bool, false, layout, gpt, {},
              "Run the head on all pipeline ranks at the same time, as tensor ranks do.")

VITPAR_TOPIC("Sharded state")
VITPAR_OPTION(zero_stage, std::optional<int64_t>, {}, layout, both, between(0, 3),
              "What the data and sequence ranks share out: 1 the optimizer's state, 2 also the "
              "gradients, 3 also the weights. Default: 0.")
VITPAR_OPTION(use_distributed_optimizer, bool, false, layout, both, {},
              "Make the default of --zero-stage 1.")
VITPAR_OPTION(mics_shard_size, std::optional<int64_t>, {}, layout, both, at_least(1),
              "Share within groups of this many of those ranks. Default: all of them.")
// clang-format on

#endif
