// Formats predicted times, and draws layouts as bars.

#include "describe_time.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "io/units.h"
#include "io/xml.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::train {
namespace {

std::vector<size_t> largest_first(const StepTime& time) {
  std::vector<size_t> order(time.seconds.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return time.seconds[i]; });
  return order;
}

std::string with_share(const StepTime& time, size_t activity) {
  return fmt::format("{} {:.0f}%", kActivityNames.at(activity),
                     100 * time.seconds.at(activity) / time.total());
}

// Names the largest activity that another layout could avoid, or else the largest of all.
std::string describe_limit(const StepTime& time) {
  constexpr double kNegligible = 0.03;
  const std::vector<size_t> order = largest_first(time);
  const size_t overhead = *std::ranges::find_if(
      order, [](size_t i) { return static_cast<Activity>(i) > Activity::elementwise; });
  const size_t limit = time.seconds[overhead] > kNegligible * time.total() ? overhead : order[0];
  return fmt::format("{} ({:.0f}% of the time)", kActivityNames.at(limit),
                     100 * time.seconds[limit] / time.total());
}

std::string describe_days(double seconds) {
  const double days = seconds / 86400;
  if (days >= 1) {
    return fmt::format("{:.1f} days", days);
  }
  return seconds >= 3600 ? fmt::format("{:.2f} days ({:.1f} hours)", days, seconds / 3600)
                         : fmt::format("{:.3g} minutes", seconds / 60);
}

}  // namespace

Workload::Workload(const nn::Inventory& model, const config::Resolved& resolved,
                   const Hardware& hardware, at::ScalarType type)
    : tokens(static_cast<double>(resolved.global_batch_size * model.tokens)),
      rank_flops(nn::Costs(model).training_flops() *
                 static_cast<double>(resolved.global_batch_size) /
                 static_cast<double>(resolved.world_size)),
      steps_left(resolved.train_iters > resolved.standing.iteration
                     ? static_cast<double>(resolved.batches.samples_before(resolved.train_iters) -
                                           resolved.standing.samples) /
                           static_cast<double>(resolved.global_batch_size)
                     : 0),
      peak_flops(c10::elementSize(type) == 2 ? hardware.peak_flops : 0),
      matmul_flops(std::ranges::max(std::views::values(hardware.speeds.at(type).matmul.by_size))) {}

std::string describe_hardware(const Hardware& hardware) {
  return fmt::format("{}, {} rank{} per node", data::printable(hardware.name),
                     hardware.ranks_per_node, hardware.ranks_per_node == 1 ? "" : "s");
}

std::vector<std::string> assumed_figures(const Hardware& hardware, int64_t ranks) {
  std::vector<std::string> lines;
  if (hardware.has_assumed_speeds) {
    lines.emplace_back(
        "the rates of a step's operations, since the file has none; they are scaled from its "
        "matrix rate");
  }
  for (const auto& [where, network, is_used] :
       {std::tuple("within a node", &hardware.within_node,
                   std::min(ranks, hardware.ranks_per_node) > 1),
        {"between nodes", &hardware.between_nodes, ranks > hardware.ranks_per_node}}) {
    if (is_used && network->is_assumed) {
      lines.push_back(fmt::format(
          "the links {}, since the self-test had none; {:g} GB/s for each rank is assumed", where,
          network->of(Collective::all_reduce).bytes_per_second / 1e9));
    }
  }
  return lines;
}

std::string describe_speed(const StepTime& time, const Workload& work) {
  const double seconds = time.total();
  const double rate = work.rank_flops / seconds;
  return fmt::format("{} per iteration, {:.0f} tokens per second, MFU {:.1f}%{}{}",
                     io::in_seconds(seconds), work.tokens / seconds,
                     100 * rate / (work.peak_flops > 0 ? work.peak_flops : work.matmul_flops),
                     work.peak_flops > 0 ? "" : " of the best matmul rate",
                     work.steps_left > 0
                         ? fmt::format(", {} to finish", describe_days(work.steps_left * seconds))
                         : "");
}

