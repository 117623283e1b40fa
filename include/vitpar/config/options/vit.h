// The options of a ViT and its images; see ../options.h.
#ifdef VITPAR_OPTION

// clang-format off
VITPAR_TOPIC("ViT")
VITPAR_OPTION(img_h, std::optional<int64_t>, {}, architecture.adaptable(), vit, at_least(1),
              "Image height. --img-resize fits images to it, and larger fields are cropped. "
              "Default: from the data.")
VITPAR_OPTION(img_w, std::optional<int64_t>, {}, architecture.adaptable(), vit, at_least(1),
              "Image width. Default: from the data.")
VITPAR_OPTION(img_d, std::optional<int64_t>, {}, architecture.adaptable(), vit, at_least(1),
              "Image depth, a third axis for volumes. Default: from the data.")
VITPAR_OPTION(img_orientation, std::string, "exif", data.of_model(), vit,
              one_of({"exif", "stored"}),
              "Whether an image file is turned as its EXIF orientation says, or read as stored.")
VITPAR_OPTION(img_alpha, std::string, "drop", data.of_model(), vit, one_of({"drop", "white"}),
              "Whether transparency is dropped, as in Pillow, or laid over white.")
VITPAR_OPTION(img_resize, std::string, "crop", architecture.adaptable(), vit,
              one_of({"crop", "squash", "shortest-edge", "within", "none"}),
              "How an image is brought to the model's size. crop resizes its largest central part. "
              "The other modes resize the whole image as transformers does, and then take the "
              "centre.")
VITPAR_OPTION(img_resize_to, std::vector<int64_t>, {}, architecture.adaptable(), vit,
              between(1, 1 << 20),
              "The target of --img-resize: a height and a width for squash and within; for "
              "shortest-edge, that edge and optionally a limit for the longest. Default: the "
              "model's size.")
VITPAR_OPTION(img_resample, std::string, "bilinear", architecture.adaptable(), vit,
              one_of({"nearest", "lanczos", "bilinear", "bicubic", "box", "hamming", "mks2013",
                      "mks2021"}),
              "The resampling filter of --img-resize, as in Pillow.")
VITPAR_OPTION(img_crop, std::vector<int64_t>, {}, architecture.adaptable(), vit,
              between(1, 1 << 20),
              "The height and width of a centre crop that is taken right after --img-resize.")
VITPAR_OPTION(img_pad, bool, false, architecture.adaptable(), vit, {},
              "Pad a resized image that is too small with the mean, below and to the right, "
              "instead of centring it on black.")
VITPAR_OPTION(img_bgr, bool, false, architecture.adaptable(), vit, {},
              "Reverse the order of the channels, before --data-mean applies.")
VITPAR_OPTION(img_rescale, std::optional<double>, {}, architecture.adaptable(), vit, above(0),
              "Multiplies the stored values before --data-mean applies. Default: 1/255 for images "
              "and bytes, and 1 for other arrays.")
VITPAR_OPTION(num_channels, std::optional<int64_t>, {}, architecture, vit, at_least(1),
              "Channels per pixel. Default: from the data.")
VITPAR_OPTION(num_classes, std::optional<int64_t>, {}, architecture.of_task(), vit, at_least(1),
              "The number of classes or labels. Default: from the data.")
VITPAR_OPTION(patch_dim, std::vector<int64_t>, {16}, architecture, vit, between(1, 1 << 20),
              "The side of a patch in pixels, or its (depth,) height and width. An image that it "
              "does not divide is padded.")
VITPAR_OPTION(pooling, std::string, "cls", architecture.of_model(), vit,
              one_of({"cls", "mean", "cls-mean"}),
              "What the head reads: a class token; the mean over tokens, with no class token; or "
              "the class token beside the mean of the patches, as in DINOv2.")
VITPAR_OPTION(axial_rope_base, double, 100, architecture.adaptable(), vit, above(1),
              "The base of the wavelengths of a ViT's rope, which turns along each axis.")
VITPAR_OPTION(head_type, std::string, "linear", architecture.adaptable(), vit,
              one_of({"linear", "tanh"}),
              "The classifier: one linear layer, or two with tanh between them.")
VITPAR_OPTION(data_mean, std::vector<double>, {}, architecture.adaptable(), vit, {},
              "Subtracted from pixels on the scale 0 to 1, or from an array's own values if those "
              "are not bytes: one value, or one per channel. Default: from the data.")
VITPAR_OPTION(data_std, std::vector<double>, {}, architecture.adaptable(), vit, above(0),
              "Divides the pixels after --data-mean is subtracted: one value, or one per channel. "
              "Default: from the data.")
// clang-format on

#endif
