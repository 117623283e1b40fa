// Sets a trainer up from its recipe and its checkpoint, and saves it.

#include <ATen/ATen.h>
#include <ATen/DeviceAccelerator.h>
#include <fmt/format.h>

#include <random>

#include "agreement.h"
#include "checkpoint/safetensors.h"
#include "dist/texts.h"
#include "io/files.h"
#include "layout_choice.h"
#include "process/machine.h"
#include "trainer_state.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::train {
namespace {

// This many workers decode more images than a GPU can use.
constexpr int kMostDefaultWorkers = 32;
// Each worker holds a microbatch in pinned memory, which LibTorch never returns.
constexpr int64_t kMostBytesAhead = int64_t{2} << 30;

std::optional<checkpoint::Saver> claim_folder(const Start& start, const dist::World& world) {
  const auto options = saver_options(start);
  return options ? std::optional<checkpoint::Saver>(std::in_place, *options, world.all())
                 : std::nullopt;
}

// A run that saves elsewhere or nowhere branches off, and so does a copy of its folder. Only rank
// 0's name is ever written.
std::string name_of_run(const Start& start, bool folder_has_checkpoint) {
  std::error_code ignored;
  const auto folder = std::filesystem::canonical(start.settings.save.value_or(""), ignored);
  const std::string place = fmt::format("{:08x}", hash_value(folder) & UINT32_MAX);
  return start.resumes && folder_has_checkpoint && start.progress.run.ends_with(place)
             ? start.progress.run
             : fmt::format("{:08x}{}", std::random_device()(), place);
}

Setup setup_with_layout(const Recipe& recipe, const Start& start, const dist::World& world,
                        const TrainerOptions& options) {
  Setup setup = agreed_setup(recipe, start, world);
  if (const auto flags = choose_layout(recipe, setup, world, options.ranks_per_node);
      flags && options.on_layout) {
    options.on_layout(*flags);
  }
  return setup;
}

std::shared_ptr<Task> build_task(const Recipe& recipe, const Setup& setup, const RunOptions& run,
                                 const dist::Mesh& mesh, const nn::Stages& stages) {
  // A recipe that loads the weights itself may keep some initial ones.
  const bool loads_all = setup.start.checkpoint && (setup.start.resumes || !recipe.load_weights);
  auto task = recipe.task(setup, {.mesh = mesh,
                                  .seed = run.seed,
                                  .dtype = run.dtype,
                                  .shard_weights = run.optimizer.zero_stage == 3,
                                  .stages = stages,
                                  .recompute = run.layout.recompute,
                                  .draws_weights = !loads_all});
  for (const auto& parameter : task->named_parameters()) {
    require(dist::is_declared(parameter.value()), "the task's parameter ", parameter.key(),
            " has no record, so its initial values and its ranks would depend on the layout; build "
            "it with `Scope::add` or `Scope::add_parameter`");
  }
  nn::detail::convert(*task, mesh.device(), run.dtype);  // for its buffers
  for (const auto& buffer : task->named_buffers()) {
    const auto values = buffer.value().cpu().contiguous();
    require(dist::is_same_everywhere(io::checksum(checkpoint::view_bytes(values)), mesh.stage()),
            "the task's buffer ", buffer.key(),
            " differs between the ranks, and a checkpoint holds only one; keep a tensor of a "
            "rank's own heads or tokens as a plain member");
  }
  task->train();
  return task;
}

// A run that goes on, or scores a model, must have all of that model. Fine-tuning may drop a part.
void account_for_stored_weights(Setup& setup, const nn::Inventory& model, const Task& task) {
  const checkpoint::Checkpoint& checkpoint = setup.start.checkpoint.value();
  const auto buffers = checkpoint::slices_of(task.named_buffers());
  std::vector<std::string> dropped;
  for (const auto& [name, entry] : checkpoint.tensors()) {
    if (!checkpoint::is_state_name(name) && !model.shapes.contains(name)) {
      const auto holders =
          at::tensor(std::ranges::count(buffers, name, &checkpoint::Slice::name), at::kLong);
      task.layout().mesh().pipeline().all_reduce(holders).wait();
      if (holders.item<int64_t>() == 0) {
        dropped.push_back(name);
      }
    }
  }
  if (!dropped.empty()) {
    const std::string text =
        fmt::format("{} has {} weights that this model lacks, such as {}",
                    checkpoint.path().string(), dropped.size(), data::printable(dropped[0]));
    require(
        !setup.start.resumes && !setup.settings.skip_train, text,
        "; give the options that it was trained with, or --finetune to leave those weights out");
    setup.notes.push_back(text);
  }
}

// A recipe that loads the weights itself may start from another model, which has only some of them.
void restore_shared_buffers(const checkpoint::Checkpoint& checkpoint, const Task& task) {
  for (const checkpoint::Slice& slice : checkpoint::slices_of(task.named_buffers())) {
    const auto stored = checkpoint.tensors().find(slice.name);
    if (stored != checkpoint.tensors().end() && stored->second.shape == slice.shape) {
      checkpoint.read({slice});
    }
  }
}

optim::OptimizerOptions optimizer_options(const Recipe& recipe, const Setup& setup,
                                          const RunOptions& run, bool overlap_weight_gather) {
  auto options = run.optimizer;
  options.overlap_weight_gather = overlap_weight_gather;
  options.groups = recipe.groups && !options.frozen ? recipe.groups(setup) : options.groups;
  return options;
}

Request own_positions(const Task& task, const nn::Stages& stages) {
  const auto in_stage = [&](int stage) {
    const auto& layout = task.layout();
    return stages.is_on(stage, layout.mesh()) ? layout.residual().spans : std::vector<Span>();
  };
  return {.tokens = in_stage(0), .scored = in_stage(stages.last())};
}

int choose_workers(const RunOptions& run, const Reader& reader, const dist::Mesh& mesh,
                   int ranks_per_node) {
  if (run.batches.workers || mesh.device().is_cpu()) {
    return run.batches.workers.value_or(2);
  }
  // Not LibTorch's thread count, which torchrun sets to 1. One core is left to launch the kernels.
  const int ranks = ranks_per_node > 0
                        ? ranks_per_node
                        : std::min<int>(mesh.world().size(), at::accelerator::deviceCount());
  int64_t bytes = 1;
  for (const at::Tensor& input : reader.stand_in().inputs) {
    bytes += run.layout.micro_batch_size * static_cast<int64_t>(input.nbytes());
  }
  const int64_t wanted = std::min<int64_t>(share_of_cores(ranks) - 1, kMostBytesAhead / bytes);
  return static_cast<int>(std::clamp<int64_t>(wanted, 2, kMostDefaultWorkers));
}

}  // namespace

