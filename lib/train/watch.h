#pragma once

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
  // `keeps_deadline` is as `dist::WorldOptions::observer_keeps_deadline`.
  explicit Watch(dist::Job job, bool keeps_deadline = false);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  // For the world's observer.
  void note(dist::Operation& operation);

  // Where this rank is, for an error. Over NCCL the host runs ahead of the GPU, so that is the
  // oldest operation that has not finished. If there is none, it is after the last one.
  std::string position() const;

  // NCCL's operations return at once and wait on the device. While this is on, the watch reports
  // a rank that issues none for the job's timeout.
  void expect_operations(bool on);

  // Before the job's last operation, after which the store may go. The deadlines still hold.
  void stop();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace vitpar::train
