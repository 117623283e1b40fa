#include <ATen/record_function.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/optim/adamw.h>

#include "support/check.h"
#include "vitpar/kernels/switches.h"
#include "vitpar/optim/adamw.h"

namespace vitpar::test {
namespace {

// For as long as this lives, the CPU has streams as a GPU has. They are only numbers.
class CpuStreams : public c10::impl::NoOpDeviceGuardImpl<at::kCPU> {
 public:
  CpuStreams() : outer_(registered().exchange(this)) {}
  ~CpuStreams() override { registered() = outer_; }
  CpuStreams(const CpuStreams&) = delete;
  CpuStreams& operator=(const CpuStreams&) = delete;

  c10::Stream getStream(at::Device /*device*/) const noexcept override { return current_; }
  c10::Stream getNewStream(at::Device device, int /*priority*/) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, 7);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    return std::exchange(current_, stream);
  }

 private:
  static std::atomic<const c10::impl::DeviceGuardImplInterface*>& registered() {
    return c10::impl::device_guard_impl_registry[static_cast<size_t>(at::kCPU)];
  }

  const c10::impl::DeviceGuardImplInterface* outer_;
  mutable c10::Stream current_{c10::Stream::DEFAULT, at::Device(at::kCPU)};
};

int count_adamw_launches(const std::function<void()>& action) {
  static int count = 0;
  count = 0;
  const auto callback = at::addThreadLocalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
        count += std::string_view(call.name()) == "vitpar::adamw" ? 1 : 0;
        return nullptr;
      }));
  action();
  at::removeCallback(callback);
  return count;
}

}  // namespace

TEST_CASE("gradient hooks run on the stream on which the step was started", "[optim][device]") {
  const CpuStreams cpu_streams;
  const auto weight = leaf(noise("weight", {3}));
  optim::Gradients gradients({{"weight", weight}}, dist::Mesh(alone()));
  const c10::impl::VirtualGuardImpl streams(weight.device().type());
  const c10::Stream first = streams.getStream(weight.device());
  const c10::Stream side = streams.getNewStream(weight.device());
  REQUIRE(side != first);
  for (const c10::Stream stream : {side, first}) {
    const c10::StreamGuard guard(stream);
    gradients.clear();
    // This is the stream that autograd makes current for the accumulator and its hooks.
    CHECK(torch::autograd::impl::grad_accumulator(weight)->input_metadata(0).stream() == stream);
    (2 * weight).sum().backward();
    CHECK_THAT(gradients.finish().grad_norm, WithinRel(std::sqrt(12.0), 1e-12));
  }
}

TEST_CASE("one launch updates a bucket of matrices and vectors", "[optim][device]") {
  // They begin and end all over the kernel's vectors, runs and rows.
  const std::vector<std::vector<int64_t>> shapes{{1, 1}, {127},   {43, 211}, {129},
                                                 {},     {2, 64}, {4100},    {3, 3, 3}};
  optim::NamedParameters ours;
  Tensors theirs;
  std::vector<torch::optim::OptimizerParamGroup> groups;
  for (const auto& shape : shapes) {
    const auto name = concat("weight", ours.size());
    theirs.push_back(leaf(ours.insert(name, leaf(noise(name, shape, at::kFloat))).to(at::kDouble)));
    groups.emplace_back(
        Tensors{theirs.back()},
        std::make_unique<torch::optim::AdamWOptions>(
            torch::optim::AdamWOptions(0.1).weight_decay(shape.size() > 1 ? 0.5 : 0)));
  }
  optim::AdamW optimizer(ours, dist::Mesh(alone()), {.lr = 0.1, .weight_decay = 0.5, .clip = 2});
  torch::optim::AdamW reference(groups);
  const bool fused = ops::has_kernels(device(), at::kFloat);
  Tensors clipped;
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    clipped.clear();
    for (size_t i = 0; i < shapes.size(); ++i) {
      const auto gradient = noise(concat("gradient", step, i), shapes[i], at::kFloat);
      ours[i]->backward(gradient);
      clipped.push_back(theirs[i].mutable_grad() = gradient.to(at::kDouble));
    }
    const auto before = optimizer.buckets().at(0).gradient.clone();
    CHECK(count_adamw_launches([&] { optimizer.step(); }) == (fused ? 1 : 0));
    CHECK(at::equal(optimizer.buckets()[0].gradient, before) == fused);
    at::_foreach_mul_(clipped, 2 / at::stack(at::_foreach_norm(clipped)).norm().item<double>());
    reference.step();
  }
  check_close(ours.values(), theirs, 2e-6);

  // The parts have the clipped gradients, however often they are asked for.
  for (int time = 0; time < 2; ++time) {
    Tensors found;
    for (const auto& part : optimizer.parts()) {
      found.insert(found.begin(), part.gradient.view(part.record.shape));
    }
    check_close(found, clipped, 2e-6);
  }
}

TEST_CASE("a step's clip does not reach the next step's gradients", "[optim][device]") {
  const auto weight = leaf(at::zeros({1}, device()));
  optim::AdamW optimizer({{"weight", weight}}, dist::Mesh(alone()), {.clip = 1});
  (8 * weight).sum().backward();
  optimizer.step();
  optimizer.zero_grad();
  (3 * weight).sum().backward();
  CHECK(optimizer.parts()[0].gradient.item<double>() == 3);
}

TEST_CASE("a caller's tallies are summed with the norm", "[optim][device]") {
  Trace trace;
  const auto results =
      on_ranks(3,
               [](const dist::World& world) {
                 const auto weight = leaf(at::zeros({1}, world.device()));
                 optim::Gradients gradients({{"weight", weight}}, dist::Mesh(world));
                 weight.sum().backward();
                 // fp32 cannot hold the second.
                 return gradients.finish(
                     {}, {}, at::tensor({int64_t{world.rank()}, (int64_t{1} << 40) + 1}));
               },
               {.trace = &trace});
  for (const optim::StepResult& result : results) {
    CHECK(result.grad_norm == 3);
    CHECK(at::equal(result.tallies, at::tensor({3.0, 3 * (0x1p40 + 1)}, at::kDouble)));
  }
  CHECK(trace[0][trace[0].size() - 2].group == "gradient");
  // The loss, the norm and the count, the two tallies, and three flags.
  CHECK(trace[0].back().bytes == int64_t{8} * (3 + 2 + 3));

  optim::Gradients gradients({{"weight", leaf(at::zeros({1}))}}, dist::Mesh());
  CHECK_THROWS_WITH(gradients.finish({}, {}, at::zeros({2, 2})), ContainsSubstring("a vector"));
}

}  // namespace vitpar::test
