#pragma once

// Updates the parameters of a `MatrixRule`, which are spread over the shards and the tensor ranks.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "matrix_exchange.h"
#include "shard.h"

namespace vitpar::optim::detail {

class MatrixUpdate {
 public:
  // `is_sharded` is whether ZeRO is on. The rule and the shards must outlive this.
  MatrixUpdate(const MatrixRule& rule, const std::vector<std::shared_ptr<Shard>>& shards,
               const dist::Mesh& mesh, bool is_sharded);

  // steps: the numbers for each of this rank's parts, by name. A part without any is left alone.
  void run(const std::map<std::string, Step>& steps);

 private:
  Tensors directions_of(const std::vector<Part>& parts,
                        const std::map<std::string, Step>& steps) const;
  void apply(const std::vector<Part>& parts, const Tensors& values,
             const std::map<std::string, Step>& steps) const;

  const MatrixRule& rule_;
  std::vector<MatrixExchange> rounds_;
};

}  // namespace vitpar::optim::detail
