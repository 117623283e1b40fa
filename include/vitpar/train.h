#pragma once

// All of vitpar, with the trainer and the data of the target vitpar::train.

#include "vitpar/config/command.h"
#include "vitpar/data/ahead.h"
#include "vitpar/data/images.h"
#include "vitpar/data/tokens.h"
#include "vitpar/fields/source.h"
#include "vitpar/fields/writer.h"
#include "vitpar/tasks/image_classifier.h"
#include "vitpar/tasks/language_model.h"
#include "vitpar/tasks/masked_autoencoder.h"
#include "vitpar/tasks/multilabel.h"
#include "vitpar/tasks/predict.h"
#include "vitpar/tasks/regressor.h"
#include "vitpar/tasks/segmenter.h"
#include "vitpar/train/pretrain.h"
#include "vitpar/train/report.h"
#include "vitpar/train/trainer.h"
#include "vitpar/train/verify.h"
#include "vitpar/vitpar.h"
