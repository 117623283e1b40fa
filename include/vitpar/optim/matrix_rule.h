#pragma once

// Update rules that need whole matrices, such as Muon, and how ranks share their work.

#include <string>
#include <vector>

#include "vitpar/optim/update_rule.h"

namespace vitpar::optim {

// A rule whose update has three phases, of which only the second needs more than one element:
//
//   1. `directions` runs where the gradients and the state are, on any cut of a matrix.
//   2. `transform` runs on whole matrices. `Optimizer` gives each to one rank of the job.
//   3. `update` runs on the same cut as phase 1, with the transformed values as the gradient.
//
// So the layout changes nothing but rounding. `rule_for` must send every parameter that is not a
// matrix to a rule that treats each element by itself.
class MatrixRule : public UpdateRule {
 public:
  // Returns a name for the matrix. Records with the same name are stacked by rows into one matrix.
  virtual std::string matrix_of(const dist::Record& record) const { return record.name; }

  // Returns the type in which the matrices of a model of type `model` travel and are transformed.
  virtual at::ScalarType matrix_type(at::ScalarType model) const {
    return accumulation_type(model);
  }

  // Advances the parts' state, and returns for each part the values that are to be transformed.
  virtual Tensors directions(const std::vector<Part>& parts) const = 0;

  // matrices: [count, rows, columns], which this may overwrite. Returns a tensor of that shape and
  // type, in which each matrix is a function of the one in its place.
  virtual at::Tensor transform(const at::Tensor& matrices) const = 0;

  // Returns the FLOPs that `transform` spends on one matrix.
  virtual double flops(int64_t rows, int64_t columns, at::ScalarType type) const = 0;
};

// Matrices of one shape that a rank transforms in one call.
struct MatrixBatch {
  int64_t count = 0, rows = 0, columns = 0;
  std::vector<dist::Record> records;  // whose rows, one after the other, fill the matrices

  int64_t elements() const { return count * rows * columns; }
};

// A batch has at most this many elements, unless one matrix has more.
inline constexpr int64_t kMatrixBatchElements = int64_t{1} << 24;

// Gives each matrix an owner among `ranks` ranks: the costliest matrix first, to the rank that has
// the least work. Returns each rank's batches. The order of `records` does not matter.
std::vector<std::vector<MatrixBatch>> assign_matrices(const MatrixRule& rule,
                                                      std::vector<dist::Record> records,
                                                      at::ScalarType type, int ranks);

}  // namespace vitpar::optim
