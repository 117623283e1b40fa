// Shares the matrices out among the ranks, and cuts each rank's share into batches.

#include "vitpar/optim/matrix_rule.h"

#include <algorithm>
#include <map>
#include <queue>
#include <tuple>
#include <utility>

#include "vitpar/core/error.h"

namespace vitpar::optim {

std::vector<std::vector<MatrixBatch>> assign_matrices(const MatrixRule& rule,
                                                      std::vector<dist::Record> records,
                                                      at::ScalarType type, int ranks) {
  std::ranges::sort(records, {}, &dist::Record::name);
  std::map<std::string, MatrixBatch> by_name;
  for (dist::Record& record : records) {
    require(record.shape.size() == 2, "the rule ", rule.name(), " takes only matrices, and ",
            record.name, " has ", record.shape.size(), " dimensions");
    MatrixBatch& matrix = by_name[rule.matrix_of(record)];
    require(matrix.count == 0 || matrix.columns == record.shape[1], record.name, " has ",
            record.shape[1], " columns, and cannot be stacked on a matrix of ", matrix.columns);
    matrix.count = 1;
    matrix.rows += record.shape[0];
    matrix.columns = record.shape[1];
    matrix.records.push_back(std::move(record));
  }
  // The key puts the costliest first, and equal shapes side by side.
  std::multimap<std::tuple<double, int64_t, int64_t>, MatrixBatch, std::greater<>> by_cost;
  for (const auto& [name, matrix] : by_name) {
    by_cost.emplace(
        std::tuple(rule.flops(matrix.rows, matrix.columns, type), matrix.rows, matrix.columns),
        matrix);
  }

  using Load = std::pair<double, int>;  // FLOPs, and the rank that has them
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int rank = 0; rank < ranks; ++rank) {
    loads.emplace(0, rank);
  }
  std::vector<std::vector<MatrixBatch>> batches(ranks);
  for (const auto& [key, matrix] : by_cost) {
    const auto [flops, rank] = loads.top();
    loads.pop();
    loads.emplace(flops + std::get<0>(key), rank);
    auto& own = batches[rank];
    if (own.empty() || own.back().rows != matrix.rows || own.back().columns != matrix.columns ||
        own.back().elements() + matrix.elements() > kMatrixBatchElements) {
      own.push_back(matrix);
    } else {
      ++own.back().count;
      std::ranges::copy(matrix.records, std::back_inserter(own.back().records));
    }
  }
  return batches;
}

}  // namespace vitpar::optim
