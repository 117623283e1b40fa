// The self-test's checks of the kernels, and of a tiny model under each kind of parallelism.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <span>
#include <sstream>

#include "context.h"
#include "vitpar/config/command.h"
#include "vitpar/fused/check.h"
#include "vitpar/tasks/language_model.h"
#include "vitpar/train/verify.h"

namespace vitpar::train::selftest {
namespace {

constexpr int kLargestTeam = 4;

// Dropout is on, documents are packed and the clip is active. The large epsilon keeps Adam from
// turning the rounding of a tiny gradient into a whole step.
constexpr const char* kTinyModel =
    "--mock-data --vocab-size 50 --make-vocab-size-divisible-by 8 --seq-length 16 --num-layers 2"
    " --ffn-hidden-size 32 --position-embedding-type rope --init-method-std 0.1"
    " --hidden-dropout 0.1 --attention-dropout 0.1 --lr 1e-2 --adam-eps 1e-2 --clip-grad 0.5"
    " --eod-id 0 --reset-attention-mask"
    " --micro-batch-size 2 --train-iters 2 --verify-layout 2 --num-workers 0";

struct TinyLayout {
  const char* name;
  const char* flags;  // {0} stands for the team's ranks, and {1} for twice as many
};

// The first needs no other rank.
constexpr std::array kTinyLayouts{
    TinyLayout{"recomputation", "--recompute-granularity full"},
    TinyLayout{"data", ""},
    TinyLayout{"zero-1", "--zero-stage 1"},
    TinyLayout{"zero-2", "--zero-stage 2"},
    TinyLayout{"zero-3", "--zero-stage 3"},
    TinyLayout{"tensor", "--tensor-model-parallel-size {0}"},
    TinyLayout{"sequence-parallel", "--tensor-model-parallel-size {0} --sequence-parallel"},
    TinyLayout{"ulysses", "--ulysses-size {0}"},
    TinyLayout{"ring", "--ring-size {0}"},
    TinyLayout{"pipeline", "--pipeline-model-parallel-size {0} --pipeline-schedule zb-h1"},
    TinyLayout{"vocabulary", "--pipeline-model-parallel-size {0} --enable-vocab-parallel"},
    TinyLayout{"experts", "--expert-model-parallel-size {0} --num-experts {1}"}};

// Splits the job into small teams that work at the same time, so that a large job takes no longer.
// A team's ranks lie far apart, and so on different nodes where there are several.
dist::World join_team(const Context& c) {
  const auto teams = static_cast<int>(ceil_div(c.job.size, kLargestTeam));
  if (teams == 1) {
    return c.world;
  }
  const int number = c.job.rank % teams;
  dist::Job team = c.job;
  team.rank = c.job.rank / teams;
  team.size = static_cast<int>(split(c.job.size, teams, number).size());
  team.local_size = c.job.local_size == c.job.size ? team.size : 1;
  team.store = c10::make_intrusive<c10d::PrefixStore>(fmt::format("team/{}", number), c.job.store);
  const bool over_nccl = c.world.all().backend() == "nccl";
  return dist::World(team, {.device = c.world.device(),
                            .transport = over_nccl ? dist::Transport::nccl : dist::Transport::gloo,
                            .observer = c.observer});
}

config::Settings tiny_settings(const TinyLayout& layout, int ranks, bool in_bf16) {
  // Each rank has a group of two heads of 8 channels, the fewest that a GPU's fused attention
  // takes.
  std::istringstream words(
      fmt::format("{} --num-attention-heads {} --num-query-groups {} --hidden-size {} "
                  "--global-batch-size {}{}{}",
                  kTinyModel, 2 * ranks, ranks, 16 * ranks, 2 * ranks, in_bf16 ? " --bf16 " : " ",
                  fmt::format(fmt::runtime(layout.flags), ranks, 2 * ranks)));
  return config::parse(config::Program::gpt, {std::istream_iterator<std::string>(words), {}})
      .settings;
}

// JSON has neither NaN nor infinity.
double finite_or_huge(double value) { return std::isfinite(value) ? value : 1e300; }

constexpr std::array kCheckedTypes{std::pair{"fp32", at::kFloat}, std::pair{"bf16", at::kBFloat16},
                                   std::pair{"fp16", at::kHalf}};

// One rank's results.
struct KernelFindings {
  Json shares = Json::object();  // of the tolerance, by kernel and type
  std::vector<std::string> problems;

