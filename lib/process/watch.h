#pragma once

// The watchdog that ends a rank when another has failed or its communication has stalled.

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "vitpar/dist/job.h"
#include "vitpar/dist/operation.h"

namespace vitpar::train {

// A thread beside each rank of a program, which stays in touch with the job through its store. When
// an operation fails, it tells the others what this rank is doing. It ends the process when another
// rank has reported a failure, since a rank that waits for a GPU would not notice.
//
// Its deadlines count only the time in which the process runs, so a job that was suspended as a
// whole goes on when it wakes.
class Watch {
 public:
  // `keeps_deadline` has the meaning of `dist::WorldOptions::observer_keeps_deadline`.
  explicit Watch(dist::Job job, bool keeps_deadline = false);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  // Records an operation. The world's observer calls this.
  void note(dist::Operation& operation);

  // Describes where this rank is, for an error message. Over NCCL the host runs ahead of the GPU,
  // so this names the oldest unfinished operation or, if there is none, the last one issued.
  std::string position() const;

  // NCCL's operations return at once and wait on the device. While this is on, the watch reports
  // a rank that issues none for the job's timeout.
  void expect_operations(bool on);

  // Call before the job's last operation, after which the store may be gone. The deadlines still
  // hold.
  void stop();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace vitpar::train
