#pragma once

#include <vector>

#include "graph.h"
#include "vitpar/schedule/transfers.h"

namespace vitpar::schedule {

// A link in one microbatch, between passes on different ranks.
struct Crossing {
  int producer, consumer;  // passes
  Transfer send, receive;

  int sender() const { return receive.peer; }
  int receiver() const { return send.peer; }
};

std::vector<Crossing> crossings_of(const Graph& graph);

}  // namespace vitpar::schedule