  void add(const fused::KernelCheck& check, const char* type) {
    shares[check.name][type] = finite_or_huge(check.error / check.tolerance);
    if (!check.passed()) {
      problems.push_back(fmt::format(
          "the kernel {} in {}{}", check.name, type,
          check.problem.empty()
              ? fmt::format(" differs from its reference by {:.1e}, and {:.1e} is allowed",
                            check.error, check.tolerance)
              : " did not start: " + check.problem));
    }
  }
};

// As in training, a kernel is replaced by its reference on all ranks unless it has passed on all.
void keep_sound_kernels(const std::vector<Json>& shares_by_rank) {
  for (size_t i = 0; i < ops::kKernelNames.size(); ++i) {
    const std::string name(ops::kKernelNames[i]);
    const auto has_it = [&](const Json& rank) { return rank.contains(name); };
    const auto has_passed = [&](const Json& rank) {
      return has_it(rank) &&
             std::all_of(rank[name].begin(), rank[name].end(),
                         [](const Json& share) { return share.get<double>() <= 1; });
    };
    if (std::ranges::any_of(shares_by_rank, has_it) &&
        !std::ranges::all_of(shares_by_rank, has_passed)) {
      ops::set_kernel_enabled(static_cast<ops::Kernel>(i), false);
    }
  }
}

}  // namespace

void check_kernels(Context& context) {
  Context& c = context;
  const at::Device device = c.world.device();
  KernelFindings own;
  if (ops::has_kernels(device)) {
    for (const auto& [name, type] : kCheckedTypes) {
      for (const auto& check : fused::check_kernels(device, type)) {
        own.add(check, name);
      }
    }
  }
  keep_sound_kernels(share(c.world.all(), own.shares));
  for (const auto& [name, type] : kCheckedTypes) {
    own.add(fused::check_attention(device, type), name);
  }
  // The ranks may have different hardware, and then different kernels.
  Json worst = Json::object();
  for (const Json& rank : share(c.world.all(), own.shares)) {
    for (const auto& kernel : rank.items()) {
      for (const auto& type : kernel.value().items()) {
        Json& known = worst[kernel.key()][type.key()];
        known = std::max(known.is_null() ? 0.0 : known.get<double>(), type.value().get<double>());
      }
    }
  }
  std::vector<std::string> names;
  c.figures["kernels"] = Json::array();
  for (const auto& kernel : worst.items()) {
    names.push_back(kernel.key());
    c.figures["kernels"].push_back(
        {{"name", kernel.key()}, {"share_of_tolerance", kernel.value()}});
  }
  c.say("\nkernels against their references");
  if (c.pool_problems(own.problems)) {
    c.say(fmt::format("  ok: {}", fmt::join(names, ", ")));
  }
  if (names.size() == 1) {
    c.skip(fmt::format(
        "our own kernels, since they are switched off or this build has none for the device{}",
        device.is_cuda() ? "; see VITPAR_CUDA_KERNELS and VITPAR_CUDA_ARCHITECTURES" : ""));
  }
  c.kernel_failures = c.failures.size();
}

void check_layouts(Context& context) {
  Context& c = context;
  const bool in_bf16 = std::ranges::all_of(c.members, [](const survey::Member& member) {
    return std::ranges::count(member.types, "bf16") > 0;
  });
  const std::string precision = in_bf16 ? "bf16" : "fp32";
  c.say(fmt::format("\na tiny GPT against one rank, in fp64 and {}{}", precision,
                    c.world.size() > kLargestTeam
                        ? fmt::format(", in teams of up to {} ranks", kLargestTeam)
                        : ""));
  c.figures["layouts"] = Json::array();
  if (c.failures.size() > c.kernel_failures) {
    c.skip("the tiny model, since it is built on the collectives");
    return;
  }
  const dist::World& team = c.team ? *c.team : c.team.emplace(join_team(c));
  const auto layouts = std::span(kTinyLayouts).first(team.size() == 1 ? 1 : kTinyLayouts.size());
  Json own = Json::array();
  std::vector<std::string> problems;
  for (const TinyLayout& layout : layouts) {
    const Verdict verdict =
        verify_layout(tasks::gpt_recipe("GPT"), tiny_settings(layout, team.size(), in_bf16), team);
    own.push_back(finite_or_huge(verdict.share_of_tolerance));
    if (!verdict.kept) {
      // Only a team's first rank knows the difference, and the message should name all its ranks.
      problems.push_back(fmt::format("the layout {} does not give one rank's run in {}: {}",
                                     layout.name, verdict.precision,
                                     share(team.all(), verdict.worst)[0].get<std::string>()));
    }
  }
  const auto all = share(c.world.all(), own);
  std::vector<std::string> kept;
  for (size_t i = 0; i < layouts.size(); ++i) {
    double worst = 0;
    for (const Json& rank : all) {
      worst = std::max(worst, rank[i].get<double>());
    }
    c.figures["layouts"].push_back(
        {{"name", layouts[i].name}, {"precision", precision}, {"share_of_tolerance", worst}});
    if (worst <= 1) {
      kept.emplace_back(layouts[i].name);
    }
  }
  if (!kept.empty()) {
    c.say(fmt::format("  ok: {}", fmt::join(kept, ", ")));
  }
  c.pool_problems(problems);
  if (team.size() == 1) {
    c.skip("every kind of parallelism, since there is one rank; try --nproc 2");
  }
}

}  // namespace vitpar::train::selftest
