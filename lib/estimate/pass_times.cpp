// Times each module's matmuls, attention, memory traffic and collectives on one rank.

#include "pass_times.h"

namespace vitpar::train {
namespace {

// Adds up the modules of one part.
class PartTimer {
 public:
  PartTimer(const nn::Inventory& model, const Layout& layout, const Clock& clock)
      : model_(model), layout_(layout), mesh_(layout.mesh), clock_(clock) {}

  PassTimes time(const Part& part) && {
    for (const nn::Inventory::Module* module : part.modules) {
      if (module->cost.does_work()) {
        add_module(*module, part.is_block && layout_.recompute == nn::Recompute::selective);
      }
    }
    add_host(times_.forward, forward_host_, 0);
    add_host(times_.backward, backward_host_, times_.weight.total());
    if (part.is_block && model_.stacks[part.modules.front()->place.stack].recomputes) {
      times_.backward[Activity::recomputation] += times_.forward.total();
    }
    return times_;
  }

 private:
  // The tokens of a microbatch that a module sees on this rank.
  struct Rows {
    double sequences, tokens;  // the latter of one whole sequence
    double local, residual;
  };

  static double share_of(double whole, int ranks) { return std::ceil(whole / ranks); }

  void add_module(const nn::Inventory::Module& module, bool is_selective) {
    const nn::Cost& cost = module.cost;
    const auto tokens = static_cast<double>(module.tokens.value_or(model_.tokens));
    const auto sequences = static_cast<double>(layout_.micro_batch_size * model_.sequences);
    const double local = share_of(tokens, mesh_.ring * mesh_.ulysses);
    const Rows rows{sequences, tokens, sequences * local,
                    sequences * share_of(local, mesh_.sequence_parallel ? mesh_.tensor : 1)};
    forward_host_ += operation_;
    backward_host_ += operation_;

    const double moved = clock_.elementwise(
        clock_.element * (rows.local * (cost.moved.whole + cost.moved.sharded / mesh_.tensor) +
                          rows.residual * cost.moved.residual));
    constexpr double kForwardShare = 0.4;  // two tensors, where backward moves three
    times_.forward[Activity::elementwise] += kForwardShare * moved;
    times_.backward[Activity::elementwise] += (1 - kForwardShare) * moved;
    if (is_selective && cost.matmul + cost.attention == 0) {
      times_.backward[Activity::recomputation] += kForwardShare * moved;
      backward_host_ += operation_;
    }
    if (cost.matmul > 0 || module.table) {
      add_linear(module, rows);
    }
    if (cost.attention > 0) {
      add_attention(cost, rows);
    }
  }

  void add_linear(const nn::Inventory::Module& module, const Rows& rows) {
    const nn::Cost& cost = module.cost;
    const double inputs = cost.inputs > 0 ? cost.inputs : std::sqrt(cost.matmul);
    const auto chosen = static_cast<double>(std::max<int64_t>(cost.chosen, 1));
    const double outputs =
        cost.matmul > 0 ? cost.matmul / inputs / chosen : static_cast<double>(module.table->width);
    double backward = 0;
    double weight = 0;
    if (cost.matmul > 0) {
      // Experts are taken to have equal loads. A GPU multiplies for all of them at once.
      const double count = chosen * (cost.cut == nn::Cost::whole ? rows.residual : rows.local);
      const double matrices = std::max(static_cast<double>(cost.experts) / mesh_.expert, 1.0);
      const double at_once = clock_.hardware.is_cpu ? count / matrices : count;
      const double in = share_of(inputs, cost.cut == nn::Cost::row ? mesh_.tensor : 1);
      const double out = share_of(outputs, cost.cut == nn::Cost::column ? mesh_.tensor : 1);
      const double product =
          2 * count * in * out / clock_.speeds.matmul.at(matmul_size(at_once, in, out));
      // The rates are those of operands in the cache, which holds neither a model's activations,
      // nor its weights, nor the sums of their gradients.
      const double activations = clock_.element * count * (in + out);
      const double forward = clock_.together(
          product, clock_.memory(activations + clock_.element * matrices * in * out));
      backward = module.input_needs_gradient ? forward : 0;
      weight = clock_.together(product,
                               clock_.memory(activations + 2 * clock_.wide * matrices * in * out));
      times_.forward[Activity::matmuls] += forward;
      times_.backward[Activity::matmuls] += backward;
      times_.weight[Activity::matmuls] += weight;
    }
    if (cost.experts > 0 && mesh_.expert > 1) {
      add_expert_traffic(cost,
                         chosen * rows.local * (cost.cut == nn::Cost::column ? inputs : outputs));
    }
    if (mesh_.tensor == 1 || cost.cut == nn::Cost::whole) {
      return;
    }
    // The collectives are those of `ops::linear`.
    const bool is_column = cost.cut == nn::Cost::column;
    const double bytes = clock_.element * rows.local * (is_column ? inputs : outputs);
    const bool cuts_tokens = mesh_.sequence_parallel;
    const auto [gather, gather_host] =
        cuts_tokens ? clock_.call(Collective::all_gather, bytes, {mesh_.tensor}) : Clock::Call{};
    const auto [reduce, reduce_host] = clock_.call(
        cuts_tokens ? Collective::reduce_scatter : Collective::all_reduce, bytes, {mesh_.tensor});
    times_.forward[Activity::tensor_traffic] += is_column ? gather : reduce;
    times_.backward[Activity::tensor_traffic] +=
        is_column ? clock_.beside(gather, backward) + reduce : gather;
    times_.hidden += is_column ? reduce - clock_.beside(reduce, weight) : 0;
    forward_host_ += is_column ? gather_host : reduce_host;
    backward_host_ += gather_host + (is_column ? reduce_host : 0);
  }

