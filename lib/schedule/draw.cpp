// Draws a schedule's simulated timeline as text or SVG, and writes PyTorch's CSV format.

#include "vitpar/schedule/draw.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <locale>
#include <set>
#include <sstream>

#include "graph.h"
#include "io/xml.h"
#include "vitpar/core/error.h"
#include "vitpar/schedule/simulate.h"

namespace vitpar::schedule {
namespace {

struct Look {
  char pytorch_letter;
  const char* name;
  std::array<const char*, 2> colors;  // alternate between a rank's stages; all suit black text
};

// Indexed by PassKind.
constexpr std::array kLooks{
    Look{'F', "forward", {"#56b4e9", "#c2e4f7"}},
    Look{'I', "input gradient", {"#e69f00", "#f7dca3"}},
    Look{'W', "weight gradient", {"#2fbf96", "#b5e8d9"}},
    Look{'B', "backward", {"#ee8866", "#f9d2c5"}},
    Look{0, "embedding", {"#b9b9b9"}},
    Look{0, "softmax", {"#cc79a7"}},
    Look{0, "combine", {"#b39ddb"}},
    Look{0, "table gradient", {"#f0e442"}},
    Look{0, "embedding gradient", {"#9aa88f"}},
};

const Look& look_of(PassKind kind) { return kLooks.at(static_cast<size_t>(kind)); }
char letter_of(PassKind kind) { return *letters_of(kind); }

struct Box {
  Pass pass;
  Interval time;
  int rank;
  bool is_alternate;  // in its rank's second, fourth, ... stage
};

// The boxes that the text and the SVG both show.
struct Picture {
  Picture(const Schedule& schedule, const Costs& costs) {
    const Timeline timeline = simulate(schedule, costs);
    makespan = timeline.makespan;
    std::vector<int> stages_so_far(schedule.ranks());
    std::vector<bool> is_alternate;
    is_alternate.reserve(schedule.rank_of_stage.size());
    for (const int rank : schedule.rank_of_stage) {
      is_alternate.push_back(stages_so_far[rank]++ % 2 == 1);
    }
    has_alternates = std::ranges::max(stages_so_far) > 1;
    for (int rank = 0; rank < schedule.ranks(); ++rank) {
      for (size_t i = 0; i < schedule.passes[rank].size(); ++i) {
        const Pass& pass = schedule.passes[rank][i];
        const Interval& time = timeline.passes[rank][i];
        if (time.end > time.start) {
          kinds.insert(pass.kind);
          boxes.push_back(
              {pass, time, rank, !is_vocabulary(pass.kind) && is_alternate[pass.stage]});
          shortest = std::min(shortest, (time.end - time.start) / makespan);
        }
      }
    }
  }

  std::vector<Box> boxes;
  std::set<PassKind> kinds;
  double makespan = 0;
  double shortest = 1;  // the shortest box, as a fraction of the makespan
  bool has_alternates = false;
};

std::string text_legend(const Picture& picture, size_t width) {
  std::vector<std::string> entries;
  entries.reserve(picture.kinds.size() + 2);
  for (const PassKind kind : picture.kinds) {
    entries.push_back(fmt::format("{} {}", letter_of(kind), look_of(kind).name));
  }
  entries.emplace_back(". idle");
  if (picture.has_alternates) {
    entries.emplace_back("lower case: a rank's every second stage");
  }
  std::string lines;
  size_t column = 0;
  for (const std::string& entry : entries) {
    if (column > 0) {
      const bool wraps = column + 3 + entry.size() > width;
      lines += wraps ? "\n" : "   ";
      column = wraps ? 0 : column + 3;
    }
    lines += entry;
    column += entry.size();
  }
  return lines + "\n";
}

}  // namespace

std::string to_text(const Schedule& schedule, const Costs& costs, int width) {
  require(width >= 40, "a picture needs a width of at least 40 columns, not ", width);
  const Picture picture(schedule, costs);
  const auto digits = [](int count) { return static_cast<int>(std::to_string(count - 1).size()); };
  const int room = width - digits(schedule.ranks()) - 6;
  // Passes are numbered if the shortest has room for its letter and any microbatch.
  const double label = 1 + digits(schedule.microbatches);
  // If the shortest pass gets a whole number of columns, equal passes are equally wide.
  const double unit = std::min(label + 1, std::floor(room * picture.shortest + 1e-6));
  const bool is_numbered = unit >= label;
  const double columns = unit >= 1 ? unit / picture.shortest : room;
  const auto column = [&](double time) { return std::lround(time / picture.makespan * columns); };

  std::vector<std::string> rows(schedule.ranks(), std::string(std::lround(columns), '.'));
  for (const Box& box : picture.boxes) {
    const char letter =
        static_cast<char>(letter_of(box.pass.kind) + (box.is_alternate ? 'a' - 'A' : 0));
    std::string cells = is_numbered ? letter + std::to_string(box.pass.microbatch) : "";
    cells.resize(column(box.time.end) - column(box.time.start), is_numbered ? '-' : letter);
    rows[box.rank].replace(column(box.time.start), cells.size(), cells);
  }
  std::string text;
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    text += fmt::format("rank {:{}} {}\n", rank, digits(schedule.ranks()), rows[rank]);
  }
  return text + text_legend(picture, width);
}

