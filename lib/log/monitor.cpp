// Totals each group's communication for --log-comms, and gathers the ranks' traces for --profile.

#include "monitor.h"

#include <fmt/format.h>

#include "dist/texts.h"
#include "io/files.h"
#include "log_file.h"

namespace vitpar::train {
namespace {

// Returns the start of the ranks' common time line, on this rank's clock. Rank 0 broadcasts its
// time, which it reads after every rank's `before` and before every rank's `after`. If that time
// lies between the two, this rank is taken to share rank 0's clock. Otherwise the rank starts when
// the broadcast arrives, which aligns machines better than their wall clocks would.
Instant common_start(const dist::Group& ranks) {
  ranks.barrier();  // keeps `before` and `after` close together
  const Instant before = std::chrono::steady_clock::now();
  ranks.barrier();
  const auto ticks =
      at::tensor(std::chrono::steady_clock::now().time_since_epoch().count(), at::kLong);
  ranks.broadcast(ticks, 0).wait();
  const Instant first_rank{Instant::duration(ticks.item<int64_t>())};
  const Instant after = std::chrono::steady_clock::now();
  return before <= first_rank && first_rank <= after ? first_rank : after;
}

}  // namespace

Monitor::Monitor(const config::Settings& settings, const dist::World& world)
    : settings_(settings),
      world_(settings.log_comms || settings.profile
                 ? world.observed([this](dist::Operation& operation) { observe(operation); })
                 : world) {
  if (settings.profile && world.rank() == 0) {
    const std::filesystem::path path = settings.profile_file;
    try {
      require(!exists(path) || is_regular_file(path), "it is not a regular file");
      create_directories(absolute(path).parent_path());
      const io::OutputFile trial(path);
    } catch (const std::exception& cause) {
      throw InputError(fmt::format("--profile-file {}: {}", path.string(), cause.what()));
    }
  }
}

void Monitor::observe(dist::Operation& operation) {
  if (!in_step_ || (!settings_.log_comms && !trace_)) {
    return;
  }
  // The GPU runs behind the host, and an NCCL wait blocks only the stream, so wait for the GPU.
  const auto now = [this] {
    if (settings_.log_comms) {
      dist::wait_for_stream(world_.device());
    }
    return std::chrono::steady_clock::now();
  };
  operation.on_wait.emplace_back([this, now, key = std::pair(operation.group, operation.name),
                                  bytes = operation.sent_bytes, issued = now(),
                                  waiting = Instant()](bool ends) mutable {
    const Instant time = now();
    if (!ends) {
      waiting = time;
      return;
    }
    const std::scoped_lock lock(mutex_);
    Totals& totals = totals_[key];
    totals = {totals.count + 1, totals.sent_bytes + bytes, totals.in_flight + (time - issued),
              totals.waited + (time - waiting)};
    if (trace_) {
      trace_->add_operation(fmt::format("{} ({})", key.second, key.first), bytes, issued, time);
    }
  });
}

void Monitor::before_step(int64_t iteration) {
  const config::Settings& s = settings_;
  if (s.profile && !is_tracing_ && iteration >= s.profile_step_start &&
      iteration < s.profile_step_end) {
    is_tracing_ = has_traced_ = true;
    const Instant start = common_start(world_.all());
    const int rank = world_.rank();
    if (s.profile_ranks.empty() ? rank < 16 : std::ranges::count(s.profile_ranks, rank) > 0) {
      trace_.emplace(rank, world_.device(), start);
    }
  }
  in_step_ = true;
}

std::string Monitor::after_step(int64_t iteration, bool is_last) {
  in_step_ = false;
  ++steps_;
  const bool logs = settings_.log_comms && (iteration % settings_.log_interval == 0 || is_last);
  const std::string table = logs ? take_totals() : "";
  const std::string traced =
      is_tracing_ && (iteration >= settings_.profile_step_end || is_last) ? write_trace() : "";
  return table + (table.empty() || traced.empty() ? "" : "\n") + traced;
}

std::string Monitor::finish() {
  return settings_.profile && !has_traced_
             ? "this job ran none of the updates that --profile traces"
             : "";
}

std::string Monitor::take_totals() {
  const int64_t steps = std::exchange(steps_, 0);
  if (totals_.empty()) {
    return "";
  }
  std::string table = fmt::format(
      "communication of rank 0 in {} iteration{}:\n  {:18} {:15} {:>7} {:>15} {:>13} {:>10} {:>8}",
      steps, steps == 1 ? "" : "s", "axis", "operation", "count", "bytes sent", "in flight ms",
      "waited ms", "GB/s");
  for (const auto& [key, totals] : std::exchange(totals_, {})) {
    table += fmt::format("\n  {:18} {:15} {:7} {:15} {:13.2f} {:10.2f} {:8.3f}", key.first,
                         key.second, totals.count, totals.sent_bytes,
                         1e3 * totals.in_flight.count(), 1e3 * totals.waited.count(),
                         static_cast<double>(totals.sent_bytes) / totals.in_flight.count() / 1e9);
  }
  return table;
}

std::string Monitor::write_trace() {
  is_tracing_ = false;
  std::string own;
  if (trace_) {
    dist::wait_for_stream(world_.device());
    dist::set_profiler_range(world_.device(), false);
    own = trace_->events();
    trace_.reset();
  }
  const auto texts = dist::gather_texts(world_.all(), std::move(own));
  if (world_.rank() > 0) {
    return "";
  }
  const std::filesystem::path path = settings_.profile_file;
  const std::string moved =
      exists(path) ? "; what was there is now " + move_to_numbered_name(path).string() : "";
  io::OutputFile file(path);
  file.write(R"({"displayTimeUnit":"ms","traceEvents":[)");
  size_t comma = 1;  // skips the comma before the first event
  for (const std::string_view text : texts) {
    file.write(text.empty() ? text : text.substr(std::exchange(comma, 0)));
  }
  file.write("\n]}\n");
  file.commit();
  return fmt::format("wrote the trace {}, for ui.perfetto.dev{}", path.string(), moved);
}

}  // namespace vitpar::train
