// The share of tokens that rounding sends to other experts, at the same weights, between two ranks
// and one. It starts its own ranks.
//
// VITPAR_CHECKPOINT names a GPT with experts whose tokens are bytes, and VITPAR_TEXT a file whose
// last bytes it reads. Without them, the weights and the tokens are random.

#include <cstdio>
#include <fstream>

#include "counted_rank.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/config/values.h"
#include "vitpar/translate/model.h"

namespace {

using namespace vitpar;

constexpr int64_t kSamples = 8192, kTokens = 64, kBatch = 16;

// A block that notes its router's choices: [batch, local tokens, top_k], in ascending order.
class NotingBlock : public nn::PreNormBlock {
 public:
  NotingBlock(const nn::Scope& scope, const nn::TransformerOptions& options, Tensors& choices)
      : PreNormBlock(scope, options), choices_(choices) {}

  void forward(nn::Stream& stream, const ops::Microbatch& microbatch) override {
    stream += attention_branch(stream.normed(attention_norm_), microbatch);
    const auto x = stream.normed(mlp_norm_);
    if (const auto children = mlp_->named_children(); children.contains("router")) {
      const auto routing = children["router"]->as<nn::Router>()->forward(x.value, microbatch);
      choices_.push_back(std::get<0>(routing.choices.sort(-1)));
    }
    stream += mlp_branch(x, microbatch);
  }

 private:
  Tensors& choices_;
};

struct Subject {
  std::optional<checkpoint::Checkpoint> checkpoint;
  models::GptOptions options;
  at::Tensor tokens;  // [kSamples, kTokens]
};

Subject open_subject() {
  const char* folder = std::getenv("VITPAR_CHECKPOINT");
  const char* path = std::getenv("VITPAR_TEXT");
  require((folder == nullptr) == (path == nullptr),
          "VITPAR_CHECKPOINT and VITPAR_TEXT go together");
  if (folder == nullptr) {
    at::manual_seed(1);
    return {{},
            train::gpt_options(
                bench::gpt_settings("--preset gpt-tiny --num-experts 8 --vocab-size 256")),
            at::randint(256, {kSamples, kTokens}, at::kLong)};
  }
  const checkpoint::Checkpoint checkpoint(folder);
  const auto bytes = at::empty({kSamples, kTokens}, at::kByte);
  std::ifstream file(path, std::ios::binary);
  require(file.seekg(-bytes.numel(), std::ios::end)
              .read(static_cast<char*>(bytes.data_ptr()), bytes.numel())
              .good(),
          "cannot read ", bytes.numel(), " bytes of ", path);
  return {checkpoint, train::gpt_options(config::settings_from({}, checkpoint.info().settings)),
          bytes.to(at::kLong)};
}

// Returns [samples, tokens, layers, top_k] on every rank.
at::Tensor choices_of(const Subject& subject, const dist::Mesh& mesh, at::ScalarType type) {
  Tensors noted;
  models::GptOptions options = subject.options;
  options.transformer.block = [&](const nn::Scope& scope, const nn::TransformerOptions& own) {
    return std::make_shared<NotingBlock>(scope, own, noted);
  };
  models::Gpt gpt(options, {.mesh = mesh, .dtype = type});
  if (subject.checkpoint) {
    subject.checkpoint->restore(gpt);
  }
  gpt.eval();
  const at::NoGradGuard no_grad;
  const auto layout = gpt.layout(kTokens);
  Tensors all;
  for (const at::Tensor& batch : subject.tokens.split(kBatch)) {
    gpt.hidden_states(layout.shard(batch.chunk(mesh.data().size())[mesh.data().rank()]), {layout});
    const auto own = layout.gather(at::stack(std::exchange(noted, {}), 2));
    all.push_back(at::empty({kBatch, kTokens, own.size(2), own.size(3)}, at::kLong));
    mesh.data().all_gather(all.back(), own).wait();
  }
  return at::cat(all);
}

bool measure(const dist::World& world) {
  const Subject subject = open_subject();
  const auto exact = choices_of(subject, {}, at::kDouble);
  const auto percent = [](const at::Tensor& one, const at::Tensor& other) {
    return 100 * one.ne(other).any(-1).to(at::kDouble).mean().item<double>();
  };
  for (const auto& [name, type] : {std::pair{"fp32", at::kFloat}, {"bf16", at::kBFloat16}}) {
    const auto alone = choices_of(subject, {}, type);
    std::vector shares{percent(alone, exact)};
    for (const dist::MeshShape& shape :
         {dist::MeshShape{.expert = 2}, {.tensor = 2}, {.ring = 2}}) {
      shares.push_back(percent(choices_of(subject, dist::Mesh(world, shape), type), alone));
    }
    if (world.rank() == 0) {
      std::printf("| %s | %.2g%% | %.2g%% | %.2g%% | %.2g%% |\n", name, shares[0], shares[1],
                  shares[2], shares[3]);
    }
  }
  return true;
}

}  // namespace

int main(int argc, char** /*argv*/) {
  return bench::run_on_ranks(
      argc,
      "| type | one rank against fp64 | 2 expert ranks against one | 2 tensor ranks | "
      "2 ring ranks |\n| --- | ---: | ---: | ---: | ---: |\n",
      {2}, measure);
}
