#pragma once

// Translates the keys of GPT-NeoX's files that describe the model and its initial weights.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "neox_keys.h"
#include "neox_reader.h"
#include "vitpar/core/span.h"

namespace vitpar::config {

class NeoxModel : protected NeoxReader {
 protected:
  using NeoxReader::NeoxReader;

  // Returns whether each layer has flash attention; empty if there is no attention_config. That
  // key alternates lists of attention kinds with their repeat counts.
  std::vector<int> flash_layers() {
    const std::string key = "attention-config";
    if (!keys_.contains(key)) {
      return {};
    }
    const int64_t wanted = layer_.num_layers.value_or(0);
    std::vector<int> layers;
    std::vector<int> kinds;
    double count = 0;
    const auto repeat_kinds = [&](double layer_count) {
      count += kinds.empty() ? 0 : layer_count;
      const auto end = static_cast<size_t>(std::clamp(count, 0.0, static_cast<double>(wanted)));
      for (size_t i = 0; !kinds.empty() && layers.size() < end; ++i) {
        layers.push_back(kinds[i % kinds.size()]);
      }
      kinds.clear();
    };
    for (const std::string& word : keys_[key].words) {
      if (word == "all") {
        repeat_kinds(static_cast<double>(wanted) - count);
      } else if (const auto repeats = read_number(word); repeats && std::isfinite(*repeats)) {
        repeat_kinds(*repeats * static_cast<double>(kinds.size()));
      } else {
        const Entry kind{keys_[key].typed + " " + word, word, {}, keys_[key].place};
        ignore_or_refuse(neox::kOtherAttention, kind, layer_);
        expect(word == "global" || word == "flash", key, "only global and flash");
        kinds.push_back(word == "flash" ? 1 : 0);
      }
    }
    repeat_kinds(static_cast<double>(kinds.size()));
    expect(wanted == 0 || count == static_cast<double>(wanted), key,
           fmt::format("one that covers the {} layers", wanted));
    return layers;
  }

  // NeoX gives the window to flash attention alone, as the number of keys before the query.
  void attention() {
    const std::string key = "sliding-window-width";
    const std::vector<int> layers = flash_layers();
    const auto windowed = std::ranges::count(layers, 1);
    if (!keys_.contains(key)) {
      return;
    }
    expect(windowed > 0, key, "it only with num_layers, and flash in attention_config");
    set("window-size", key, fmt::format("{},0", std::llround(number(key, 0))));
    if (windowed < std::ssize(layers)) {
      set("window-attn-skip-freq", "attention-config", fmt::format("[{}]", fmt::join(layers, ",")));
    }
  }

  void norms_and_positions() {
    set("normalization", "norm",
        choose("norm", "layernorm",
               {{"layernorm", "LayerNorm"},
                {"rmsnorm", "RMSNorm"},
                {"te_layernorm", "LayerNorm"},
                {"te_rmsnorm", "RMSNorm"}}));
    const bool rms = in_effect().normalization == "RMSNorm";
    set("norm-epsilon", "", rms ? 1e-8 : 1e-5);
    copy("norm-epsilon", "rms-norm-epsilon", rms);
    copy("norm-epsilon", "layernorm-epsilon", !rms);
    set("position-embedding-type", "pos-emb",
        choose("pos-emb", "learned", {{"learned", "learned_absolute"}, {"rotary", "rope"}}));
    const bool rope = in_effect().position_embedding_type == "rope";
    copy("rotary-percent", "rotary-pct", rope);
    copy("rotary-base", "rotary-emb-base", rope);
  }

  void mlp() {
    set("disable-bias-attention", "use-bias-in-attn-linear",
        !is_on("use-bias-in-attn-linear", true));
    if (choose("mlp-type", "regular", {{"regular", "regular"}, {"llama", "llama"}}) == "llama") {
      llama_mlp();
      return;
    }
    set("disable-bias-mlp", "use-bias-in-mlp", !is_on("use-bias-in-mlp", true));
    const std::string activation =
        choose("activation", "gelu",
               {{"gelu", is_on("bias-gelu-fusion") ? "gelu-tanh" : "gelu"},
                {"relu", "relu"},
                {"swiglu", "swiglu"}});
    if (activation == "swiglu") {
      set("swiglu", "activation", true);
    } else {
      set("activation", first_given({"activation", "bias-gelu-fusion"}), activation);
    }
    if (keys_.contains("expansion-factor")) {
      expect(!keys_.contains("intermediate-size"), "expansion-factor", "it or intermediate_size");
    }
    const Settings s = in_effect();
    const auto hidden = static_cast<double>(s.hidden_size.value_or(0));
    const auto size = static_cast<int64_t>(
        number("intermediate-size", number("expansion-factor", 4, /*whole=*/false) * hidden));
    const auto multiple = std::max<int64_t>(std::llround(number("mlp-multiple-of", 1)), 1);
    if (hidden > 0) {
      // A gated MLP's 3 matrices share the parameters of 2, and NeoX fuses the gate and up
      // matrices.
      set("ffn-hidden-size", first_given({"intermediate-size", "expansion-factor"}),
          round_up(s.swiglu ? size / 3 : size, multiple));
    }
  }

  // The gated MLP of older files has no biases, and takes intermediate_size as it is.
  void llama_mlp() {
    expect(choose("activation", "gelu", {{"gelu", ""}, {"silu", "silu"}}) == "silu", "mlp-type",
           "it only with the activation silu");
    set("swiglu", "mlp-type", true);
    set("disable-bias-mlp", "mlp-type", true);
    const auto multiple = std::max<int64_t>(std::llround(number("mlp-multiple-of", 256)), 1);
    const int64_t usual = round_up(8 * in_effect().hidden_size.value_or(0) / 3, multiple);
    if (const auto size = std::llround(number("intermediate-size", static_cast<double>(usual)));
        size > 0 || keys_.contains("intermediate-size")) {
      set("ffn-hidden-size", first_given({"intermediate-size", "mlp-type"}), size);
    }
  }

  void initialisation() {
    const Choices methods{{"normal", "normal"},
                          {"scaled_normal", "scaled"},
                          {"small_init", "small"},
                          {"wang_init", "wang"}};
    const Settings s = in_effect();
    const auto hidden = static_cast<double>(s.hidden_size.value_or(1));
    const auto layers = static_cast<double>(s.num_layers.value_or(1));
    const std::map<std::string, double> deviations{
        {"normal", s.init_method_std},
        {"scaled", s.init_method_std / std::sqrt(2 * layers)},
        {"small", std::sqrt(2 / (5 * hidden))},
        {"wang", 2 / (layers * std::sqrt(hidden))}};
    set("init-method-std", first_given({"init-method", "init-method-std"}),
        deviations.at(choose("init-method", "normal", methods)));
    set("output-init-std", "output-layer-init-method",
        deviations.at(choose("output-layer-init-method", "scaled_normal", methods)));
  }
};

}  // namespace vitpar::config
