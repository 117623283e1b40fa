#pragma once

// How long one rank's kernels and collectives take.

#include <algorithm>
#include <cmath>

#include "vitpar/hardware/hardware.h"

namespace vitpar::train {

// A group along some axes of the mesh: `size` ranks, whose numbers are `stride` apart.
struct Peers {
  int size = 1;
  int stride = 1;
};

class Clock {
 public:
  Clock(const Hardware& machines, at::ScalarType type, int world_size)
      : hardware(machines),
        speeds(hardware.speeds.at(type)),
        element(static_cast<double>(c10::elementSize(type))),
        wide(std::max(element, 4.0)),
        world_size_(world_size) {}

  // Returns the time of two things that a GPU does at once, and a CPU's core in turn.
  double together(double one, double other) const {
    return hardware.is_cpu ? one + other : std::max(one, other);
  }

  // Returns what a transfer adds to the time of the work that it runs beside.
  double beside(double transfer, double work) const {
    return std::max(transfer - work, 0.0) + hardware.overlap_cost * std::min(transfer, work);
  }

  double memory(double bytes) const { return bytes / hardware.memory_bytes_per_second; }
  double elementwise(double bytes) const { return bytes / speeds.elementwise; }

  // `bytes` is the size of the larger tensor on one rank. The ranks of a node first work among
  // themselves, and then each has a network card of its own for its part.
  double collective(Collective kind, double bytes, Peers peers) const {
    if (peers.size == 1) {
      return 0;
    }
    const double nodes = nodes_of(peers);
    const double local = peers.size / nodes;
    const Network::Link& near = hardware.within_node.of(kind);
    const Network::Link& far = hardware.between_nodes.of(kind);
    if (kind == Collective::exchange) {
      const Network::Link& slowest = nodes > 1 ? far : near;
      return slowest.latency_seconds + bytes / slowest.bytes_per_second;
    }
    const double sent = kind == Collective::all_reduce ? 2 * bytes : bytes;
    const auto among = [&](double ranks, double own, const Network::Link& link) {
      return link.latency_seconds * hops_of(kind, ranks) +
             own * (1 - 1 / ranks) / link.bytes_per_second;
    };
    return kind == Collective::all_to_all
               ? among(local, sent / nodes, near) + among(nodes, sent, far)
               : among(local, sent, near) + among(nodes, sent / local, far);
  }

  // The seconds of a collective that a module waits for.
  struct Call {
    double device = 0, host = 0;
  };

  // Between the GPUs of a node, latency is the wait until every host has started the collective.
  // Meanwhile a GPU works off its queue, so only the network's latency is the device's.
  Call call(Collective kind, double bytes, Peers peers) const {
    const double hop = hardware.is_cpu ? 0 : hardware.within_node.of(kind).latency_seconds;
    return {collective(kind, bytes, peers) - hop * hops_of(kind, peers.size / nodes_of(peers)),
            hardware.operation_seconds + hop * hops_of(kind, peers.size)};
  }

  const Hardware& hardware;
  const Speeds& speeds;
  double element;  // the bytes of a number of the compute type
  double wide;     // and of a gradient's

 private:
  // Returns the most nodes that such a group spans.
  double nodes_of(Peers peers) const {
    const int64_t node = hardware.ranks_per_node;
    const int64_t span = int64_t{peers.size} * peers.stride;
    if (world_size_ <= node || node % span == 0) {
      return 1;
    }
    return static_cast<double>(std::clamp<int64_t>(ceil_div(span, node), 2, peers.size));
  }

  int world_size_;
};

}  // namespace vitpar::train
