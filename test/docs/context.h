#pragma once

// The names that the manual's blocks of C++ use without declaring them. The blocks are compiled,
// and never linked.

#include "vitpar/schedule/transfers.h"
#include "vitpar/train.h"

#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wunused-variable"

using namespace vitpar;
using data::Split;
using pipeline::Call;

struct MyBlock : torch::nn::Module {
  explicit MyBlock(int64_t width);
  at::Tensor forward(const at::Tensor& x);
};

// What the manual calls `model` is a module on some pages, and a pipeline's callbacks on others.
struct AnyModel : pipeline::Model {
  torch::nn::Module* operator->() const;
  torch::nn::Module& operator*() const;
};

// So is `loss_sum` a tensor, and a function of a microbatch.
struct AnyLoss : at::Tensor {
  at::Tensor operator()(const at::Tensor& microbatch) const;
};

extern const dist::World world;
extern const dist::Mesh mesh;
extern const dist::Group group;
extern const nn::Scope scope;
extern const dist::SequenceLayout layout;
extern AnyModel model;
extern torch::nn::Module modules;
extern const nn::Vocabulary table;
extern optim::AdamW optimizer;
extern train::Recipe recipe;
extern const AnyLoss loss_sum;
extern const Tensors own_microbatches;
extern const at::Tensor tokens, labels, q, k, v, hidden, rows;
extern const int64_t microbatches, global_batch, targets_in_the_global_batch, n, step, steps, width,
    classes;
extern const at::Device device;
extern const std::filesystem::path path;
extern const decltype(pipeline::Model::forward) forward;
extern const decltype(pipeline::Model::inputs) inputs;
extern const decltype(pipeline::Model::loss) loss_of;

at::Tensor ids(const Call& call);
at::Tensor targets_of(const Call& call);
ops::Microbatch microbatch_of(const Call& call);
int64_t count_of(const Call& call);
extern const at::Tensor targets;
extern const int64_t count;
