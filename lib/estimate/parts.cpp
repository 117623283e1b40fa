// Groups a model's modules into parts, and adds up the parameters of each pipeline rank.

#include "parts.h"

#include <c10/util/accumulate.h>

#include "vitpar/optim/adamw.h"

namespace vitpar::train {
namespace {

using Module = nn::Inventory::Module;

// Returns how many numbers of state the rule keeps, on average, for each of the module's weights.
// Adds to `records` the parameters that the rule does not hand on to another. A tied head has no
// parameter of its own, so its name stands in for the embedding's.
double state_tensors_of(const Module& module, const nn::Inventory& model,
                        const optim::UpdateRule& rule, std::vector<dist::Record>& records) {
  const auto count = [&](const dist::Record& record) {
    return static_cast<double>(rule.rule_for(record).state_names().size());
  };
  double total = 0;
  for (const std::string& name : module.weights) {
    const dist::Record record{name, model.shapes.at(name)};
    total += count(record) * static_cast<double>(c10::multiply_integers(record.shape));
    if (&rule.rule_for(record) == &rule) {
      records.push_back(record);
    }
  }
  return module.parameters > 0 ? total / module.parameters : count({module.name});
}

bool do_same_work(const Part& one, const Part& other) {
  return one.is_block && other.is_block &&
         std::ranges::equal(one.modules, other.modules, [](const Module* a, const Module* b) {
           return a->cost == b->cost && a->tokens == b->tokens && a->place.stack == b->place.stack;
         });
}

void add_table(const Part::Table& entry, int64_t shards, bool has_stages, RankParameters& held) {
  const nn::Inventory::Table& table = *entry.module->table;
  const auto rows = static_cast<double>(round_up(ceil_div(table.rows, shards), table.row_multiple));
  const double own = rows * static_cast<double>(table.width);
  if (table.is_head) {
    held.head_rows = rows;
    held.head_width = static_cast<double>(table.width);
  }
  if (entry.module->parameters == 0 && held.table > 0) {  // a tied head, beside its embedding
    held.tied = has_stages ? own : 0;
    return;
  }
  held.table = std::max(held.table, own);
  held.all += own;
  held.state += own * entry.state_tensors;
}

}  // namespace

const optim::UpdateRule& rule_of(const EstimateOptions& options) {
  static const optim::AdamWRule kAdam;
  return options.rule != nullptr ? *options.rule : kAdam;
}

ModelParts::ModelParts(const nn::Inventory& model, const optim::UpdateRule& rule)
    : model_(&model), parts_(1) {
  std::vector<size_t> first_of_stack;
  for (const auto& stack : model.stacks) {
    first_of_stack.push_back(parts_.size());
    parts_.insert(parts_.end(), stack.layers, {.is_block = true});
  }
  parts_.emplace_back();
  for (const Module& module : model.modules) {
    const nn::Place& place = module.place;
    Part& end = place.kind == nn::Place::first_stage ? parts_.front() : parts_.back();
    Part& part =
        place.kind == nn::Place::layer ? parts_[first_of_stack[place.stack] + place.index] : end;
    part.modules.push_back(&module);
    const double tensors = state_tensors_of(module, model, rule, part.records);
    if (const auto& table = module.table) {
      part.tables.push_back({&module, tensors});
      tied_elements_ +=
          module.parameters == 0 ? static_cast<double>(table->rows * table->width) : 0;
      continue;
    }
    const bool is_expert = module.cost.experts > 0;
    if (is_expert && module.parameters > part.stacked.all) {
      part.stacked = {module.parameters, module.sharded_parameters};
    }
    for (const auto& [count, factor] :
         {std::pair{is_expert ? &part.experts : &part.parameters, 1.0},
          {is_expert ? &part.expert_state : &part.state, tensors}}) {
      count->all += factor * module.parameters;
      count->sharded += factor * module.sharded_parameters;
    }
  }
  for (size_t index = 0; index < parts_.size(); ++index) {
    const auto known = std::ranges::find_if(
        kinds_, [&](size_t other) { return do_same_work(parts_[index], parts_[other]); });
    parts_[index].kind = known - kinds_.begin();
    if (known == kinds_.end()) {
      kinds_.push_back(index);
    }
  }
}

std::vector<int> ModelParts::place(const nn::Stages& stages) const {
  std::vector<int> places{0};
  for (const auto& stack : model_->stacks) {
    for (int stage = 0; const int64_t count : stages.layers_of(stack.layers, stack.chain)) {
      places.insert(places.end(), count, stage++);
    }
  }
  places.push_back(stages.last());
  return places;
}

std::vector<RankParameters> ModelParts::held(const nn::Stages& stages,
                                             const dist::MeshShape& mesh) const {
  const int tensor_ranks = mesh.tensor;
  std::vector<RankParameters> ranks(std::ranges::max(stages.ranks) + 1);
  const std::vector<int> places = place(stages);
  for (size_t index = 0; index < parts_.size(); ++index) {
    const Part& part = parts_[index];
    RankParameters& own = ranks[stages.ranks[places[index]]];
    const double before = own.all;
    own.all += part.parameters.on_one_of(tensor_ranks);
    own.state += part.state.on_one_of(tensor_ranks);
    const double experts = part.experts.on_one_of(tensor_ranks) / mesh.expert;
    own.stacked = std::max(own.stacked, part.stacked.on_one_of(tensor_ranks) / mesh.expert);
    const bool spread = mesh.expert > 1;
    (spread ? own.experts.all : own.all) += experts;
    (spread ? own.experts.state : own.state) +=
        part.expert_state.on_one_of(tensor_ranks) / mesh.expert;
    own.experts.layer = std::max(own.experts.layer, spread ? experts : 0);
    const auto holders = stages.vocabulary_parallel ? std::span(ranks) : std::span(&own, 1);
    for (const Part::Table& table : part.tables) {
      for (RankParameters& holder : holders) {
        add_table(table, tensor_ranks * std::ssize(holders), stages.count() > 1, holder);
      }
    }
    own.layer = std::max(own.layer, part.is_block ? own.all - before : 0);
  }
  return ranks;
}

}  // namespace vitpar::train
