#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <memory>
#include <vector>

#include "vitpar/dist/mesh.h"

namespace vitpar::dist {

struct SequenceOptions {
  int64_t tokens = 0;
  bool causal = false;
};

// Which global positions of a sequence a rank holds. It is a value, cheap to copy.
class SequenceLayout {
 public:
  SequenceLayout(const Mesh& mesh, const SequenceOptions& options) : options_(options) {
    require(options.tokens > 0, "SequenceLayout: a sequence needs a token; got ", options.tokens);
    require(mesh.sequence().size() == 1, "SequenceLayout: sequences cannot be split over ranks");
    const auto indices = at::TensorOptions(at::kLong).device(mesh.device());
    shared_ = std::make_shared<const Shared>(
        Shared{mesh, {Span{0, options.tokens}}, at::arange(options.tokens, indices)});
  }

  const Mesh& mesh() const { return shared_->mesh; }
  int64_t tokens() const { return options_.tokens; }
  bool causal() const { return options_.causal; }

  // This rank's tokens, as ascending spans and as int64 [local_tokens] on the mesh's device.
  const std::vector<Span>& spans() const { return shared_->spans; }
  const at::Tensor& positions() const { return shared_->positions; }
  int64_t local_tokens() const { return positions().size(0); }

  // This rank's tokens of a tensor that has all of them along `dim`.
  at::Tensor shard(const at::Tensor& whole, int64_t dim = 1) const {
    require(whole.size(dim) == tokens(), "SequenceLayout::shard: expected ", tokens(),
            " tokens along dimension ", dim, "; got shape ", whole.sizes());
    Tensors parts;
    for (const Span span : spans()) {
      parts.push_back(narrow(whole, dim, span));
    }
    return parts.size() == 1 ? parts.front() : at::cat(parts, dim);
  }

 private:
  struct Shared {
    Mesh mesh;
    std::vector<Span> spans;
    at::Tensor positions;
  };

  SequenceOptions options_;
  std::shared_ptr<const Shared> shared_;
};

}  // namespace vitpar::dist
