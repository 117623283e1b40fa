#pragma once

// The image processors of transformers 5 that a classifier's folder may name.

#include <array>
#include <string_view>

namespace vitpar::huggingface {

struct ProcessorKind {
  std::string_view name;      // without "ImageProcessor"
  std::string_view defaults;  // JSON, where they differ from ViT's
  std::string_view ignored;   // the steps that it skips, whatever its file says
};

// clang-format off
#define VITPAR_IMAGENET R"("image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225],)"
#define VITPAR_OPENAI R"("do_convert_rgb": true, "image_mean": [0.48145466, 0.4578275, 0.40821073],)" \
                      R"("image_std": [0.26862954, 0.26130258, 0.27577711],)"
#define VITPAR_CROPS R"("default_to_square": false, "do_center_crop": true,)"

// ViT must come first: it is the fallback, and the other defaults build on its own.
inline constexpr auto kProcessorKinds = std::to_array<ProcessorKind>({
    {"ViT", R"({"do_resize": true, "size": [224, 224], "default_to_square": true, "resample": 2,
                "crop_size": 224, "do_rescale": true, "do_normalize": true, "image_mean": 0.5,
                "image_std": 0.5})", ""},
    {"Beit", R"({"resample": 3})", "do_pad"},
    {"Bit", "{" VITPAR_OPENAI VITPAR_CROPS R"("resample": 3, "size": {"shortest_edge": 224}})", ""},
    {"Blip", "{" VITPAR_OPENAI R"("resample": 3, "size": [384, 384]})", ""},
    {"Chameleon", "{" VITPAR_CROPS R"("resample": 1, "size": {"shortest_edge": 512},
        "crop_size": 512, "rescale_factor": 0.0078, "image_mean": 1, "image_std": 1,
        "do_convert_rgb": true})", ""},
    {"ChineseCLIP", "{" VITPAR_OPENAI VITPAR_CROPS R"("resample": 3,
        "size": {"shortest_edge": 224}})", ""},
    {"CLIP", "{" VITPAR_OPENAI VITPAR_CROPS R"("resample": 3, "size": {"shortest_edge": 224}})", ""},
    {"ConvNext", R"({"resample": 3, "size": {"shortest_edge": 384}, "default_to_square": false,
        "crop_pct": 0.875})", "do_pad"},
    {"DeiT", R"({"resample": 3, "size": [256, 256], "do_center_crop": true})", ""},
    {"DINOv3ViT", "{" VITPAR_IMAGENET R"("resample": 2})", "do_pad"},
    {"EfficientNet", R"({"resample": 3, "size": [346, 346], "crop_size": 289,
        "include_top": true})", "do_pad"},
    {"Levit", "{" VITPAR_IMAGENET VITPAR_CROPS R"("resample": 3,
        "size": {"shortest_edge": 224}})", ""},
    {"MobileNetV1", "{" VITPAR_CROPS R"("size": {"shortest_edge": 256}})", ""},
    {"MobileNetV2", "{" VITPAR_CROPS R"("size": {"shortest_edge": 256}})", "do_pad"},
    {"MobileViT", "{" VITPAR_CROPS R"("resample": 3, "size": {"shortest_edge": 224},
        "crop_size": 256, "do_flip_channel_order": true})", "do_pad do_normalize"},
    {"OwlViT", "{" VITPAR_OPENAI R"("resample": 3, "size": [768, 768], "crop_size": 768})", ""},
    {"PoolFormer", "{" VITPAR_IMAGENET VITPAR_CROPS R"("resample": 3,
        "size": {"shortest_edge": 224}, "crop_pct": 0.9})", ""},
    {"Pvt", "{" VITPAR_IMAGENET R"("resample": 3})", ""},
    {"Segformer", "{" VITPAR_IMAGENET R"("size": [512, 512]})", "do_pad do_center_crop"},
    {"Siglip", R"({"resample": 3, "default_to_square": false, "do_convert_rgb": true})", ""},
});

#undef VITPAR_IMAGENET
#undef VITPAR_OPENAI
#undef VITPAR_CROPS
// clang-format on

// From this size on, ConvNext's processor squashes an image and does not crop it.
inline constexpr int kConvNextSquashes = 384;

}  // namespace vitpar::huggingface
