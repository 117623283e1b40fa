// The option schema. Each entry of the files below becomes a member of `Settings`, a flag (with
// dashes for underscores), a key of presets, a line of --help and a row of docs/options.md:
//
//   VITPAR_OPTION(name, type, default, role, programs, accepted values, help)
//
// `bool` is a switch and `std::vector` a list. Where the default is not fixed the type is
// `std::optional`, and the help says what its absence means. The roles are in roles.h. The accepted
// values are spelled in lib/config/schema.h; checks that involve several options are in
// lib/config/checks.cpp.
//
// The programs are named as in lib/config/schema.cpp: `both` is pretrain_gpt and pretrain_vit,
// `trainers` adds every recipe, and `transformers` the recipes that take the transformer's options.
//
// This file is included once for each use of the list. Include vitpar/config/settings.h instead.
#ifdef VITPAR_OPTION

// clang-format off
#include "vitpar/config/options/job.h"
#include "vitpar/config/options/model.h"
#include "vitpar/config/options/vit.h"
#include "vitpar/config/options/tasks.h"
#include "vitpar/config/options/data.h"
#include "vitpar/config/options/training.h"
#include "vitpar/config/options/parallelism.h"
#include "vitpar/config/options/checkpoints.h"
#include "vitpar/config/options/tools.h"
// clang-format on

#undef VITPAR_TOPIC
#undef VITPAR_OPTION
#endif
