#pragma once

// A survey of a job's machines: what its parts share, and the parts. Every rank calls each function
// here. The self-test runs them all, and --auto-layout those that a prediction needs.

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "vitpar/dist/world.h"

namespace vitpar::train::survey {

using Json = nlohmann::ordered_json;

// What the survey knows of one rank.
struct Member {
  std::string host;
  int node = 0;
  int place = 0;        // among the ranks of its node
  bool shares = false;  // whether it shares a core or a GPU, so that its speed is not judged
  std::vector<std::string> types;  // as `matrix_types` gives them
};

// The survey's state. It is the same on every rank, so that all take the same decisions.
struct Survey {
  dist::World world;
  double stretch_seconds = 0;  // as in `SelfTestOptions`
  int64_t matrix_size = 0;

  std::vector<Member> members;          // by rank
  std::vector<std::vector<int>> nodes;  // the ranks of each node

  Json figures;
  std::string report;
  std::vector<std::string> failures, skipped;

  bool on_cpu() const { return world.device().is_cpu(); }
  const Member& own() const { return members[world.rank()]; }
  // Returns the ranks that have this index in their nodes, and so usually the same network card.
  std::vector<int> rail(int place) const;
  // Returns a name such as "rank 3 (on n17)".
  std::string name(int rank) const;

  void say(const std::string& line) { report += line + "\n"; }
  void skip(const std::string& what);
  void fail(const std::string& cause);
  // Records one failure for each problem that any rank has, naming those ranks. Returns whether no
  // rank has a problem.
  bool pool_problems(const std::vector<std::string>& own_problems);
};

// Returns every rank's value on every rank. A gather would make NCCL connect rank 0 to each rank.
std::vector<Json> share(const dist::Group& group, const Json& own);

// Comes first: fills in the members and the nodes, and describes the software and the hardware.
// `address` is this rank's, if it is known.
void list_machines(Survey& survey, const std::string& address);

void check_collectives(Survey& survey);
void time_ranks(Survey& survey);
void time_collectives(Survey& survey);
void time_links(Survey& survey);
// Times the operations of a training step, in these types of `matrix_types`' names.
void time_operations(Survey& survey, const std::vector<std::string>& types);

// Returns the bytes read and written per second by an in-place addition that no cache holds.
double memory_rate(const Survey& survey);

}  // namespace vitpar::train::survey
