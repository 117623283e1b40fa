#pragma once

// All of the target vitpar::vitpar: meshes, operations, layers, models, optimizers, pipelines and
// checkpoints. vitpar/train.h adds the trainer. Names in a namespace `detail` are internal.

#include "vitpar/attention/attend.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/saver.h"
#include "vitpar/dist/recompute.h"
#include "vitpar/dist/world.h"
#include "vitpar/fused/check.h"
#include "vitpar/models/generate.h"
#include "vitpar/models/gpt.h"
#include "vitpar/models/mae.h"
#include "vitpar/models/patchify.h"
#include "vitpar/models/vit.h"
#include "vitpar/nn/costs.h"
#include "vitpar/nn/pooling.h"
#include "vitpar/nn/sharded.h"
#include "vitpar/nn/transformer.h"
#include "vitpar/ops/cross_entropy.h"
#include "vitpar/optim/adamw.h"
#include "vitpar/optim/lr_schedule.h"
#include "vitpar/optim/muon.h"
#include "vitpar/optim/sgd.h"
#include "vitpar/pipeline/executor.h"
#include "vitpar/pipeline/plan.h"
#include "vitpar/schedule/generate.h"
#include "vitpar/schedule/validate.h"
