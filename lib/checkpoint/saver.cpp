// Copies a rank's slices to the host, and writes them on a thread into a folder that is renamed
// when all ranks are done.

#include "vitpar/checkpoint/saver.h"

#include <ATen/ATen.h>
#include <c10/util/hash.h>
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <random>
#include <thread>
#include <utility>

#include "dist/awake_time.h"
#include "dist/texts.h"
#include "host_buffer.h"
#include "io/files.h"
#include "manifest.h"
#include "pruner.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/dist/sharded_weights.h"

namespace vitpar::checkpoint {
namespace {

using namespace std::chrono_literals;

// Each job writes in a hidden folder of its own, and first removes those of others. So where the
// file system has no locks, the older of two jobs fails at its next save.
constexpr std::string_view kStagingPrefix = ".saving-";

bool is_staging_folder(const std::filesystem::directory_entry& entry) {
  const std::string name = entry.path().filename();
  return name.starts_with(kStagingPrefix) && name.size() > kStagingPrefix.size() &&
         name.find_first_not_of("0123456789", kStagingPrefix.size()) == std::string::npos &&
         entry.is_directory();
}

// With no buffer, the pieces are views of the slices.
std::vector<LazyPiece> snapshot(std::vector<Slice> slices, HostBuffer* buffer) {
  std::erase_if(slices, [](const Slice& slice) { return slice.values.numel() == 0; });
  Tensors values(slices.size());
  std::ranges::transform(slices, values.begin(), &Slice::values);
  std::vector<LazyPiece> pieces;
  pieces.reserve(slices.size());
  for (const auto& copy : buffer != nullptr ? buffer->copy(values) : values) {
    const Slice& slice = slices[pieces.size()];
    pieces.push_back(
        {{slice.name, copy.sizes().vec(), copy.scalar_type(), [copy] { return copy.detach(); }},
         slice.shape,
         slice.offset});
  }
  return pieces;
}

// Returns the slices that this rank is to save of a module's tensors: the first replica saves them.
// A buffer or a tied weight may be on several pipeline ranks, and then the first of those saves it.
std::vector<Slice> slices_to_save(const optim::NamedParameters& tensors, bool are_buffers,
                                  const dist::Mesh& mesh) {
  std::vector<Slice> slices;
  std::vector<int64_t> keys;
  dist::NumberedTexts holders;
  const std::string own = fmt::to_string(mesh.pipeline().rank());
  for (const auto& item : tensors) {
    const bool may_repeat = are_buffers || !dist::tie_of(item.value()).empty();
    for (const Slice& slice : slices_of({{item.key(), item.value()}})) {
      const auto key =
          static_cast<int64_t>(c10::get_hash(slice.name, slice.offset, may_repeat ? "" : own) >> 1);
      if (dist::replicas_of(item.value(), mesh).rank() == 0 && holders.emplace(key, own).second) {
        slices.push_back(slice);
        keys.push_back(key);
      }
    }
  }
  holders = dist::share_texts(mesh.pipeline(), holders);
  std::vector<Slice> kept;
  for (size_t i = 0; i < slices.size(); ++i) {
    if (holders.at(keys[i]) == own) {
      kept.push_back(slices[i]);
    }
  }
  return kept;
}

}  // namespace

struct Saver::State {
  SaverOptions options;
  dist::Group world;
  std::optional<io::FileLock> lock;
  std::filesystem::path staging;
  std::vector<std::filesystem::path> published;
  std::atomic<bool> closing = false;
  bool prunes = true;
  bool copies = true;
  // `writing` uses these two.
  Pruner pruner;
  HostBuffer buffer;
  std::future<void> writing;
  int64_t iteration = -1;  // of the last save

