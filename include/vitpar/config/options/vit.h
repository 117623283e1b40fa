// The options of a ViT and its images; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("ViT")
VITPAR_OPTION(img_h, std::optional<int64_t>, {}, architecture, vit, at_least(1),
              "Image height; other sizes are resized and cropped. Default: from the data.")
VITPAR_OPTION(img_w, std::optional<int64_t>, {}, architecture, vit, at_least(1),
              "Image width. Default: from the data.")
VITPAR_OPTION(img_d, std::optional<int64_t>, {}, architecture, vit, at_least(1),
              "A third axis, for volumes. Default: from the data.")
VITPAR_OPTION(img_resize, std::string, "crop", architecture.adaptable(), vit,
              one_of({"crop", "squash"}),
              "How an image of another shape gets the model's.")
VITPAR_OPTION(num_channels, std::optional<int64_t>, {}, architecture, vit, at_least(1),
              "Channels per pixel. Default: from the data.")
VITPAR_OPTION(num_classes, std::optional<int64_t>, {}, architecture.of_task(), vit, at_least(1),
              "Classes. Default: from the data.")
VITPAR_OPTION(patch_dim, int64_t, 16, architecture, vit, at_least(1),
              "The side of a patch.")
VITPAR_OPTION(pooling, std::string, "cls", architecture, vit, one_of({"cls", "mean"}),
              "What the head reads: a class token, or the mean over tokens.")
VITPAR_OPTION(head_type, std::string, "linear", architecture.adaptable(), vit,
              one_of({"linear", "tanh"}),
              "The classifier: one linear layer, or two with tanh between them.")
VITPAR_OPTION(data_mean, std::vector<double>, {}, architecture.adaptable(), vit, {},
              "Subtracted from pixels on the scale 0 to 1, or from an array's own values if those "
              "are not bytes: one value, or one per channel. Default: from the data.")
VITPAR_OPTION(data_std, std::vector<double>, {}, architecture.adaptable(), vit, above(0),
              "Then divides them: one value, or one per channel. Default: from the data.")
// clang-format on

#endif
