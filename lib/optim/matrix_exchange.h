#pragma once

// One round of a `MatrixRule`'s update: each rank of a stage transforms one batch of matrices.

#include <map>
#include <string>
#include <vector>

#include "vitpar/dist/group.h"
#include "vitpar/optim/matrix_rule.h"

namespace vitpar::optim::detail {

// Takes the pieces of a round's matrices to their owners, and the results back.
//
// A rank lays the parts that it holds end to end, in the order of their owners. That buffer is
// what an all-to-all sends, and where the results land. Ranks that hold copies of the same parts
// each send an equal stretch of the buffer, and all-gather the results. So a rank's traffic does
// not grow with the number of ranks.
class MatrixExchange {
 public:
  // batches: the round's batch for each rank of `stage`, which may be empty. parts: all that this
  // rank holds, by name. Every rank of the stage makes the exchange.
  MatrixExchange(const std::vector<MatrixBatch>& batches, const std::map<std::string, Part>& parts,
                 dist::Group stage, dist::Group copies, const at::TensorOptions& options);

  // Returns the parts that this rank holds of the round's matrices.
  const std::vector<Part>& parts() const { return parts_; }

  // The four phases, in their order. Each waits for the communication that the last one started.
  // `values` and the result have a tensor for each of `parts`. An undefined one stands for zeros.
  void send(const Tensors& values);
  void transform(const MatrixRule& rule);
  void gather();
  Tensors receive();

 private:
  // What a tensor rank holds of a record, in this rank's batch as [count x rows, columns].
  struct Box {
    Span rows, columns;
  };
  // Elements of a box, in row-major order, that one rank sends.
  struct Fragment {
    size_t box = 0;
    Span elements;
  };

  void learn_fragments(const std::vector<std::vector<int64_t>>& descriptions);
  Tensors boxes_of(const at::Tensor& matrices) const;
  Tensors fragments_of(const Tensors& dense_boxes) const;
  at::Tensor assemble() const;

  dist::Group stage_, copies_;
  at::TensorOptions options_;

  // As a holder of parts.
  std::vector<Part> parts_;
  int64_t stretch_ = 0;  // of the buffer, for each copy; padding makes them equal
  Span sent_;            // this copy's stretch, without the padding
  std::vector<int64_t> sent_counts_;
  at::Tensor buffer_;

  // As an owner.
  std::vector<int64_t> shape_;  // of the batch
  std::vector<Box> boxes_;
  std::vector<Fragment> fragments_;  // in the order of their arrival
  std::vector<int64_t> received_counts_;
  at::Tensor received_;

  dist::Work work_;
};

}  // namespace vitpar::optim::detail