std::string describe_activities(const StepTime& time) {
  std::vector<std::string> shares;
  for (const size_t activity : largest_first(time)) {
    if (time.seconds[activity] >= 0.005 * time.total()) {
      shares.push_back(with_share(time, activity));
    }
  }
  return fmt::format("{}", fmt::join(shares, ", "));
}

std::string describe_layouts(const std::vector<Candidate>& layouts, const Workload& work) {
  std::string text;
  for (int place = 0; const Candidate& found : layouts) {
    text += fmt::format("\n{:2}. {}\n    {}\n    {} per rank; limited by {}\n", ++place,
                        command_line(found.flags), describe_speed(found.time, work),
                        io::in_bytes(found.memory.total()), describe_limit(found.time));
  }
  return text;
}

std::string draw_layouts(const std::vector<Candidate>& layouts, const std::string& title,
                         double device_bytes) {
  // Indexed by Activity: computation is blue, and traffic orange.
  constexpr std::array<const char*, kActivityNames.size()> kColors{
      "#2b6cb0", "#56b4e9", "#c2e4f7", "#b39ddb", "#777777", "#d55e00",
      "#f0e442", "#cc79a7", "#e69f00", "#cccccc", "#2fbf96"};
  constexpr double kMargin = 10, kTop = 54, kRow = 46, kBar = 18, kLetter = 6.7;
  constexpr double kTimeWidth = 700, kMemoryLeft = 810, kMemoryWidth = 150;
  std::string body;
  const auto rectangle = [&](double x, double y, double width, double height, const char* color) {
    body += fmt::format("<rect x='{:.1f}' y='{:.1f}' width='{:.1f}' height='{:.1f}' fill='{}'/>\n",
                        x, y, width, height, color);
  };
  double width = 0;
  const auto text = [&](double x, double y, std::string_view words) {
    body += fmt::format("<text x='{:.1f}' y='{:.1f}'>{}</text>\n", x, y, io::xml_escaped(words));
    width = std::max(width, x + kLetter * static_cast<double>(words.size()) + kMargin);
  };
  text(kMargin, 19, data::printable(title));
  text(kMargin, kTop - 12, "predicted time of an iteration");
  text(kMemoryLeft, kTop - 12, fmt::format("memory, of {}", io::in_bytes(device_bytes)));

  const double longest = layouts.back().time.total();
  StepTime all;
  double y = kTop;
  for (int place = 0; const Candidate& found : layouts) {
    text(kMargin, y + 10, fmt::format("{}. {}", ++place, command_line(found.flags)));
    double x = kMargin;
    for (size_t activity = 0; activity < kColors.size(); ++activity) {
      const double length = std::max(found.time.seconds[activity], 0.0) / longest * kTimeWidth;
      rectangle(x, y + 16, length, kBar, kColors[activity]);
      x += length;
    }
    text(x + 6, y + 30, io::in_seconds(found.time.total()));
    rectangle(kMemoryLeft, y + 16, kMemoryWidth, kBar, "#eeeeee");
    rectangle(kMemoryLeft, y + 16, kMemoryWidth * found.memory.total() / device_bytes, kBar,
              "#9aa88f");
    text(kMemoryLeft + kMemoryWidth + 6, y + 30, io::in_bytes(found.memory.total()));
    all.add(found.time);
    y += kRow;
  }
  double x = kMargin;
  for (size_t activity = 0; activity < kColors.size(); ++activity) {
    if (all.seconds[activity] > 0) {
      rectangle(x, y + 4, 12, 12, kColors[activity]);
      text(x + 16, y + 14, kActivityNames[activity]);
      x += 28 + kLetter * static_cast<double>(kActivityNames[activity].size());
    }
  }
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0:.0f}' height='{1:.0f}' viewBox='0 0 "
      "{0:.0f} "
      "{1:.0f}' font-family='sans-serif' font-size='12'>\n"
      "<rect width='100%' height='100%' fill='#fff'/>\n{2}</svg>\n",
      width, y + 28, body);
}

}  // namespace vitpar::train
