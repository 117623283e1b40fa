#include "vitpar/dist/pack.h"

#include <ATen/ATen.h>
#include <c10/core/DeviceGuard.h>

namespace vitpar::dist {
namespace {

// Autograd's saved views of the weights share this storage, so it must stay the same object.
void reallocate(const at::Tensor& tensor, size_t bytes) {
  const auto& storage = tensor.storage();
  const c10::DeviceGuard device(tensor.device());
  storage.set_data_ptr_noswap(storage.allocator()->allocate(bytes));
  storage.set_nbytes(bytes);
}

}  // namespace

Pack::Pack(Tensors parameters, Group owners, bool keep_whole)
    : parameters_(std::move(parameters)),
      owners_(std::move(owners)),
      packing_(parameters_, owners_),
      whole_(at::zeros({packing_.size}, parameters_.at(0).options())),
      own_(narrow(whole_, 0, packing_.own)) {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    views_.push_back(narrow(whole_, 0, packing_.places[i]).view(parameters_[i].sizes()));
    recapture(i);
  }
  if (!keep_whole) {
    own_ = own_.clone();
    const auto nothing = at::full({}, NAN, whole_.options());
    for (const auto& parameter : parameters_) {
      absent_.push_back(nothing.expand(parameter.sizes()));
    }
    release();
  }
}

void Pack::gather() {
  if (std::exchange(gathered_, true)) {
    return;
  }
  if (!absent_.empty()) {
    reallocate(whole_, whole_.nbytes());
  }
  work_ = owners_.all_gather(whole_, own_);
}

void Pack::wait() {
  work_.wait();
  for (size_t i = 0; i < absent_.size(); ++i) {
    parameters_[i].set_data(views_[i]);
  }
}

void Pack::release() {
  work_.wait();
  if (!std::exchange(gathered_, false) || absent_.empty()) {
    return;
  }
  for (size_t i = 0; i < absent_.size(); ++i) {
    parameters_[i].set_data(absent_[i]);
  }
  reallocate(whole_, 0);
}

bool Pack::recapture(size_t i) {
  const auto& parameter = parameters_[i];
  if (!absent_.empty() || parameter.is_alias_of(whole_)) {
    return false;
  }
  parameter.set_data(views_[i].copy_(parameter.detach()));
  return true;
}

}  // namespace vitpar::dist
