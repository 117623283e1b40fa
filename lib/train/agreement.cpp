// Compares the settings, the build and the data of all ranks, and names what differs.

#include "agreement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <link.h>
#include <torch/version.h>

#include <set>
#include <sstream>

#include "dist/texts.h"
#include "io/files.h"
#include "vitpar/config/roles.h"
#include "vitpar/data/tokenizer.h"
#include "vitpar/fused/check.h"
#include "vitpar/translate/run.h"

namespace vitpar::train {
namespace {

using Facts = std::map<std::string, std::string>;

// The linker leaves a hash of each library in its notes.
std::string build_name() {
  uint32_t checksum = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* sum) {
        const std::string name = std::filesystem::path(object->dlpi_name).filename();
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (segment.p_type == PT_NOTE && name.starts_with("libvitpar")) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            const auto* notes = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
            *static_cast<uint32_t*>(sum) ^= io::checksum({notes, segment.p_memsz});
          }
        }
        return 0;
      },
      &checksum);
  return fmt::format("vitpar {} ({:08x}) on LibTorch {}", VITPAR_VERSION, checksum, TORCH_VERSION);
}

Facts facts_of(const config::Settings& settings) {
  Facts facts;
  for (const auto& [name, words] : config::values_of(settings)) {
    if (config::role_of(name, settings).ranks_agree) {
      facts["--" + name] = fmt::format("{}", fmt::join(words, " "));
    }
  }
  return facts;
}

std::string differences(const std::vector<std::string>& texts) {
  std::vector<Facts> ranks;
  std::set<std::string> names;
  for (const std::string& text : texts) {
    Facts& facts = ranks.emplace_back();
    std::istringstream stream(text);
    for (std::string name; std::getline(stream, name, '\0'); names.insert(name)) {
      std::getline(stream, facts[name], '\0');
    }
  }
  std::string lines;
  for (const std::string& name : names) {
    std::map<std::string, std::vector<int>> holders;
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      holders[ranks[rank][name]].push_back(rank);
    }
    std::vector<std::string> values;
    values.reserve(holders.size());
    for (const auto& [value, those] : holders) {
      values.push_back(
          fmt::format("{} on {}", value.empty() ? "unset" : value, dist::name_ranks(those)));
    }
    if (values.size() > 1) {
      values.resize(std::min<size_t>(values.size(), 8));
      lines += fmt::format("\n  - {} is {}", name, fmt::join(values, ", and "));
    }
  }
  return lines;
}

void require_agreement(const Facts& facts, const dist::Group& ranks) {
  std::string text;
  for (const auto& [name, value] : facts) {
    text += fmt::format("{}{}{}{}", name, '\0', value, '\0');
  }
  if (dist::is_same_everywhere(static_cast<int64_t>(io::checksum(text)), ranks)) {
    return;
  }
  const std::string lines =
      dist::broadcast_text(ranks, differences(dist::gather_texts(ranks, text)));
  throw InputError(data::printable("the ranks differ:" + lines));
}

void require_same_settings(const config::Settings& settings, const dist::World& world) {
  Facts facts = facts_of(settings);
  facts["the build"] = build_name();
  facts["the kind of device"] = c10::DeviceTypeName(world.device().type(), /*lower_case=*/true);
  require_agreement(facts, world.all());
}

}  // namespace

std::string agreed_kernels(const config::Settings& settings, const dist::World& world) {
  require_same_settings(settings, world);  // or only some ranks would check
  const std::map<std::string, fused::Kernels> choices{{"auto", fused::Kernels::checked},
                                                      {"fused", fused::Kernels::fused},
                                                      {"reference", fused::Kernels::reference}};
  return fused::choose_kernels(world.all(), compute_type(settings), choices.at(settings.kernels));
}

Start agreed_start(const config::Settings& settings, const dist::World& world) {
  require_same_settings(settings, world);
  // A live run may finish a checkpoint while the ranks look. `agreed_setup` reports what lasts.
  constexpr int kLooks = 3;
  for (int look = 1;; ++look) {
    Start start = find_start(settings, world.size());
    const int64_t iteration = start.checkpoint ? start.checkpoint->info().iteration : -1;
    if (look == kLooks || dist::is_same_everywhere(iteration, world.all())) {
      return start;
    }
  }
}

Setup agreed_setup(const Recipe& recipe, const Start& start, const dist::World& world) {
  Setup setup = set_up(recipe, start, world.device());
  Facts facts = facts_of(setup.settings);
  facts["the train data's fingerprint"] = setup.info.data_fingerprint;
  facts["the checkpoint"] = start.checkpoint
                                ? fmt::format("at iteration {}", start.checkpoint->info().iteration)
                                : "none";
  if (setup.info.tokenizer) {
    facts["the tokenizer's checksum"] =
        fmt::format("{:08x}", io::checksum(setup.info.tokenizer->file));
  }
  for (const data::Split split : data::kSplits) {
    facts[fmt::format("the number of {} samples", data::name_of(split))] =
        fmt::to_string(setup.dataset->size(split));
  }
  require_agreement(facts, world.all());
  return setup;
}

}  // namespace vitpar::train
