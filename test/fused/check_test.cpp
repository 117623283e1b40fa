#include "vitpar/fused/check.h"

#include <c10/core/InferenceMode.h>

#include "support/commands.h"
#include "support/emulated_gpu.h"
#include "support/wrong_kernel.h"
#include "vitpar/ops/norm.h"

namespace vitpar::test {
namespace {

// Leaves the process as the other tests expect it.
struct KernelsComeBack {
  ~KernelsComeBack() {
    for (size_t i = 0; i < ops::kKernelNames.size(); ++i) {
      ops::set_kernel_enabled(static_cast<ops::Kernel>(i), true);
    }
  }
};

std::vector<std::string> switched_off() {
  std::vector<std::string> names;
  for (size_t i = 0; i < ops::kKernelNames.size(); ++i) {
    if (!ops::is_kernel_enabled(static_cast<ops::Kernel>(i))) {
      names.emplace_back(ops::kKernelNames[i]);
    }
  }
  return names;
}

void need_cpu_kernels() {
  if (!device().is_cpu() || !ops::has_kernels(at::kCPU)) {
    SKIP("wrong kernels are planted among those of an x86 CPU");
  }
}

double norm_error() {
  const auto x = noise("x", {3, 43}, at::kFloat);
  const auto weight = noise("weight", {43}, at::kFloat);
  return error(ops::layer_norm(x, weight, {}, 1e-5), at::layer_norm(x, {43}, weight, {}, 1e-5));
}

const std::string kTinyRun =
    "pretrain_gpt --preset gpt-tiny --mock-data --num-layers 1 --seq-length 16 --train-iters 3 "
    "--global-batch-size 4 --micro-batch-size 2 --eval-iters 0 --log-interval 1 --device cpu "
    "--metrics-file metrics.jsonl";

}  // namespace

TEST_CASE("the kernels pass their check, which leaves no trace", "[fused][device]") {
  const KernelsComeBack after;
  const auto type = GENERATE(at::kFloat, at::kBFloat16, at::kHalf, at::kDouble);
  const bool has_kernels = ops::has_kernels(device(), type);
  const auto generator = at::globalContext().defaultGenerator(device());
  const auto state = generator.get_state();
  ops::set_kernel_enabled(ops::Kernel::rope, false);

  const c10::InferenceMode as_when_sampling;
  const auto checks = fused::check_kernels(device(), type);
  CHECK((checks.size() >= 8) == has_kernels);
  for (const auto& check : checks) {
    CAPTURE(type, check.name, check.error, check.problem);
    CHECK(check.error < check.tolerance / 2);  // which leaves room for other hardware's rounding
  }
  CHECK(switched_off() == std::vector<std::string>{"rope"});
  CHECK(at::equal(generator.get_state(), state));
}

TEST_CASE("a wrong kernel, and no other, gives way to its reference", "[fused]") {
  need_cpu_kernels();
  const KernelsComeBack after;
  const std::string fault = GENERATE(
      "norm", "norm_backward", "dropout", "activation", "activation_backward", "join", "rope",
      "softmax", "merge", "adamw", "permute", "attention", "attention_backward", "matmul");
  const std::string name = fault.substr(0, fault.find('_'));
  CAPTURE(fault);
  int launches = 0;
  const WrongKernel planted(fault, [&] { return ++launches > 0; });
  const std::string line = fused::choose_kernels({}, at::kBFloat16);
  if (name == "matmul" && launches == 0) {
    return;  // this CPU leaves its products to LibTorch
  }
  CHECK(switched_off() == std::vector{name});
  CHECK(line.starts_with(concat("the reference replaces our kernel for ", name, "; ", name)));
}

TEST_CASE("a kernel that is wrong on one rank stops running on all", "[fused]") {
  need_cpu_kernels();
  const KernelsComeBack after;
  static thread_local int own_rank = 1;
  const WrongKernel planted("norm", [] { return own_rank == 1; });
  REQUIRE(norm_error() > 0.1);
  const auto lines = on_ranks(3, [](const dist::World& world) {
    own_rank = world.rank();
    return fused::choose_kernels(world.all(), at::kFloat);
  });
  CHECK_THAT(lines[0], ContainsSubstring("for norm on all ranks; on rank 1, norm is off by 0."));
  CHECK(lines == std::vector(3, lines[0]));
  CHECK(norm_error() < 1e-6);

  CHECK(fused::choose_kernels({}, at::kFloat, fused::Kernels::fused).empty());
  CHECK(norm_error() > 0.1);
  CHECK(fused::choose_kernels({}, at::kFloat, fused::Kernels::reference).empty());
  CHECK(norm_error() < 1e-6);
  CHECK_FALSE(ops::has_kernels(at::kCPU));
}

TEST_CASE("a GPU that has no code for the kernels runs the references", "[fused]") {
  need_cpu_kernels();
  const KernelsComeBack after;
  const EmulatedGpu gpu({.has_code = false});
  CHECK_THROWS_WITH(norm_error(), ContainsSubstring("--kernels reference"));
  CHECK_FALSE(ops::kernels::cuda::loads());
  CHECK(fused::choose_kernels({}, at::kHalf) ==
        "the reference replaces our kernel for norm, dropout, activation, join, rope, softmax, "
        "merge, adamw, permute; norm did not run: no kernel image is available");
  CHECK(norm_error() < 1e-6);
  CHECK_FALSE(ops::has_kernels(at::kCPU));
  CHECK(emulation::device.last_error == nullptr);
}

TEST_CASE("a program trains past a wrong kernel on one rank, unless told not to", "[fused]") {
  need_cpu_kernels();
  const auto with_fault = [&](const char* kernels) {
    return command_line(with_wrong_kernel("norm", 1) + kTinyRun + " --nproc 2 --kernels " +
                        kernels);
  };
  Process checked(with_fault("auto"));
  Process unchecked(with_fault("fused"));
  Process reference(with_fault("reference"));
  const auto expected = losses_of(reference);
  REQUIRE(expected.size() == 3);
  CHECK_THAT(losses_of(checked).at(2), WithinRel(expected[2], 1e-5));
  CHECK_THAT(losses_of(unchecked).at(2), !WithinRel(expected[2], 1e-4));

  const std::string said = "the reference replaces our kernel for norm on all ranks; on rank 1";
  const std::string output = checked.output();
  CHECK_THAT(output, ContainsSubstring(said));
  CHECK(output.find(said) == output.rfind(said));
  CHECK_THAT(reference.output() + unchecked.output(), !ContainsSubstring("replaces"));
}

TEST_CASE("a run resumes with other kernels, and samples past a wrong one", "[fused]") {
  need_cpu_kernels();
  const Scratch folder;
  const std::string saved = (folder / "saved").string();
  const std::string run = concat(kTinyRun, " --save ", saved, " --load ", saved);
  Process whole(command_line(kTinyRun));
  output_of(run + " --exit-interval 2");
  Process resumed(command_line(run + " --kernels reference"));
  CHECK_THAT(losses_of(resumed).at(0), WithinRel(losses_of(whole).at(2), 1e-5));

  const std::string sample = concat("vitpar generate --device cpu --tokenizer-type Byte --load ",
                                    saved, " --prompt a --max-new-tokens 8");
  Process checked(command_line(with_wrong_kernel("norm") + sample));
  const std::string text = output_of(sample + " --kernels reference");
  CHECK(checked.wait() == 0);
  CHECK(checked.output() == text);
  CHECK(checked.errors().starts_with("the reference replaces our kernel for norm; "));
}

TEST_CASE("the check's errors name the flag", "[fused]") {
  need_cpu_kernels();
  CHECK_THAT(error_of(with_wrong_kernel("device", 1) + kTinyRun + " --nproc 2", 1),
             ContainsSubstring("during the check of the norm kernel: CUDA error: an illegal memory "
                               "access was encountered; --kernels reference"));
  CHECK_THAT(error_of(kTinyRun + " --fp64 --kernels fused"),
             ContainsSubstring("--kernels fused: there are no kernels for fp64"));
}

TEST_CASE("a rank with no kernels takes the others to the references", "[fused]") {
  need_cpu_kernels();
  const Scratch folder;
  const auto script =
      folder.write("rank.sh", "[ $RANK = 0 ] || export ATEN_CPU_CAPABILITY=default\nexec \"$@\"\n");
  auto command = command_line(concat("vitpar launch --nproc 2 sh ", script.string()));
  std::ranges::copy(command_line(kTinyRun + " --tensor-model-parallel-size 2"),
                    std::back_inserter(command));
  Process mixed(command);
  CHECK(losses_of(mixed).size() == 3);
  CHECK_THAT(mixed.output(), ContainsSubstring("on all ranks; on rank 1, the device has none"));
}

TEST_CASE("the check of attention passes on the device, and fails for a wrong kernel",
          "[fused][device]") {
  for (const auto type : {at::kFloat, at::kBFloat16, at::kHalf}) {
    const auto check = fused::check_attention(device(), type);
    CAPTURE(type, check.error);
    CHECK(check.passed());
  }
  if (ops::has_kernels(at::kCPU)) {
    const WrongKernel wrong(GENERATE("attention", "attention_backward"));
    CHECK_FALSE(fused::check_attention(at::kCPU, at::kFloat).passed());
  }
}

}  // namespace vitpar::test
