#include "vitpar/config/schedule_command.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <fstream>
#include <map>
#include <optional>
#include <system_error>

#include "flags.h"
#include "vitpar/core/error.h"
#include "vitpar/schedule/draw.h"
#include "vitpar/schedule/generate.h"
#include "vitpar/schedule/simulate.h"
#include "vitpar/schedule/validate.h"

namespace vitpar::config {
namespace {

constexpr int kMostScheduleRanks = 1024;
constexpr int kMostVocabularyRanks = 64;  // every pair of them is linked
constexpr int kMostScheduleForwards = 1 << 20;
constexpr double kLargestCost = 1e30;  // leaves room for any sum

struct ScheduleFlag {
  const char* topic;
  const char* name;
  const char* placeholder;
  const char* help;
};

constexpr std::array<ScheduleFlag, 20> kScheduleFlags{{
    {"Schedule", "kind", "KIND",
     "gpipe, 1f1b, interleaved, zb-h1, zb-h2, zb-1p, zb-2p, zb-v, v-half or v-min. Required."},
    {"Schedule", "stages", "P", "The number of pipeline ranks. Required."},
    {"Schedule", "microbatches", "M", "The number of microbatches in a step. Required."},
    {"Schedule", "chunks", "N",
     "The chunks of the model on each rank, for interleaved. Default: 2. The V kinds have 2, and "
     "the others 1."},
    {"Time", "time-f", "X", "A chunk's forward pass (F). Default: 1."},
    {"Time", "time-b", "X", "A chunk's input gradient (B). Default: 1."},
    {"Time", "time-w", "X", "A chunk's weight gradient (W). Default: 1."},
    {"Time", "comm", "X", "The latency between two ranks. Default: 0."},
    {"Memory", "mem-f", "X", "What a chunk's F adds. Default: 1."},
    {"Memory", "mem-b", "X", "What its B adds; negative if it frees memory. Default: 0."},
    {"Memory", "mem-w", "X", "What its W adds; not positive. Default: -1."},
    {"Memory", "mem-limit", "X",
     "The most that a rank may hold. zb-1p, zb-2p and zb-v are planned within it, and the others "
     "checked against it. Default: the peak of 1f1b for zb-1p and zb-v, twice that for zb-2p."},
    {"Vocabulary", "vocab", "1|2|interlaced",
     "Spread the embedding and the head over the ranks, by that algorithm. It raises the memory "
     "limit by what it needs."},
    {"Vocabulary", "time-s", "X", "A rank's softmax pass (S). Default: 1."},
    {"Vocabulary", "time-t", "X", "A rank's table-gradient pass (T). Default: 1."},
    {"Vocabulary", "time-e", "X", "A rank's embedding pass (E), and its backward (G). Default: 0."},
    {"Vocabulary", "mem-s", "X", "What S holds until T. Default: 0."},
    {"Output", "svg", "FILE", "Draw the schedule there."},
    {"Output", "csv", "FILE", "Write it there, in PyTorch's compute-only format."},
    {"Output", "width", "N", "The printed picture's columns. Default: the terminal's, or 100."},
}};

std::string schedule_help() {
  cxxopts::Options layout("vitpar schedule", "Plans, simulates and draws a pipeline schedule.\n");
  layout.custom_help("--kind KIND --stages P --microbatches M [FLAG...]").set_width(100);
  std::vector<std::string> topics;
  for (const ScheduleFlag& flag : kScheduleFlags) {
    if (topics.empty() || topics.back() != flag.topic) {
      topics.emplace_back(flag.topic);
    }
    layout.add_options(flag.topic)(flag.name, flag.help, cxxopts::value<std::string>(),
                                   flag.placeholder);
  }
  layout.add_options(topics.emplace_back("Other"))("h,help", "Print this help and exit.")(
      "version", "Print the versions of vitpar and LibTorch, and exit.");
  return fmt::format(
      "{}\nCosts are for one microbatch in one chunk, in any units. --mem-f, --mem-b and --mem-w "
      "add up to 0;\nthose left out follow from the others. P may be at most {}, and P x chunks x "
      "M at most {}.\nThe last repeat of a flag wins.\n\nExample:\n"
      "  vitpar schedule --kind zb-v --stages 4 --microbatches 8 --comm 0.1 --svg zb-v.svg\n",
      layout.help(topics), kMostScheduleRanks, kMostScheduleForwards);
}

// The last value of each flag, converted when it is asked for.
class ScheduleArguments {
 public:
  explicit ScheduleArguments(const std::vector<std::string>& args) {
    for (auto next = args.begin(); next != args.end();) {
      const std::string& word = *next++;
      require(word.starts_with("-"), "'", word, "' belongs to no flag; see vitpar schedule --help");
      const size_t equals = word.find('=');
      const std::string flag = word.substr(0, equals);
      const auto known = std::ranges::find_if(
          kScheduleFlags, [&](const ScheduleFlag& f) { return flag == concat("--", f.name); });
      require(known != kScheduleFlags.end(), "unknown flag ", flag,
              "; vitpar schedule --help lists the flags");
      std::string value;
      if (equals != std::string::npos) {
        value = word.substr(equals + 1);
      } else if (next != args.end() && !next->starts_with("--")) {
        value = *next++;
      }
      require(!value.empty(), flag, " needs a value: ", flag, " ", known->placeholder);
      values_[flag] = value;
    }
  }