  void claim_folder() {
    refuse_another_run(options);  // before anything is written there
    create_directories(options.folder);
    lock.emplace(options.folder / ".lock");
    // A job that was killed a moment ago may still be on its way out.
    for (int attempt = 0; lock->try_lock() == io::FileLock::State::busy; ++attempt) {
      require(attempt < 100, "another job is writing to --save ", options.folder.string());
      std::this_thread::sleep_for(50ms);
    }
    refuse_another_run(options);
    for (const auto& entry : std::filesystem::directory_iterator(options.folder)) {
      if (is_staging_folder(entry)) {
        std::error_code ignored;  // a rank of a killed job may still be writing
        remove_all(entry.path(), ignored);
      }
    }
    create_directory(staging);
  }

  // The ranks meet through files, so that this thread needs no communicator.
  // `reading` is kept once the pieces have been read, or broken if that fails.
  void write(std::vector<LazyPiece> pieces, const Info& info, bool then_prune,
             std::promise<void> reading) {
    const auto draft = staging / folder_name(info.iteration);
    const auto note_of = [&](int rank) {
      return staging / fmt::format("{}.{}.json", info.iteration, rank);
    };
    require(exists(staging), staging.string(),
            " is gone; another job may have taken the folder over");
    create_directory(draft);
    std::vector<nlohmann::json> parts(1,
                                      write_pieces(draft, world.rank(), std::exchange(pieces, {})));
    reading.set_value();
    if (world.rank() > 0) {
      io::sync_folder(draft);
      io::write_file(note_of(world.rank()), parts[0].dump());
      return;
    }
    dist::AwakeTime waited;
    for (int rank = 1; rank < world.size(); ++rank) {
      while (!exists(note_of(rank))) {
        require(!closing && waited.read() < options.timeout, "rank ", rank,
                " did not write its part in time");
        std::this_thread::sleep_for(2ms);
      }
      parts.push_back(io::parse_json(note_of(rank), io::read_file(note_of(rank))));
      remove(note_of(rank));
    }
    write_manifest(draft, info, parts);
    rename(draft, options.folder / draft.filename());
    io::sync_folder(options.folder);
    if (then_prune) {
      pruner.prune(options, info, staging);
    }
  }

