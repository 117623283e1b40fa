// The options of a ViT's tasks, and of the fields that they read; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("ViT tasks")
VITPAR_OPTION(task, std::string, "classify", architecture.of_model(), vit,
              one_of({"classify", "multilabel", "regress", "dense", "segment", "mae"}),
              "What the ViT predicts: a class, several labels or a vector for each sample; floats "
              "(dense) or a class (segment) for each pixel or voxel; or hidden patches (mae).")
VITPAR_OPTION(loss, std::optional<std::string>, {}, recipe.of_score(), vit,
              one_of({"mse", "l1", "ce", "ce-dice"}),
              "The loss: mse or l1 for regress and dense, and cross-entropy alone or with Dice for "
              "segment. Default: mse, or ce-dice.")
VITPAR_OPTION(latitude_weights, bool, false, recipe.of_score(), vit, {},
              "Weight each row of a field by the cosine of its latitude, in the loss and the "
              "metrics.")
VITPAR_OPTION(num_targets, std::optional<int64_t>, {}, architecture.of_task(), vit,
              between(1, 1 << 20),
              "The values that regress predicts for a sample, or dense for a pixel. Default: from "
              "the data.")
VITPAR_OPTION(target_mean, std::vector<double>, {}, architecture.of_task(), vit, {},
              "Subtracted from the targets of regress and dense: one value, or one per channel. "
              "Default: from the train data.")
VITPAR_OPTION(target_std, std::vector<double>, {}, architecture.of_task(), vit, above(0),
              "Divides the targets after --target-mean is subtracted. Default: from the train "
              "data.")
VITPAR_OPTION(max_train_samples, std::optional<int64_t>, {}, data.fixed(), vit, at_least(1),
              "Train on only the first N samples of the train split.")
VITPAR_OPTION(picture_dir, std::optional<std::string>, {}, output.per_machine(), vit, path("DIR"),
              "The folder for each evaluation's pictures of input, target, prediction and error. "
              "Default: `pictures` in --save.")
VITPAR_OPTION(eval_pictures, int64_t, 2, output, vit, between(0, 64),
              "The samples that an evaluation of dense, segment or mae draws.")

VITPAR_TOPIC("Fields and forecasts")
VITPAR_OPTION(variables, std::vector<std::string>, {}, data, vit, text("NAME"),
              "The variables of a NetCDF file, or datasets of an HDF5 file, that make the input's "
              "channels. Default: the file's only field.")
VITPAR_OPTION(target_path, std::vector<std::string>, {},
              data.among(Role::sources).per_machine(), vit, path("PATH"),
              "The files of the targets, or their folder. Default: the files of --data-path.")
VITPAR_OPTION(target_variables, std::vector<std::string>, {}, data, vit, text("NAME"),
              "The variables that make the target's channels. Default: the target file's only "
              "field, or with --lead-time those of --variables.")
VITPAR_OPTION(data_axes, std::optional<std::string>, {}, data, vit, text("AXES"),
              "What a variable's axes are, in their stored order, such as tcyx: t for time or "
              "samples, c for channels, and z, y and x. Default: from the file.")
VITPAR_OPTION(target_axes, std::optional<std::string>, {}, data, vit, text("AXES"),
              "The same as --data-axes, for the targets.")
VITPAR_OPTION(target_threshold, std::optional<double>, {}, data, vit, {},
              "Turn the target into a mask: class 1 where it is above this, and 0 elsewhere.")
VITPAR_OPTION(held_out, std::optional<std::string>, {}, data.fixed(), vit, text("AXIS=BEGIN:END"),
              "Evaluate on this slab of every field, such as y=96:128 for the indices 96 to 127, "
              "and train on the rest. It replaces --split.")
VITPAR_OPTION(lead_time, std::optional<int64_t>, {}, architecture.of_task(), vit, at_least(1),
              "Forecast: the target is the series itself, this many time steps later.")
VITPAR_OPTION(input_steps, int64_t, 1, architecture, vit, between(1, 1024),
              "The consecutive time steps that a forecast starts from, side by side as channels.")
VITPAR_OPTION(forecast_target, std::string, "change", architecture.of_task(), vit,
              one_of({"change", "state"}),
              "Whether a forecast's head predicts the change from the last input, or the state.")

VITPAR_TOPIC("Masked autoencoder")
VITPAR_OPTION(mask_ratio, double, 0.75, recipe.of_model().of_score(), vit, above(0).below(1),
              "The share of the patches that mae hides from the encoder.")
VITPAR_OPTION(norm_pix_loss, bool, false, recipe.of_model().of_score(), vit, {},
              "Standardise each hidden patch by its own mean and variance before the loss.")
VITPAR_OPTION(decoder_num_layers, int64_t, 8, architecture, vit, between(1, 16384),
              "The blocks of mae's decoder.")
VITPAR_OPTION(decoder_hidden_size, int64_t, 512, architecture, vit, at_least(1),
              "The width of mae's decoder.")
VITPAR_OPTION(decoder_num_attention_heads, int64_t, 16, architecture, vit, at_least(1),
              "The attention heads of mae's decoder.")
VITPAR_OPTION(decoder_ffn_hidden_size, std::optional<int64_t>, {}, architecture, vit, at_least(1),
              "The width of the MLP in mae's decoder. Default: 4 x --decoder-hidden-size.")

VITPAR_TOPIC("ViT recipes")
VITPAR_OPTION(mixup_alpha, double, 0, recipe, vit, between(0, 1000),
              "Mixup: blend pairs of train images and their labels, by a share that is drawn from "
              "Beta(alpha, alpha). DeiT uses 0.8.")
VITPAR_OPTION(cutmix_alpha, double, 0, recipe, vit, between(0, 1000),
              "CutMix: paste a box of another image, whose share is drawn from Beta(alpha, alpha). "
              "With --mixup-alpha too, half of the steps take each. DeiT uses 1.")
VITPAR_OPTION(rand_augment, std::vector<int64_t>, {}, recipe.fixed(), vit, between(0, 30),
              "N M: apply N of RandAugment's operations to each train image, with the magnitude M "
              "of 30.")
VITPAR_OPTION(layer_decay, double, 1, recipe, vit, above(0).up_to(1),
              "Each block learns at this times the rate of the block after it, and the embeddings "
              "at this times the first block's. MAE fine-tunes with 0.65.")

VITPAR_TOPIC("Prediction")
VITPAR_OPTION(rollout_steps, int64_t, 1, output, predict, between(1, 1 << 20),
              "Feed a forecast back in, and so predict this many lead times ahead.")
VITPAR_OPTION(window_overlap, double, 0.25, output, predict, at_least(0).below(1),
              "The share by which sliding windows overlap, on a field larger than the model's "
              "input.")
// clang-format on

#endif