  std::optional<std::string> word(const std::string& flag) const {
    const auto value = values_.find(flag);
    return value == values_.end() ? std::nullopt : std::optional(value->second);
  }

  template <typename Number>
  std::optional<Number> number(const std::string& flag, Number low, Number high) const {
    const auto typed = word(flag);
    if (!typed) {
      return std::nullopt;
    }
    Number value{};
    const char* last = typed->data() + typed->size();
    const auto [end, status] = std::from_chars(typed->data(), last, value);
    require(end == last && status == std::errc{} && value >= low && value <= high, flag,
            " takes a ", std::is_integral_v<Number> ? "whole " : "", "number from ", low, " to ",
            high, ", not '", *typed, "'");
    return value;
  }

  std::optional<double> cost(const std::string& flag) const {
    return number(flag, 0.0, kLargestCost);
  }

 private:
  std::map<std::string, std::string> values_;
};

schedule::StageCosts chunk_costs(const ScheduleArguments& given) {
  const auto mem_b = given.number("--mem-b", -kLargestCost, kLargestCost);
  const auto mem_w = given.number("--mem-w", -kLargestCost, 0.0);
  const double f = given.cost("--mem-f").value_or(mem_w ? 0 - *mem_w - mem_b.value_or(0) : 1);
  const double b = mem_b.value_or(mem_w ? 0 - *mem_w - f : 0);
  const double w = mem_w.value_or(0 - f - b);
  require(f >= 0 && w <= 0 && std::abs(f + b + w) <= 1e-9 * std::max(f, -w),
          fmt::format("--mem-f {}, --mem-b {} and --mem-w {} must add up to 0, with --mem-f not "
                      "negative and --mem-w not positive: B and W free what F takes",
                      f, b, w));
  return {.forward = given.cost("--time-f").value_or(1),
          .backward = given.cost("--time-b").value_or(1),
          .weight = given.cost("--time-w").value_or(1),
          .held_for_backward = f,
          .held_for_weight = -w};
}

void read_vocabulary(const ScheduleArguments& given, schedule::Request& request) {
  const auto word = given.word("--vocab");
  if (!word) {
    for (const char* flag : {"--time-s", "--time-t", "--time-e", "--mem-s"}) {
      require(!given.word(flag), flag, " needs --vocab");
    }
    return;
  }
  const std::map<std::string, schedule::Vocabulary> variants{
      {"1", schedule::Vocabulary::two_barriers},
      {"2", schedule::Vocabulary::one_barrier},
      {"interlaced", schedule::Vocabulary::interlaced}};
  require(variants.contains(*word), "--vocab takes 1, 2 or interlaced, not '", *word, "'");
  require(!given.word("--csv"), "--csv cannot go with --vocab: PyTorch has no vocabulary passes");
  require(request.ranks <= kMostVocabularyRanks, "with --vocab, --stages may be at most ",
          kMostVocabularyRanks);
  request.vocabulary = variants.at(*word);
  const double embed = given.cost("--time-e").value_or(0);
  request.costs.vocabulary = {.embed = embed,
                              .softmax = given.cost("--time-s").value_or(1),
                              .table = given.cost("--time-t").value_or(1),
                              .embed_backward = embed,
                              .held = given.cost("--mem-s").value_or(0)};
}

schedule::Request schedule_request(schedule::Kind kind, const ScheduleArguments& given) {
  schedule::Request request;
  request.ranks = *given.number("--stages", 1, kMostScheduleRanks);
  request.microbatches = *given.number("--microbatches", 1, kMostScheduleForwards);
  const auto asked = given.number("--chunks", 1, kMostScheduleForwards);
  request.chunks = static_cast<int>(placement(kind, 1, asked.value_or(request.chunks)).size());
  require(asked.value_or(request.chunks) == request.chunks, "--chunks ", asked.value_or(0),
          " needs --kind interleaved; ", name_of(kind), " has ", request.chunks, " on each rank");
  const int stages = request.ranks * request.chunks;
  require(int64_t{stages} * request.microbatches <= kMostScheduleForwards, "--stages ",
          request.ranks, " x ", request.chunks, " on each rank x --microbatches ",
          request.microbatches, " is too large; the product may be at most ",
          kMostScheduleForwards);
  request.costs = {std::vector(stages, chunk_costs(given)), given.cost("--comm").value_or(0)};
  read_vocabulary(given, request);
  request.memory_limit = given.cost("--mem-limit");
  if (is_planned(kind) && !request.memory_limit) {
    request.memory_limit = default_memory_limit(kind, request);
  }
  return request;
}

int terminal_columns() {
  winsize size{};
  const bool is_known = ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return is_known ? std::max<int>(size.ws_col, 40) : 100;
}

void write_schedule_file(const char* flag, const std::string& path, const std::string& content) {
  std::ofstream file(path);
  file << content << std::flush;
  const int cause = errno;
  require(file.good(), "cannot write ", flag, " ", path, ": ",
          std::generic_category().message(cause));
}

}  // namespace

std::string schedule_command(const std::vector<std::string>& args) {
  if (std::ranges::count(args, "--help") + std::ranges::count(args, "-h") > 0) {
    return schedule_help();
  }
  const ScheduleArguments given(args);
  for (const char* flag : {"--kind", "--stages", "--microbatches"}) {
    require(given.word(flag).has_value(), flag,
            " is missing, as in: vitpar schedule --kind 1f1b --stages 4 --microbatches 8");
  }
  const schedule::Kind kind = schedule::kind_named(*given.word("--kind"));
  const schedule::Request request = schedule_request(kind, given);
  const int width = given.number("--width", 40, 10000).value_or(terminal_columns());

  const schedule::Schedule plan = generate(kind, request);
  auto limit = request.memory_limit;
  if (limit) {
    *limit += vocabulary_memory(kind, request);
  }
  validate(plan, request.costs, limit);
  const std::string title = fmt::format(
      "{}{}{}, p = {}, m = {}", name_of(kind), given.word("--vocab") ? ", vocabulary " : "",
      given.word("--vocab").value_or(""), request.ranks, request.microbatches);
  if (const auto path = given.word("--svg")) {
    write_schedule_file("--svg", *path, to_svg(plan, request.costs, title));
  }
  if (const auto path = given.word("--csv")) {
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
