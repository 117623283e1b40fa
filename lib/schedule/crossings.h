#pragma once

// Lists the dependencies between passes that need a send and a receive.

#include <vector>

#include "graph.h"
#include "vitpar/schedule/transfers.h"

namespace vitpar::schedule {

// One microbatch's dependency between passes on different ranks.
struct Crossing {
  int producer, consumer;  // pass ids
  Transfer send, receive;

  int sender() const { return receive.peer; }
  int receiver() const { return send.peer; }
};

std::vector<Crossing> crossings_of(const Graph& graph);

}  // namespace vitpar::schedule
