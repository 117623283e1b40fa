#include "support/replay.h"

#include <algorithm>

#include "vitpar/core/error.h"

namespace vitpar::test {
namespace {

using dist::Operation;

class Queues {
 public:
  explicit Queues(Trace trace) : trace_(std::move(trace)), done_(trace_.size()) {}

  int size() const { return static_cast<int>(trace_.size()); }

  // Whether anything at the head of this rank's queue completed.
  bool advance(int rank) {
    Operation* own = head(rank);
    if (own == nullptr) {
      return false;
    }
    return own->name == "exchange" ? advance_exchange(rank, *own) : advance_collective(*own);
  }

  std::string describe_heads() {
    std::string text;
    for (int rank = 0; rank < size(); ++rank) {
      if (const Operation* stuck = head(rank)) {
        text += concat("rank ", rank, " is stuck at operation ", done_[rank], ", ", stuck->name,
                       " on ", stuck->group, "; ");
      }
    }
    return text;
  }

 private:
  Operation* head(int rank) {
    return done_[rank] < trace_[rank].size() ? &trace_[rank][done_[rank]] : nullptr;
  }

  // The head of the queue of this member of the operation's group, if it is of the same kind.
  Operation* partner(const Operation& operation, size_t member) {
    Operation* other = head(operation.ranks[member]);
    const bool same = other != nullptr && other->name == operation.name &&
                      other->group == operation.group && other->ranks == operation.ranks &&
                      other->bytes == operation.bytes;
    return same ? other : nullptr;
  }

  bool advance_collective(const Operation& operation) {
    const size_t members = operation.ranks.size();
    for (size_t from = 0; from < members; ++from) {
      const Operation* sender = partner(operation, from);
      if (sender == nullptr) {
        return false;
      }
      for (size_t to = 0; to < sender->sends.size(); ++to) {
        const Operation* receiver = partner(operation, to);
        if (receiver == nullptr || receiver->receives[from].bytes != sender->sends[to].bytes) {
          return false;
        }
      }
    }
    for (const int rank : operation.ranks) {
      ++done_[rank];
    }
    return true;
  }

  // Strikes off the first send that the peer's next receive from this rank matches.
  bool advance_exchange(int rank, Operation& own) {
    if (own.sends.empty() && own.receives.empty()) {
      ++done_[rank];
      return true;
    }
    const auto self = std::ranges::find(own.ranks, rank) - own.ranks.begin();
    for (size_t peer = 0; peer < own.ranks.size(); ++peer) {
      Operation* other = partner(own, peer);
      const auto send =
          std::ranges::find(own.sends, static_cast<int>(peer), &Operation::Message::peer);
      if (other == nullptr || send == own.sends.end()) {
        continue;
      }
      const auto receive = std::ranges::find(other->receives, self, &Operation::Message::peer);
      if (receive != other->receives.end() && receive->bytes == send->bytes) {
        own.sends.erase(send);
        other->receives.erase(receive);
        return true;
      }
    }
    return false;
  }

  Trace trace_;
  std::vector<size_t> done_;
};

}  // namespace

std::string replay(Trace trace) {
  Queues queues(std::move(trace));
  for (bool progress = true; progress;) {
    progress = false;
    for (int rank = 0; rank < queues.size(); ++rank) {
      while (queues.advance(rank)) {
        progress = true;
      }
    }
  }
  return queues.describe_heads();
}

}  // namespace vitpar::test
