// The `vitpar schedule` command, which generates, simulates and draws a pipeline schedule.

#include "vitpar/config/schedule_command.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <map>
#include <optional>
#include <system_error>

#include "schema.h"
#include "vitpar/config/command.h"
#include "vitpar/core/error.h"
#include "vitpar/schedule/draw.h"
#include "vitpar/schedule/generate.h"
#include "vitpar/schedule/simulate.h"
#include "vitpar/schedule/validate.h"

namespace vitpar::config {
namespace {

constexpr int kMostVocabularyRanks = 64;  // every pair of ranks is linked

schedule::StageCosts chunk_costs(const Settings& given) {
  const auto mem_b = given.mem_b;
  const auto mem_w = given.mem_w;
  const double f = given.mem_f.value_or(mem_w ? 0 - *mem_w - mem_b.value_or(0) : 1);
  const double b = mem_b.value_or(mem_w ? 0 - *mem_w - f : 0);
  const double w = mem_w.value_or(0 - f - b);
  require(f >= 0 && w <= 0 && std::abs(f + b + w) <= 1e-9 * std::max(f, -w),
          fmt::format("--mem-f {}, --mem-b {} and --mem-w {} must add up to 0, with --mem-f not "
                      "negative and --mem-w not positive: B and W free what F takes",
                      f, b, w));
  return {.forward = given.time_f,
          .backward = given.time_b,
          .weight = given.time_w,
          .held_for_backward = f,
          .held_for_weight = -w};
}

void read_vocabulary(const Settings& given, schedule::Request& request) {
  const auto word = given.vocab;
  if (!word) {
    for (const char* name : {"time-s", "time-t", "time-e", "mem-s"}) {
      require(!option_named(name).is_set(given), "--", name, " needs --vocab");
    }
    return;
  }
  const std::map<std::string, schedule::Vocabulary> variants{
      {"1", schedule::Vocabulary::two_barriers},
      {"2", schedule::Vocabulary::one_barrier},
      {"interlaced", schedule::Vocabulary::interlaced}};
  require(!given.csv, "--csv cannot go with --vocab: PyTorch has no vocabulary passes");
  require(request.ranks <= kMostVocabularyRanks, "with --vocab, --stages may be at most ",
          kMostVocabularyRanks);
  request.vocabulary = variants.at(*word);
  const double embed = given.time_e;
  request.costs.vocabulary = {.embed = embed,
                              .softmax = given.time_s,
                              .table = given.time_t,
                              .embed_backward = embed,
                              .held = given.mem_s};
}

schedule::Request schedule_request(schedule::Kind kind, const Settings& given) {
  schedule::Request request;
  request.ranks = static_cast<int>(*given.stages);
  request.microbatches = static_cast<int>(*given.microbatches);
  const std::optional<int> asked = given.chunks;
  request.chunks = static_cast<int>(placement(kind, 1, asked.value_or(request.chunks)).size());
  require(asked.value_or(request.chunks) == request.chunks, "--chunks ", asked.value_or(0),
          " needs --kind interleaved; ", name_of(kind), " has ", request.chunks, " on each rank");
  const int stages = request.ranks * request.chunks;
  require(int64_t{stages} * request.microbatches <= kMostScheduleForwards, "--stages ",
          request.ranks, " x ", request.chunks, " on each rank x --microbatches ",
          request.microbatches, " is too large; the product may be at most ",
          kMostScheduleForwards);
  request.costs = {std::vector(stages, chunk_costs(given)), given.comm};
  read_vocabulary(given, request);
  request.memory_limit = given.mem_limit;
  if (is_planned(kind) && !request.memory_limit) {
    request.memory_limit = default_memory_limit(kind, request);
  }
  return request;
}

void write_schedule_file(const char* flag, const std::string& path, const std::string& content) {
  std::ofstream file(path);
  file << content << std::flush;
  const int cause = errno;
  require(file.good(), "cannot write ", flag, " ", path, ": ",
          std::generic_category().message(cause));
}

}  // namespace

std::string schedule_command(const Settings& given) {
  for (const char* name : {"kind", "stages", "microbatches"}) {
    require(option_named(name).is_set(given), "--", name,
            " is missing, as in: vitpar schedule --kind 1f1b --stages 4 --microbatches 8");
  }
  const schedule::Kind kind = schedule::kind_named(*given.kind);
  const schedule::Request request = schedule_request(kind, given);
  const auto width = static_cast<int>(given.width.value_or(std::max(terminal_columns(100), 40)));
  const schedule::Schedule plan = generate(kind, request);
  auto limit = request.memory_limit;
  if (limit) {
    *limit += vocabulary_memory(kind, request);
  }
  validate(plan, request.costs, limit);
  const std::string title =
      fmt::format("{}{}{}, p = {}, m = {}", name_of(kind), given.vocab ? ", vocabulary " : "",
                  given.vocab.value_or(""), request.ranks, request.microbatches);
  if (const auto path = given.svg) {
    write_schedule_file("--svg", *path, to_svg(plan, request.costs, title));
  }
  if (const auto path = given.csv) {
    write_schedule_file("--csv", *path, to_csv(plan));
  }
  const schedule::Timeline timeline = simulate(plan, request.costs);
  return fmt::format(
      "{}\n{}\nspan          {:.12g}\nmakespan      {:.12g}\nbubble rate   {:.6f}\n"
      "idle share    {:.6f}\npeak memory   {:.12g}\n{}",
      title, to_text(plan, request.costs, width), timeline.span, timeline.makespan,
      timeline.bubble_rate, timeline.idle_share, std::ranges::max(timeline.peak_memory),
      limit ? fmt::format("memory limit  {:.12g}\n", *limit) : "");
}

}  // namespace vitpar::config