  // The rows travel to an expert's first layer and from its second, and a rank with several experts
  // sorts them again. Before that, the device waits while the host learns their numbers.
  void add_expert_traffic(const nn::Cost& cost, double elements) {
    const Peers peers{mesh_.expert, mesh_.tensor};
    const double bytes = clock_.element * elements;
    const auto [device, host] = clock_.call(Collective::all_to_all, bytes, peers);
    const double sorting = cost.experts > mesh_.expert ? clock_.elementwise(2 * bytes) : 0;
    const double numbers =
        cost.cut == nn::Cost::column
            ? clock_.collective(Collective::all_to_all, 0, peers) + 4 * operation_
            : 0;
    times_.forward[Activity::expert_traffic] += device + sorting + numbers;
    times_.backward[Activity::expert_traffic] += device + sorting;
    forward_host_ += host;
    backward_host_ += host;
  }

  void add_attention(const nn::Cost& cost, const Rows& rows) {
    constexpr double kUsualHeadSize = 64;
    const double all_heads = cost.heads > 0 ? static_cast<double>(cost.heads)
                                            : std::ceil(cost.attention / kUsualHeadSize);
    const double head_size = cost.attention / all_heads;
    const int sharers = mesh_.tensor * mesh_.ulysses;
    const double heads = share_of(all_heads, sharers);
    const double key_heads =
        cost.key_heads > 0 ? share_of(static_cast<double>(cost.key_heads), sharers) : heads;
    const double scores = cost.scores(rows.tokens, model_.causal) / mesh_.ring;
    const Rate& rate =
        cost.has_dropout ? clock_.speeds.attention_with_dropout : clock_.speeds.attention;
    const double forward = 4 * rows.sequences * scores * heads * head_size /
                           rate.at(attention_size(head_size, scores / rows.tokens));
    times_.forward[Activity::attention] += forward;
    times_.backward[Activity::attention] += 2 * forward;

    const double per_head = rows.sequences * share_of(rows.tokens, mesh_.ring) * head_size;
    const double queries = per_head * heads;
    const double keys_and_values = 2 * per_head * key_heads;
    if (mesh_.ulysses > 1) {
      const Peers peers{mesh_.ulysses, mesh_.tensor};
      Clock::Call trade;
      for (const double elements : {queries + keys_and_values, queries}) {
        // Each is packed before it travels, and unpacked afterwards.
        const double bytes = clock_.element * elements;
        const Clock::Call one = clock_.call(Collective::all_to_all, bytes, peers);
        trade.device += one.device + clock_.elementwise(4 * bytes);
        trade.host += one.host + operation_;
      }
      add_sequence_traffic(trade.device, trade.device, trade.host);
    }
    if (mesh_.ring > 1) {
      const auto hop = [&](double number_bytes) {
        return clock_.collective(Collective::exchange, number_bytes * keys_and_values,
                                 {mesh_.ring, sharers});
      };
      // Each step's result is added to sums in fp32: the output, and then all three gradients.
      const double add = clock_.elementwise((clock_.element + 2 * clock_.wide) * mesh_.ring);
      const double step = forward / mesh_.ring;
      const double hops = mesh_.ring - 1;
      add_sequence_traffic(hops * clock_.beside(hop(clock_.element), step) + add * queries,
                           hops * clock_.beside(hop(clock_.element) + hop(clock_.wide), 2 * step) +
                               add * (queries + keys_and_values),
                           3 * hops * operation_);
    }
  }

  void add_sequence_traffic(double forward, double backward, double host) {
    times_.forward[Activity::sequence_traffic] += forward;
    times_.backward[Activity::sequence_traffic] += backward;
    forward_host_ += host;
    backward_host_ += host;
  }

  // `later` is the device's further work that the host starts in that time.
  void add_host(StepTime& pass, double host, double later) const {
    const double device = pass.total() + later;
    pass[Activity::host] = clock_.together(host, device) - device;
  }

  const nn::Inventory& model_;
  const Layout& layout_;
  const dist::MeshShape& mesh_;
  const Clock& clock_;
  double operation_ = clock_.hardware.operation_seconds;
  PassTimes times_;
  double forward_host_ = 0, backward_host_ = 0;  // seconds
};

}  // namespace

std::vector<PassTimes> time_passes(const ModelParts& parts, const Layout& layout,
                                   const Clock& clock) {
  std::vector<PassTimes> times;
  times.reserve(parts.kinds().size());
  for (const size_t index : parts.kinds()) {
    const Part& part = parts.parts()[index];
    times.push_back(part.modules.empty() ? PassTimes{}
                                         : PartTimer(parts.model(), layout, clock).time(part));
  }
  return times;
}

}  // namespace vitpar::train
