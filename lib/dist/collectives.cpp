// The differentiable sum and all-to-all, and sequence parallelism's all-gather and reduce-scatter
// of tokens.

#include "vitpar/dist/collectives.h"

#include <ATen/ATen.h>

#include <memory>
#include <numeric>

#include "vitpar/dist/differentiable.h"

namespace vitpar::dist {
namespace {

at::Tensor summed_copy(const at::Tensor& x, const Group& group) {
  auto total = x.clone(at::MemoryFormat::Contiguous);
  group.all_reduce(total).wait();
  return total;
}

// The ranks' token shards travel as [ranks, batch, the most tokens of any rank, width], padded with
// zeros.
struct TokenParts {
  int64_t tokens;
  int64_t ranks;

  int64_t widest() const { return ceil_div(tokens, ranks); }
  Span of(int64_t rank) const { return split(tokens, ranks, rank); }

  at::Tensor pad(const at::Tensor& part) const {
    const int64_t missing = widest() - part.size(1);
    return missing == 0 ? part : at::constant_pad_nd(part, {0, 0, 0, missing});
  }

  // If the shards are equal, `stack` and `join` only reshape, and copy nothing for a batch of one.
  at::Tensor stack(const at::Tensor& whole) const {
    if (tokens % ranks == 0) {
      return whole.unflatten(1, {ranks, widest()}).transpose(0, 1);
    }
    Tensors parts;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      parts.push_back(pad(narrow(whole, 1, of(rank))));
    }
    return at::stack(parts);
  }

  at::Tensor join(const at::Tensor& stacked) const {
    if (tokens % ranks == 0) {
      return stacked.transpose(0, 1).flatten(1, 2);
    }
    Tensors parts;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      parts.push_back(stacked[rank].narrow(1, 0, of(rank).size()));
    }
    return at::cat(parts, 1);
  }
};

void check_tokens(const at::Tensor& x, int64_t expected) {
  require(x.dim() == 3 && x.size(1) == expected,
          "with sequence parallelism this layer expects [batch, ", expected,
          ", width] on this rank; got ", x.sizes());
}

}  // namespace

at::Tensor sum(const at::Tensor& x, const Group& group, Loss loss) {
  if (group.size() == 1) {
    return x;
  }
  const auto backward = [group, loss](const BackwardCall& in) {
    return Tensors{loss == Loss::same ? in.grads[0] : summed_copy(in.grads[0], group)};
  };
  return differentiable({x}, [&]() -> Taped { return {{summed_copy(x, group)}, {}, backward}; })[0];
}

// There are two operations, one that starts the transfer and one that waits. In backward they trade
// their roles. Only an empty tensor passes between them, so autograd never sees one in flight.
Pending start_all_to_all(const at::Tensor& x, const Group& group,
                         const std::vector<int64_t>& received_rows,
                         const std::vector<int64_t>& sent_rows) {
  const auto in_flight = std::make_shared<Pending>();
  const auto start = [in_flight, group](const at::Tensor& sent, const std::vector<int64_t>& from,
                                        const std::vector<int64_t>& to) {
    auto shape = sent.sizes().vec();
    shape.at(0) = std::reduce(from.begin(), from.end());
    auto received = at::empty(shape, sent.options());
    *in_flight = after(group.all_to_all(received, sent, from, to), [received] { return received; });
    return Tensors{at::empty({0}, sent.options())};
  };
  const auto finish = [in_flight] { return Tensors{std::exchange(*in_flight, nullptr)()}; };

  const Tensors ticket = differentiable({x}, [&]() -> Taped {
    return {
        start(x, received_rows, sent_rows), {}, [finish](const BackwardCall&) { return finish(); }};
  });
  return [=] {
    const auto backward = [=](const BackwardCall& in) {
      return start(in.grads[0], sent_rows, received_rows);
    };
    return differentiable(ticket, [&]() -> Taped { return {finish(), {}, backward}; })[0];
  };
}

Pending TensorLink::gather(const at::Tensor& x) const {
  if (residual.size() == 1) {
    return [x] { return x; };
  }
  const TokenParts parts{tokens, residual.size()};
  check_tokens(x, parts.of(residual.rank()).size());
  const auto all = at::empty({parts.ranks, x.size(0), parts.widest(), x.size(2)}, x.options());
  return after(residual.all_gather(all, parts.pad(x)), [=] { return parts.join(all); });
}

Pending TensorLink::reduce(const at::Tensor& partial) const {
  if (residual.size() == 1) {
    return after(tensor.all_reduce(partial), [partial] { return partial; });
  }
  const TokenParts parts{tokens, residual.size()};
  check_tokens(partial, tokens);
  const auto own = at::empty({partial.size(0), parts.widest(), partial.size(2)}, partial.options());
  return after(residual.reduce_scatter(own, parts.stack(partial)),
               [own, count = parts.of(residual.rank()).size()] {
                 return count == own.size(1) ? own : own.narrow_copy(1, 0, count);
               });
}

at::Tensor TensorLink::enter(const at::Tensor& x) const {
  if (tensor.size() == 1) {
    return x;
  }
  const auto backward = [link = *this](const BackwardCall& in) {
    return Tensors{link.reduce(link.residual.size() == 1 ? in.grads[0].clone() : in.grads[0])()};
  };
  return differentiable({x}, [&]() -> Taped { return {{gather(x)()}, {}, backward}; })[0];
}

at::Tensor TensorLink::leave(const at::Tensor& partial) const {
  if (tensor.size() == 1) {
    return partial;
  }
  const auto backward = [link = *this](const BackwardCall& in) {
    return Tensors{link.gather(in.grads[0])()};
  };
  return differentiable(
      {partial}, [&]() -> Taped { return {{reduce(partial.variable_data())()}, {}, backward}; })[0];
}

}  // namespace vitpar::dist
