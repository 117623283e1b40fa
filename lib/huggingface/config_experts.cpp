// Converts between a config.json and vitpar's settings: the layers with experts, and their loss.

#include <fmt/format.h>

#include <algorithm>

#include "config_keys.h"
#include "io/json_fields.h"
#include "vitpar/config/patterns.h"
#include "vitpar/config/values.h"
#include "vitpar/core/error.h"

namespace vitpar::huggingface {
namespace {

constexpr const char* kBalanceKey = "router_aux_loss_coef";

// transformers averages its balance loss over the layers, and does not divide it by the choices of
// a token. Returns what its coefficient must be multiplied by to give each layer the same weight.
double balance_factor(const config::Settings& settings) {
  const auto marks = config::expert_layers(settings);
  return static_cast<double>(settings.moe_router_topk) /
         static_cast<double>(std::max<int64_t>(std::count(marks.begin(), marks.end(), true), 1));
}

double with_digits(double value, int digits) {
  return nlohmann::json::parse(fmt::format("{:.{}e}", value, digits - 1));
}

double our_balance_coefficient(const nlohmann::json& config, const config::Settings& settings) {
  const auto theirs = config_value(config, kBalanceKey, 0.001);
  require(theirs.is_number() && theirs >= 0 && theirs <= 1e6, kBalanceKey, " is ",
          io::json_excerpt(theirs), ", and must be a number from 0 to a million");
  return with_digits(theirs.get<double>() * balance_factor(settings), 6);
}

std::vector<bool> sparse_layers_in(const nlohmann::json& config, int64_t layers) {
  const char* step_key = "decoder_sparse_step";
  const int64_t step = config_count(step_key, config_value(config, step_key, 1), 1);
  const auto dense = config_value(config, "mlp_only_layers", nlohmann::json::array());
  require(dense.is_array() && std::ranges::all_of(dense, &nlohmann::json::is_number_integer),
          "mlp_only_layers is ", io::json_excerpt(dense), ", and must list the numbers of layers");
  auto marks = every_nth_layer(layers, step);
  for (const auto& layer : dense) {
    if (layer >= 0 && layer < layers) {
      marks[layer.get<size_t>()] = false;
    }
  }
  return marks;
}

}  // namespace

void take_experts(const Family& family, const nlohmann::json& config, config::Settings& settings) {
  if (family.experts.empty()) {
    return;
  }
  require(settings.num_experts > 1, "it has 1 expert, and a mixture needs at least 2");
  if (family.lists_dense_layers) {
    const auto marks = sparse_layers_in(config, *settings.num_layers);
    if (marks != std::vector(marks.size(), true)) {
      config::set_value(settings, "moe-layer-freq", {as_layer_list(marks)});
    }
  }
  take_config_number(kBalanceKey, our_balance_coefficient(config, settings), "moe-aux-loss-coeff",
                     settings);
}

void write_experts(const Family& family, const config::Settings& settings, nlohmann::json& config) {
  if (family.experts.empty()) {
    return;
  }
  // Mixtral has no other MLP, and one key for the width.
  const Family::Key* const own_key = family.key_for("moe-ffn-hidden-size");
  config[(own_key != nullptr ? own_key : family.key_for("ffn-hidden-size"))->theirs] =
      settings.moe_ffn_hidden_size.value_or(settings.ffn_hidden_size.value_or(0));
  if (family.lists_dense_layers) {
    config["decoder_sparse_step"] = 1;
    config["mlp_only_layers"] = nlohmann::json::array();
    for (int layer = 0; const bool has_experts : config::expert_layers(settings)) {
      if (!has_experts) {
        config["mlp_only_layers"].push_back(layer);
      }
      ++layer;
    }
  }
  const double ours =
      settings.moe_router_load_balancing_type == "none" ? 0 : settings.moe_aux_loss_coeff;
  if (our_balance_coefficient(config, settings) != ours) {
    config[kBalanceKey] = with_digits(ours / balance_factor(settings), 12);
  }
}

}  // namespace vitpar::huggingface
