#pragma once

// Connects a job's ranks, chooses their devices and back end, and makes their process groups.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "vitpar/dist/connection.h"
#include "vitpar/dist/device.h"
#include "vitpar/dist/group.h"
#include "vitpar/dist/job.h"

namespace vitpar::dist {

enum class Transport : uint8_t { gloo, nccl };

// The device, back end and observer of a `World`.
struct WorldOptions {
  // Default: a GPU if this build can use one. A GPU without an index is chosen by local rank.
  std::optional<at::Device> device;
  // Default: NCCL, or Gloo on CPU and when ranks share a GPU.
  std::optional<Transport> transport;
  Observer observer;  // sees the operations of every group made from the world
  // Makes each communicator, for a custom back end. It is called on another thread, which is
  // abandoned at the job's timeout. `transport` then only chooses the advice in errors.
  std::function<c10::intrusive_ptr<c10d::Backend>(const Connection&)> connect;
  // Whether the observer ends a wait that lasts too long. The back ends' operations then get no
  // deadline, since a back end's clock runs on while a job is suspended, and would end the job as
  // it wakes.
  bool observer_keeps_deadline = false;
};

// All the ranks of a job, connected. Copies share the connections, which close together, the newest
// first, when the last copy and the last group made from it are destroyed. A connection that is not
// made within the job's timeout throws a CommunicationError.
class World {
 public:
  // Connects the job's ranks. A caller with its own start-up fills in the `Job` itself.
  explicit World(const Job& job = {}, const WorldOptions& options = {});
  // Wraps ranks that are already connected. With no store there are no subgroups, so a mesh over
  // this world can have only one axis longer than one.
  explicit World(const Group& all);

  int rank() const { return all_.rank(); }
  int size() const { return all_.size(); }
  at::Device device() const { return all_.device(); }
  const Group& all() const { return all_; }

  // Returns the group of `ranks`, which must ascend and include this rank. All of them call this,
  // and in the same order for different groups. Asking again for the same ranks, `lane` and
  // `traffic` gives the same communicator.
  Group group(const std::vector<int>& ranks, int lane = 0, Traffic traffic = Traffic::urgent) const;

  // Returns a copy of the world whose groups also report to this observer.
  World observed(const Observer& observer) const;

 private:
  class Connector;

  std::shared_ptr<Connector> connector_;
  Group all_;
  Observer observer_;
};

// Joins the job that the launcher describes, or runs alone.
inline World join(const WorldOptions& options = {}) { return World(find_job(), options); }

// Whether this build has the NCCL back end.
bool has_nccl();

}  // namespace vitpar::dist
