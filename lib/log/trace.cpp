// Records LibTorch's operators and vitpar's communication as Chrome trace events.

#include "trace.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <deque>
#include <map>
#include <mutex>

#include "io/json_fields.h"
#include "vitpar/core/error.h"
#include "vitpar/dist/device.h"

namespace vitpar::train {
namespace {

constexpr int kFirstLane = 1000;  // above the threads' numbers

struct Event : at::ObserverContext {
  Instant start = std::chrono::steady_clock::now();
  Instant end;
  std::string name;
  uint64_t thread = 0;
  bool is_ours = false;
};

// LibTorch's callbacks are plain functions, so they cannot hold this themselves.
struct {
  std::mutex mutex;
  std::deque<Event> events;
  at::Device device = at::kCPU;
} recorded;

std::unique_ptr<at::ObserverContext> on_entry(const at::RecordFunction& function) {
  if (function.isAsync()) {
    return nullptr;  // c10d's own ranges do not nest, and collectives have their rows
  }
  dist::push_range(recorded.device, function.name());
  return std::make_unique<Event>();
}

void on_return(const at::RecordFunction& function, at::ObserverContext* context) {
  if (context == nullptr) {
    return;
  }
  auto& event = *static_cast<Event*>(context);
  event.end = std::chrono::steady_clock::now();
  event.name = function.name();
  event.thread = function.threadId();
  event.is_ours = function.scope() == at::RecordScope::USER_SCOPE;
  dist::pop_range(recorded.device);
  const std::scoped_lock lock(recorded.mutex);
  recorded.events.push_back(std::move(event));
}

std::string slice(const std::string& name, const char* category, int rank, uint64_t row,
                  Instant::duration start, Instant::duration length, const std::string& more = "") {
  using Microseconds = std::chrono::duration<double, std::micro>;
  return fmt::format(
      ",\n"
      R"({{"ph":"X","name":{},"cat":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}{}}})",
      io::dump_json(nlohmann::json(name)), category, rank, row, Microseconds(start).count(),
      Microseconds(length).count(), more);
}

std::string label(const char* kind, int rank, uint64_t row, const std::string& name) {
  return fmt::format(
      ",\n"
      R"({{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
      kind, rank, row, name);
}

}  // namespace

Trace::Trace(int rank, at::Device device, Instant zero)
    : rank_(rank),
      zero_(zero),
      callback_(at::addThreadLocalCallback(at::RecordFunctionCallback(on_entry, on_return))) {
  recorded.device = device;
  dist::set_profiler_range(device, true);
}

Trace::~Trace() {
  at::removeCallback(callback_);
  const std::scoped_lock lock(recorded.mutex);
  recorded.events.clear();
}

void Trace::add_operation(const std::string& name, int64_t bytes, Instant issued, Instant ended) {
  const size_t lane =
      std::ranges::find_if(lanes_, [&](Instant free) { return free <= issued; }) - lanes_.begin();
  lanes_.resize(std::max(lanes_.size(), lane + 1));
  lanes_[lane] = ended;
  operations_ += slice(name, "collective", rank_, kFirstLane + lane, issued - zero_, ended - issued,
                       fmt::format("{}{}}}", R"(,"args":{"bytes":)", bytes));
}

std::string Trace::events() const {
  const std::scoped_lock lock(recorded.mutex);
  std::string text = label("process", rank_, 0, fmt::format("rank {}", rank_)) + operations_;
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    text += label("thread", rank_, kFirstLane + lane, "communication");
  }
  for (const Event& event : recorded.events) {
    text += slice(event.name, event.is_ours ? "pass" : "operator", rank_, event.thread,
                  event.start - zero_, event.end - event.start);
  }
  return text;
}

}  // namespace vitpar::train