std::string to_svg(const Schedule& schedule, const Costs& costs, std::string_view title) {
  constexpr int kLeft = 64, kTop = 30, kRow = 22, kMargin = 10;
  constexpr double kDigit = 6.5;  // the width of a digit
  const Picture picture(schedule, costs);
  // A long schedule gets a wide image, within what viewers can open.
  const double length = std::round(std::clamp(8 / picture.shortest, 800.0, 16000.0));
  const int bottom = kTop + schedule.ranks() * kRow;

  std::ostringstream svg;
  svg.imbue(std::locale::classic());
  const auto tenths = [](double value) { return std::round(value * 10) / 10; };
  const auto rectangle = [&](double x, int y, double width, int height, const char* color) {
    svg << "<rect x='" << tenths(x) << "' y='" << y << "' width='" << tenths(width) << "' height='"
        << height << "' fill='" << color << "'/>\n";
  };
  const auto text = [&](double x, int y, const auto&... parts) {
    svg << "<text x='" << tenths(x) << "' y='" << y << "'>";
    (svg << ... << parts) << "</text>\n";
  };

  const double width = kLeft + length + kMargin;
  // Vocabulary passes get a second row of the legend.
  const int height = bottom + (schedule.has(PassKind::softmax) ? 48 : 30);
  svg << "<svg xmlns='http://www.w3.org/2000/svg' width='" << width << "' height='" << height
      << "' viewBox='0 0 " << width << " " << height
      << "' font-family='sans-serif' font-size='12'>\n";
  rectangle(0, 0, width, height, "#fff");
  text(kMargin, 19, io::xml_escaped(title), title.empty() ? "" : ": ", "makespan ",
       picture.makespan);
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    text(kMargin, kTop + rank * kRow + 14, "rank ", rank);
    rectangle(kLeft, kTop + rank * kRow, length, kRow - 2, "#eee");
  }

  std::array<double, 2> ends{kLeft, kLeft};
  const auto legend = [&](const char* color, const std::string& name, int row = 0) {
    double& x = ends.at(row);
    rectangle(x, bottom + 8 + 18 * row, 12, 12, color);
    text(x + 16, bottom + 18 + 18 * row, name);
    x += 32 + kDigit * static_cast<double>(name.size());
  };
  for (const PassKind kind : picture.kinds) {
    legend(look_of(kind).colors[0], fmt::format("{}: {}", letter_of(kind), look_of(kind).name),
           is_vocabulary(kind) ? 1 : 0);
  }
  legend("#eee", "idle");
  if (picture.has_alternates) {
    legend(kLooks[0].colors[1], "pale: a rank's every second stage");
  }

  svg << "<g font-size='10' text-anchor='middle'>\n";
  for (const Box& box : picture.boxes) {
    const double left = kLeft + box.time.start / picture.makespan * length;
    const double size = (box.time.end - box.time.start) / picture.makespan * length;
    const int top = kTop + box.rank * kRow;
    rectangle(left, top, size - std::min(1.0, size / 4), kRow - 2,
              look_of(box.pass.kind).colors[box.is_alternate ? 1 : 0]);
    const std::string number = std::to_string(box.pass.microbatch);
    if (size >= kDigit * static_cast<double>(number.size())) {
      text(left + (size - 1) / 2, top + 14, number);
    }
  }
  svg << "</g>\n</svg>\n";
  return svg.str();
}

std::string to_csv(const Schedule& schedule) {
  require(!schedule.has(PassKind::softmax), "PyTorch's schedule format has no vocabulary passes");
  std::string csv;
  for (const auto& passes : schedule.passes) {
    for (const Pass& pass : passes) {
      csv += &pass == passes.data() ? "" : ",";
      csv += std::to_string(pass.stage) + look_of(pass.kind).pytorch_letter +
             std::to_string(pass.microbatch);
    }
    csv += "\n";
  }
  return csv;
}

}  // namespace vitpar::schedule