Trainer::State::State(const Recipe& recipe, const Start& start, const dist::World& world,
                      const TrainerOptions& given)
    : options(given),
      saver(claim_folder(start, world)),
      setup(setup_with_layout(recipe, start, world, given)),
      run(run_options(setup.settings, setup.start.resolved)),
      mesh(world, run.layout.mesh),
      generator(mesh.device()),
      inventory(inventory_of(recipe, setup)),
      stages(stages_of(inventory, run.layout)),
      task(build_task(recipe, setup, run, mesh, stages)),
      optimizer(task->named_parameters(), mesh, update_rule(recipe, setup),
                optimizer_options(recipe, setup, run, given.overlap_weight_gather)),
      reader(setup.dataset, own_positions(*task, stages), files, run.batches.max_bad_samples),
      runner(*task, *setup.dataset, reader, stages, run),
      plan(mesh, {run.layout.schedule, schedule_request(inventory, run), run.layout.timed_steps,
                  run.layout.micro_batch_size * runner.message_bytes()}),
      workers(choose_workers(run, reader, mesh, given.ranks_per_node)),
      feed(reader, mesh.device(), train_feed(run.batches.iterations)),
      target_counts(
          [this](int64_t iteration) {
            return reader.count_targets(Split::train, batch_of(iteration), {});
          },
          run.batches.iterations, std::min(workers, 1)) {
  if (const auto& checkpoint = start.checkpoint) {
    if (start.resumes || setup.settings.skip_train || !recipe.load_weights) {
      account_for_stored_weights(setup, inventory, *task);
    }
    if (start.resumes) {
      checkpoint->restore(*task, optimizer);
    } else if (recipe.load_weights) {
      restore_shared_buffers(*checkpoint, *task);
      recipe.load_weights(setup, *task, optimizer);
    } else {
      checkpoint->restore_weights(optimizer);
      checkpoint->read(checkpoint::slices_of(task->named_buffers()));
    }
    checkpoint->close_files();
    saved_iteration =
        saver && checkpoint::find_checkpoint(*setup.settings.save) ? progress.iteration : -1;
  }
  progress.run = name_of_run(start, saved_iteration >= 0);
}

