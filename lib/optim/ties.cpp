// Finds the pipeline ranks that hold each tied weight, and adds their copies in one order.

#include "ties.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ostream.h>

#include <algorithm>
#include <map>

#include "vitpar/dist/parameter.h"

namespace vitpar::optim {
namespace {

// Never 0.
int64_t hash_of(const std::string& text) {
  return static_cast<int64_t>(std::hash<std::string>()(text) | 1U);
}

// Ranks that hold different boxes of a tied table have no element in common.
int64_t tie_key(const at::Tensor& parameter) {
  return hash_of(dist::tie_of(parameter) +
                 (dist::placement_of(parameter) == dist::Placement::sharded
                      ? c10::Join("", dist::pieces("", parameter).front().record.box)
                      : ""));
}

int64_t likeness(const Ties::Copy& copy) {
  const auto& [parameter, value] = copy;
  return hash_of(fmt::format("{}{}{}{}", fmt::streamed(parameter.sizes()),
                             fmt::streamed(parameter.scalar_type()), parameter.requires_grad(),
                             fmt::streamed(value.sizes())));
}

}  // namespace

Ties::Ties(const std::vector<Copy>& copies, const dist::Group& pipeline) : pipeline_(pipeline) {
  // Rows of a key and a likeness, padded with zeros.
  const auto most = at::tensor(std::ssize(copies), at::kLong);
  pipeline.all_reduce(most, dist::Reduce::max).wait();
  const auto own = at::zeros({most.item<int64_t>() + 1, 2}, at::kLong);
  std::map<int64_t, Tie> by_key;
  for (int64_t row = 0; const auto& copy : copies) {
    const int64_t key = tie_key(copy.parameter);
    own[row++] = at::tensor({key, likeness(copy)});
    by_key[key].own.push_back(copy);
  }
  const auto all = at::empty({pipeline.size(), own.size(0), 2}, at::kLong);
  pipeline.all_gather(all, own).wait();

  const auto keys = all.select(2, 0);
  const auto single = keys.unsqueeze(2).eq(keys.flatten()).sum(2).eq(1);
  single[pipeline.rank()].zero_();
  for (auto& [key, tie] : by_key) {
    const auto& parameter = tie.own.front().parameter;
    const auto matches = keys.eq(key);
    const auto alike = all.select(2, 1).eq(likeness(tie.own.front()));
    require(alike.index({matches}).all().item<bool>(), "the weights that are tied as ",
            dist::tie_of(parameter),
            " differ in shape, in type or in whether they are frozen or sharded");
    require(
        dist::placement_of(parameter) == dist::Placement::sharded ||
            matches.sum().item<int64_t>() > 1 || !(alike & single).any().item<bool>(),
        "only one weight is tied as ", dist::tie_of(parameter),
        ", and another pipeline rank has one like it under a name of its own; give both one name");
    for (int rank = 0; rank < pipeline.size(); ++rank) {
      if (matches[rank].any().item<bool>()) {
        tie.holders.push_back(rank);
      }
    }
    ties_.push_back(std::move(tie));
  }
}

bool Ties::is_first(const at::Tensor& parameter) const {
  return std::ranges::any_of(ties_, [&](const Tie& tie) {
    return tie.holders.front() == pipeline_.rank() && tie.own.front().parameter.is_same(parameter);
  });
}

void Ties::combine(bool add) const {
  const at::NoGradGuard no_grad;
  std::vector<dist::Transfer> sends;
  std::vector<dist::Transfer> receives;
  std::vector<Tensors> parts;  // by tie and holder
  for (const auto& [own, holders] : ties_) {
    const auto& value = own.front().value;
    for (size_t i = 1; add && i < own.size(); ++i) {
      value.add_(own[i].value);
    }
    auto& of_tie = parts.emplace_back();
    for (const int rank : holders) {
      of_tie.push_back(rank == pipeline_.rank() ? value
                                                : at::empty(value.sizes(), value.options()));
      if (rank != pipeline_.rank() && value.numel() > 0) {
        sends.push_back({value, rank});
        receives.push_back({of_tie.back(), rank});
      }
    }
  }
  pipeline_.exchange(sends, receives).wait();

  for (size_t tie = 0; tie < ties_.size(); ++tie) {
    const auto& total = parts[tie].front();
    for (size_t i = 1; add && i < parts[tie].size(); ++i) {
      total.add_(parts[tie][i]);
    }
    for (const auto& copy : ties_[tie].own) {
      copy.value.copy_(total);
    }
  }
}

}  // namespace vitpar::optim
