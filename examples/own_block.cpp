// pretrain_gpt with a block of your own, which normalises its queries and keys. The block gets
// every layout, recomputation and the dry run's counts from the modules that it is made of.
//
//   build/examples/own_block --nproc 2 --tensor-model-parallel-size 2 --verify-layout 5

#include "vitpar/train.h"

namespace {

using namespace vitpar;

class QkNormBlock : public nn::Block {
 public:
  QkNormBlock(const nn::Scope& scope, const nn::TransformerOptions& options)
      : attention_norm_(scope.add<nn::Norm>(*this, "attention_norm", options.hidden, options.norm)),
        attention_(scope.add<nn::SelfAttention>(*this, "attention", options)),
        query_norm_(add_head_norm(scope, "query_norm", options)),
        key_norm_(add_head_norm(scope, "key_norm", options)),
        mlp_norm_(scope.add<nn::Norm>(*this, "mlp_norm", options.hidden, options.norm)),
        mlp_(scope.add<nn::Mlp>(*this, "mlp", options)) {}

  void forward(nn::Stream& stream, const ops::Microbatch& microbatch) override {
    const Tensors qkv = attention_->project(stream.normed(attention_norm_), microbatch);
    stream += attention_->attend(query_norm_->forward(qkv[0]), key_norm_->forward(qkv[1]), qkv[2],
                                 microbatch);
    stream += mlp_->forward(stream.normed(mlp_norm_), microbatch);
  }

 private:
  // Each tensor rank applies such a norm to its own heads, so the ranks' gradients must be added.
  std::shared_ptr<nn::Norm> add_head_norm(const nn::Scope& scope, const char* name,
                                          const nn::TransformerOptions& options) {
    return scope.with_placement(dist::Placement::partial)
        .add<nn::Norm>(*this, name, options.head_dim(), nn::NormOptions{nn::Normalization::rms});
  }

  std::shared_ptr<nn::Norm> attention_norm_;
  std::shared_ptr<nn::SelfAttention> attention_;
  std::shared_ptr<nn::Norm> query_norm_, key_norm_, mlp_norm_;
  std::shared_ptr<nn::Mlp> mlp_;
};

}  // namespace

int main(int argc, char** argv) {
  train::Recipe recipe = tasks::gpt_recipe("own_block");
  recipe.defaults =
      "--mock-data --num-layers 2 --hidden-size 64 --num-attention-heads 4 --seq-length 32 "
      "--global-batch-size 12 --train-iters 20 --eval-iters 1 --lr 1e-3";
  recipe.task = [](const train::Setup& setup, const nn::Scope& scope) {
    models::GptOptions options = train::gpt_options(setup.settings);
    options.transformer.block = nn::block_of<QkNormBlock>();
    return std::make_shared<tasks::LanguageModel>(scope, options, setup.settings);
  };
  return train::main(argc, argv, recipe);
}
