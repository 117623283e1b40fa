// The options of the job, and of where its settings come from; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("Job")
VITPAR_OPTION(nproc, std::optional<int64_t>, {}, layout, jobs, between(1, 1024),
              "Start this many local ranks. Default: join the launcher's job, or run alone.")
VITPAR_OPTION(device, std::string, "auto", layout.per_machine(), jobs | generate,
              one_of({"auto", "cpu", "cuda", "xpu"}),
              "Where to compute; cuda also stands for ROCm.")
VITPAR_OPTION(threads, std::optional<int64_t>, {}, layout.per_machine(), jobs | generate,
              between(1, 4096),
              "CPU threads per rank. Default: a fair share of the cores.")
VITPAR_OPTION(distributed_backend, std::optional<std::string>, {}, layout.per_machine(), jobs,
              one_of({"nccl", "gloo"}),
              "The communication back end. Default: NCCL, or Gloo on CPU and when ranks outnumber "
              "GPUs.")
VITPAR_OPTION(master_addr, std::optional<std::string>, {}, layout.per_machine(), jobs, text("HOST"),
              "The host where the ranks meet. Default: the launcher's.")
VITPAR_OPTION(master_port, std::optional<int64_t>, {}, layout.per_machine(), jobs,
              between(1, 65535),
              "The port where the ranks meet. Default: the launcher's.")
VITPAR_OPTION(distributed_timeout_minutes, double, 10, layout.per_machine(), jobs,
              above(0).up_to(100000),
              "How long a rank waits for the others before it fails.")

VITPAR_TOPIC("Settings")
VITPAR_OPTION(config, std::vector<std::string>, {}, output.per_machine(), trainers, sources("FILE"),
              "YAML or JSON files of settings, whose keys are the flags' names. Flags override "
              "them.")
VITPAR_OPTION(neox_config, std::vector<std::string>, {}, output.per_machine(), gpt, sources("FILE"),
              "GPT-NeoX configuration files, read with GPT-NeoX's defaults. --config and flags "
              "override them.")
VITPAR_OPTION(preset, std::optional<std::string>, {}, output, both, text("NAME"),
              "Start from a named model and recipe, which files and flags override.")
VITPAR_OPTION(list_presets, bool, false, output, both, {},
              "Print the presets and exit.")
VITPAR_OPTION(print_config, bool, false, output, trainers, {},
              "Print the resolved settings, as --config takes them, and exit.")
VITPAR_OPTION(dry_run, bool, false, output, trainers, {},
              "Check the settings, print what the run would need, and exit.")
VITPAR_OPTION(world_size, std::optional<int64_t>, {}, layout, trainers, between(1, 1048576),
              "The number of ranks that --dry-run, --search-layouts and --print-config assume. "
              "Default: the launcher's, or the fewest that fit.")

VITPAR_TOPIC("Choosing a layout")
VITPAR_OPTION(auto_layout, bool, false, layout.recurring(), trainers, {},
              "Run the layout that is predicted to be fastest. The layout's flags that you give "
              "are kept.")
VITPAR_OPTION(search_layouts, bool, false, output, trainers, {},
              "Print the layouts that are predicted to be fastest on --world-size ranks, and exit.")
VITPAR_OPTION(best_layouts, int64_t, 5, output, trainers, between(1, 50),
              "How many layouts --search-layouts prints.")
VITPAR_OPTION(layouts_svg, std::optional<std::string>, {}, output.per_machine(), trainers,
              path("FILE"),
              "With --search-layouts, draw those layouts' time and memory in this SVG file.")
VITPAR_OPTION(hardware, std::optional<std::string>, {}, layout.per_machine(), trainers,
              text("NAME|FILE"),
              "The machines for which a step's time is predicted: a100, a100-40gb, h100, h200, or "
              "a file that vitpar selftest wrote. Default: --auto-layout measures its own.")
VITPAR_OPTION(ranks_per_node, std::optional<int64_t>, {}, layout, trainers, at_least(1),
              "Ranks on each node, for predictions and advice. Default: the launcher's, or else "
              "that of --hardware, or 8.")
VITPAR_OPTION(device_memory_gib, std::optional<double>, {}, layout, trainers, above(0),
              "Each rank's memory in GiB, for the choice of a layout and for advice. Default: the "
              "device's, or else that of --hardware, or 80.")
// clang-format on

#endif
