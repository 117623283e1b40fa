// Finds settings that will run, but more slowly than the user would like, or not within memory.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "io/units.h"
#include "process/machine.h"
#include "vitpar/config/patterns.h"
#include "vitpar/config/values.h"
#include "vitpar/estimate/estimate.h"

namespace vitpar::train {
namespace {

constexpr double kLargestGoodBubble = 0.2;

struct Case {
  const config::Settings& s;
  const config::Resolved& r;
  const nn::Inventory& model;
  const Estimate& needs;
  const Hardware& around;
};

std::string shapes_suit_tensor_cores(const Case& c) {
  const int64_t tensor = c.s.tensor_model_parallel_size;
  std::vector<std::string> odd;
  for (const auto& [name, size] :
       {std::pair{"a head", config::head_size(c.s)},
        {"a rank's part of the MLP", ceil_div(c.r.ffn_hidden_size, tensor)},
        {"a rank's part of an expert", ceil_div(c.s.moe_ffn_hidden_size.value_or(0), tensor)},
        {"a rank's part of the vocabulary (see --make-vocab-size-divisible-by)",
         round_up(ceil_div(c.s.vocab_size.value_or(0), tensor),
                  c.s.make_vocab_size_divisible_by)}}) {
    if (size % 8 != 0) {
      odd.push_back(fmt::format("{} is {} wide", name, size));
    }
  }
  return odd.empty() || !(c.s.bf16 || c.s.fp16) || c.s.device == "cpu"
             ? ""
             : fmt::format("{}; tensor cores need multiples of 8, and are fastest at those of 64",
                           fmt::join(odd, ", and "));
}

std::string matmuls_use_tensor_cores(const Case& c) {
  return !runs_on_cuda(c.s) || c.s.bf16 || c.s.fp16 || c.s.fp64 || c.s.tf32
             ? ""
             : "fp32 matmuls leave a GPU's tensor cores idle, and with them most of its peak "
               "rate; --bf16 uses them, and so does --tf32, which keeps the tensors in fp32. "
               "vitpar selftest measures each rate";
}

std::string dropout_suits_fused_attention(const Case& c) {
  const double dropout = c.s.attention_dropout;
  if (!runs_on_cuda(c.s) || dropout == 0 || c.s.fp64 || c.s.skip_train) {
    return "";
  }
  if (c.s.deterministic_mode) {
    return fmt::format(
        "with --deterministic-mode, --attention-dropout {:g} takes attention off a GPU's fused "
        "kernels, to many small operations; a dropout of 0 does not",
        dropout);
  }
  return !(c.s.bf16 || c.s.fp16)
             ? ""
             : fmt::format(
                   "--attention-dropout {:g} rules out cuDNN's attention, which is 1.6 to 2.1 "
                   "times as fast on an H100; a dropout of 0 does not",
                   dropout);
}

// Tries the schedules that need no more memory than 1F1B, alone and with the head's work evened
// out.
std::string bubble_is_small(const Case& c) {
  if (c.needs.idle_share <= kLargestGoodBubble || c.s.has_chosen_layout) {
    return "";
  }
  std::string best_flags;
  double best = c.needs.idle_share - 0.01;
  for (const std::string balance : {"", "enable-layer-redistribution", "enable-vocab-parallel"}) {
    for (const std::string kind : {"zb-h1", "zb-v"}) {
      const bool is_cheap = c.s.pipeline_model_parallel_size * c.r.microbatches <= 2048;
      if (best <= kLargestGoodBubble || (!is_cheap && kind == "zb-v") ||
          (balance == "enable-vocab-parallel" && (!is_cheap || !c.s.vocab_size))) {
        continue;
      }
      auto other = c.s;
      other.zero_bubble_v_schedule = false;
      other.pipeline_schedule = kind;
      if (!balance.empty()) {
        config::set_value(other, balance, {"true"});
      }
      const auto ranks = static_cast<int>(c.r.world_size);
      const double idle =
          config::check(other, ranks, c.r.standing).empty()
              ? estimate(c.model, run_options(other, config::derive(other, ranks, c.r.standing)))
                    .idle_share
              : 1;
      if (idle < best) {
        best = idle;
        best_flags =
            fmt::format("--pipeline-schedule {}{}{}", kind, balance.empty() ? "" : " --", balance);
      }
    }
  }
  return fmt::format(
      "the pipeline idles {:.0f}% of the time{}{}", 100 * c.needs.idle_share,
      best_flags.empty() ? ""
                         : fmt::format("; with {} it would idle {:.0f}%", best_flags, 100 * best),
      best <= kLargestGoodBubble
          ? ""
          : fmt::format("; more microbatches than {} would lower that", c.r.microbatches));
}

std::string tensor_groups_stay_in_a_node(const Case& c) {
  const int64_t node = c.around.ranks_per_node;
  return c.s.has_chosen_layout || node == 0 || c.r.world_size <= node ||
                 node % c.s.tensor_model_parallel_size == 0
             ? ""
             : fmt::format(
                   "tensor groups of {} span nodes of {} ranks, and wait for the network in "
                   "every layer; choose a size that divides {}",
                   c.s.tensor_model_parallel_size, node, node);
}

std::string model_fits(const Case& c) {
  const double bytes = c.needs.most_memory().total();
  return c.around.device_bytes == 0 || bytes <= c.around.device_bytes
             ? ""
             : fmt::format("a rank needs about {} and has {}, so the run will not fit; {}",
                           io::in_bytes(bytes), io::in_bytes(c.around.device_bytes),
                           memory_advice(c.s));
}

}  // namespace

std::vector<std::string> advise(const config::Settings& settings, const config::Resolved& resolved,
                                const nn::Inventory& model, const Estimate& needs,
                                const Hardware& hardware) {
  std::vector<std::string> lines;
  for (const auto look :
       {matmuls_use_tensor_cores, shapes_suit_tensor_cores, dropout_suits_fused_attention,
        bubble_is_small, tensor_groups_stay_in_a_node, model_fits}) {
    if (const std::string line = look({settings, resolved, model, needs, hardware});
        !line.empty()) {
      lines.push_back("advice: " + line);
    }
  }
  return lines;
}

std::string memory_advice(const config::Settings& s) {
  if (s.program == config::Program::selftest) {
    return "the self-test needs about 1 GiB for each rank; start fewer, or end what else is "
           "running";
  }
  std::vector<std::string> ways;
  for (const auto& [helps, way] : std::initializer_list<std::pair<bool, const char*>>{
           {s.micro_batch_size != 1, "a lower --micro-batch-size"},
           {s.recompute_granularity != "full" && !s.skip_train, "--recompute-granularity full"},
           {!s.bf16 && !s.fp16, "--bf16"},
           {s.expert_model_parallel_size < s.num_experts, "a higher --expert-model-parallel-size"},
           {s.zero_stage != 3, s.skip_train ? "--zero-stage 3" : "a higher --zero-stage"},
           {s.tensor_model_parallel_size > 1 && !s.sequence_parallel, "--sequence-parallel"},
           {true,
            "more ranks in --tensor-model-parallel-size, --pipeline-model-parallel-size, "
            "--ulysses-size or --ring-size"}}) {
    if (helps) {
      ways.emplace_back(way);
    }
  }
  return fmt::format("these need less: {}. {}", fmt::join(ways, "; "),
                     s.skip_train ? "--auto-layout chooses a layout that fits"
                                  : "--search-layouts lists the layouts that fit");
}

}  // namespace vitpar::train