  void finish_writing() {
    if (!writing.valid()) {
      return;
    }
    try {
      writing.get();
    } catch (const std::exception& cause) {
      throw Error(fmt::format("rank {} cannot save iteration {}: {}", world.rank(), iteration,
                              cause.what()));
    }
    if (world.rank() == 0) {
      published.push_back(options.folder / folder_name(iteration));
    }
  }
};

Saver::Saver(const SaverOptions& options, const dist::Group& world)
    : state_(std::make_unique<State>(options, world)) {
  require(options.keep_last.value_or(1) >= 1, "Saver: keep_last must be at least 1");
  const auto token = at::tensor(int64_t{std::random_device()()}, at::kLong);
  world.broadcast(token, 0).wait();
  state_->staging = options.folder / fmt::format("{}{}", kStagingPrefix, token.item<int64_t>());
  try {
    if (world.rank() == 0) {
      state_->claim_folder();
    }
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& cause) {
    throw InputError(
        fmt::format("cannot use --save {}: {}", options.folder.string(), cause.what()));
  }
  world.barrier();
  // A network file system may remember for a minute that the run's folder was absent.
  const auto deadline = std::chrono::steady_clock::now() +
                        std::min<std::chrono::milliseconds>(options.timeout / 2, 70s);
  for (std::error_code ignored; !exists(state_->staging, ignored);) {
    require(std::chrono::steady_clock::now() < deadline, "rank ", world.rank(),
            " does not see rank 0's --save ", options.folder.string(),
            "; it must be on a file system that all ranks share");
    std::this_thread::sleep_for(50ms);
  }
  world.barrier();
}

Saver::~Saver() {
  state_->closing = true;
  if (state_->writing.valid()) {
    state_->writing.wait();
  }
  if (std::error_code ignored; state_->world.rank() == 0) {
    remove_all(state_->staging, ignored);
  }
}

void Saver::save(const std::vector<Slice>& slices, const Info& info) {
  state_->finish_writing();
  require(info.iteration > state_->iteration, "Saver: iteration ", info.iteration,
          " does not follow ", state_->iteration);
  state_->iteration = info.iteration;
  const bool copies = state_->copies || std::ranges::any_of(slices, [](const Slice& slice) {
                        return !slice.values.is_cpu();
                      });
  std::promise<void> reading;
  const std::future<void> has_read = reading.get_future();
  state_->writing = std::async(std::launch::async, &State::write, state_.get(),
                               snapshot(slices, copies ? &state_->buffer : nullptr), info,
                               state_->prunes, std::move(reading));
  if (!copies) {
    has_read.wait();
  }
}

void Saver::save(const torch::nn::Module& module, optim::Optimizer& optimizer, const Info& info) {
  save(optimizer, info,
       slices_to_save(module.named_buffers(), /*are_buffers=*/true, optimizer.mesh()));
}

void Saver::save(const torch::nn::Module& module, const dist::Mesh& mesh, const Info& info) {
  const dist::WholeWeights whole(module.parameters());
  auto slices = slices_to_save(module.named_parameters(), /*are_buffers=*/false, mesh);
  std::ranges::move(slices_to_save(module.named_buffers(), /*are_buffers=*/true, mesh),
                    std::back_inserter(slices));
  save(slices, info);
}

void Saver::save(optim::Optimizer& optimizer, Info info, const std::vector<Slice>& more) {
  auto parts = optimizer.parts_to_save();
  info.optimizer = optimizer.progress();
  std::vector<Slice> slices;
  for (optim::Part& part : parts) {
    auto names = optimizer.rule().rule_for(part.record).state_names();
    // The average takes the weights' own names, so that whatever reads the model gets it.
    if (info.optimizer->averaged_steps > 0 && part.average.defined()) {
      names.emplace_back(kTrainedWeights);
      part.state.push_back(std::exchange(part.weights, part.average));
    }
    std::ranges::move(slices_of(std::vector{part}, names), std::back_inserter(slices));
    const bool has_first_element =
        part.elements.begin == 0 &&
        std::ranges::all_of(part.record.box, [](Span span) { return span.begin == 0; });
    if (has_first_element && part.missed_steps.defined() && part.missed_steps.item<int64_t>() > 0) {
      slices.push_back({state_name(kMissedSteps, part.record.name), {}, {}, part.missed_steps});
    }
  }
  std::ranges::copy_if(more, std::back_inserter(slices),
                       [&](const Slice& slice) { return !optimizer.holds_frozen(slice.name); });
  save(slices, info);
}

void Saver::stop_copying() { state_->copies = false; }
void Saver::stop_pruning() { state_->prunes = false; }

std::vector<std::filesystem::path> Saver::poll() {
  if (state_->writing.valid() && state_->writing.wait_for(0s) == std::future_status::ready) {
    state_->finish_writing();
  }
  return std::exchange(state_->published, {});
}

std::vector<std::filesystem::path> Saver::wait() {
  state_->finish_writing();
  state_->world.barrier();
  return poll();
}

void refuse_another_run(const SaverOptions& options) {
  const std::string folder = options.folder;
  const size_t colon = folder.find("://");
  require(colon == std::string::npos || folder.find('/') < colon, "--save ", folder,
          " is a URL, and vitpar writes only to a file system; name a folder, on a mount of that "
          "store if need be");
  const auto latest = find_checkpoint(options.folder);
  require(latest != options.folder, "--save ", folder, " is one checkpoint; name the run's folder");
  require(!latest || (options.resumed && equivalent(*latest, *options.resumed)), "--save ", folder,
          " already holds ", latest.value_or("").filename().string(),
          ", which this run does not go on from; save elsewhere, or resume it with --load ", folder,
          " and no --finetune (--pretrained-checkpoint names a fine-tuning's first weights)");
}

}  // namespace vitpar::checkpoint