void Trainer::State::check_generator() const {
  require(
      !options.refuses_generator || !generator.has_advanced(),
      "the task or its dataset has drawn from LibTorch's random generator, as torch::nn::Dropout "
      "and at::randn do. The run would then depend on the layout, and could not resume exactly. "
      "Use nn::Dropout, vitpar::Random, or a generator of your own that is seeded for each sample");
}

// The feed counts from the start of this job, since the layout need not divide earlier batches.
Feed::Options Trainer::State::train_feed(int64_t iterations, const BadSamples& left_out) const {
  const int64_t first = setup.start.resolved.standing.samples;
  const int64_t stride = run.layout.micro_batch_size * mesh.data().size();
  return {.samples =
              [this, first, stride](int64_t index) {
                const int64_t sample = first + index * stride;
                const Span batch = batch_of(run.batches.schedule.iterations_within(sample));
                return microbatch_of(batch, (sample - batch.begin) / stride);
              },
          .microbatches = microbatches_before(iterations),
          .workers = workers,
          .uploads = uploads,
          .left_out = left_out};
}

int64_t Trainer::State::microbatches_before(int64_t iteration) const {
  return (run.batches.schedule.samples_before(iteration) - setup.start.resolved.standing.samples) /
         (run.layout.micro_batch_size * mesh.data().size());
}

Span Trainer::State::microbatch_of(Span samples, int64_t index) const {
  const Span own =
      split(samples.size(), mesh.data().size(), mesh.data().rank()).shifted(samples.begin);
  const int64_t size = run.layout.micro_batch_size;
  return intersect(own, Span{0, size}.shifted(own.begin + index * size));
}

void Trainer::State::note_left_out(Split split, const BadSamples& samples) {
  std::ranges::move(reader.note_left_out(split, samples, progress), std::back_inserter(notes));
}

Trainer::Trainer(const Recipe& recipe, const config::Settings& settings, const dist::World& world,
                 const TrainerOptions& options)
    : state_(std::make_unique<State>(recipe, agreed_start(settings, world), world, options)) {}

Trainer::~Trainer() = default;

void Trainer::save(bool by_clock) {
  State& state = *state_;
  require(state.saver.has_value(), "Trainer::save needs --save");
  if (!is_saved()) {
    state.progress.by_clock = by_clock;
    state.saver->save(*state.task, state.optimizer, state.progress);
    state.saved_iteration = state.progress.iteration;
  }
}

Estimate Trainer::estimate() const {
  return train::estimate(inventory(), run(),
                         {&state_->optimizer.rule(), mesh().world().backend(), &plan().schedule()});
}

bool Trainer::is_saved() const { return state_->saved_iteration == state_->progress.iteration; }
bool Trainer::is_whole() const { return !state_->is_updating; }
checkpoint::Saver* Trainer::saver() { return state_->saver ? &*state_->saver : nullptr; }
std::vector<std::string> Trainer::take_notes() { return std::exchange(state_->notes, {}); }
const Setup& Trainer::setup() const { return state_->setup; }
const RunOptions& Trainer::run() const { return state_->run; }
const checkpoint::Info& Trainer::progress() const { return state_->progress; }
Span Trainer::batch_of(int64_t iteration) const { return state_->batch_of(iteration); }
const dist::Mesh& Trainer::mesh() const { return state_->mesh; }
Task& Trainer::task() { return *state_->task; }
const nn::Inventory& Trainer::inventory() const { return state_->inventory; }
optim::Optimizer& Trainer::optimizer() { return state_->optimizer; }
const pipeline::Plan& Trainer::plan() const { return state_->plan; }

}  // namespace vitpar::train
