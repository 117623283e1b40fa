// Moves parameters into one flat buffer, and gathers or frees the other ranks' shards of it.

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

constexpr const char* kAbsentWeight =
    "a weight that ZeRO 3 has sharded was used outside its block. Call `forward` through the "
    "nn::Sharded type and not its base class, return a side loss from `forward` beside the output, "
    "and keep a dist::WholeWeights to read or write the weights directly";

// While `absent` holds, an operation that reads or writes the storage throws.
template <typename Storage>
void set_absent(Storage& storage, bool absent) {
  // Not every LibTorch that vitpar supports can take the error back.
  if constexpr (requires { storage.clear_data_ptr_access_error_msg_(); }) {
    absent ? storage.release_data_and_set_meta_custom_data_ptr_error_msg_(kAbsentWeight)
           : storage.clear_data_ptr_access_error_msg_();
  }
}

// `is_alias_of` would ask for the data.
bool share_storage(const at::Tensor& a, const at::Tensor& b) {
  return a.storage().unsafeGetStorageImpl() == b.storage().unsafeGetStorageImpl();
}

}  // namespace

Pack::Pack(Tensors parameters, Group owners, bool keep_whole)
    : parameters_(std::move(parameters)),
      owners_(std::move(owners)),
      packing_(parameters_, owners_),
      whole_(at::zeros({packing_.size}, parameters_.at(0).options())),
      own_(narrow(whole_, 0, packing_.own)) {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const auto view = narrow(whole_, 0, packing_.places[i]).view(parameters_[i].sizes());
    members_.push_back({view.copy_(parameters_[i].detach())});
    give(i, view);
  }
  if (!keep_whole) {
    own_ = own_.clone();
    nothing_ = at::empty({}, whole_.options());
    nothing_.storage().unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(
        kAbsentWeight);
    release();
  }
}

// A block that was fetched ahead and never used is still being written.
Pack::~Pack() {
  try {
    if (std::uncaught_exceptions() == 0) {
      work_.wait();
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody needs those weights now
  }
}

void Pack::give(size_t i, const at::Tensor& data) {
  parameters_[i].set_data(data);
  members_[i].given = data;
  members_[i].version = parameters_[i]._version();
}

// A load, for one, would otherwise be undone by the next gather or update.
void Pack::notice_change(size_t i) {
  Member& member = members_[i];
  const auto& parameter = parameters_[i];
  if (share_storage(parameter, member.given) && parameter._version() == member.version) {
    return;
  }
  require(parameter.dtype() == own_.dtype() && parameter.device() == own_.device() &&
              parameter.sizes() == member.view.sizes(),
          "a weight of shape ", member.view.sizes(),
          " has changed its type, device or shape; do that before it is sharded or given to an "
          "optimizer");
  require(
      !nothing_.defined() || !share_storage(parameter, nothing_),
      "a sharded weight was written while it was not there; keep a dist::WholeWeights meanwhile");
  work_.wait();
  const auto values = parameter.detach();
  if (gathered_) {
    member.view.copy_(values);
  }
  if (const Span part = packing_.own_part(i); nothing_.defined() && !part.empty()) {
    const Span within = part.shifted(packing_.own.begin - packing_.places[i].begin);
    narrow(own_, 0, part).copy_(narrow(values.flatten(), 0, within));
  }
  give(i, gathered_ ? member.view : nothing_.expand(values.sizes()));
  member.changed = true;
}

bool Pack::take_change(size_t i) {
  notice_change(i);
  return std::exchange(members_[i].changed, false);
}

void Pack::gather() {
  for (size_t i = 0; nothing_.defined() && i < members_.size(); ++i) {
    notice_change(i);
  }
  if (!nothing_.defined()) {
    work_ = owners_.all_gather(whole_, own_);
  } else if (!std::exchange(gathered_, true)) {
    set_absent(*whole_.storage().unsafeGetStorageImpl(), false);
    reallocate(whole_, whole_.nbytes());
    work_ = owners_.all_gather(whole_, own_);
  }
}

void Pack::wait() {
  work_.wait();
  for (size_t i = 0; nothing_.defined() && i < members_.size(); ++i) {
    if (share_storage(members_[i].given, nothing_)) {
      give(i, members_[i].view);
    }
  }
}

void Pack::lend() {
  for (size_t i = 0; i < members_.size(); ++i) {
    give(i, members_[i].view.clone());
  }
}

void Pack::release() {
  work_.wait();
  if (!nothing_.defined() || !gathered_) {
    return;
  }
  for (size_t i = 0; i < members_.size(); ++i) {
    notice_change(i);
    give(i, nothing_.expand(members_[i].view.sizes()));
  }
  gathered_ = false;
  reallocate(whole_, 0);
  set_absent(*whole_.storage().unsafeGetStorageImpl(), true);
}

}  // namespace vitpar::dist
