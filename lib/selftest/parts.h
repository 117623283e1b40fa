#pragma once

// What the parts of the self-test share. Every rank calls each function here.

#include <nlohmann/json.hpp>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "vitpar/selftest/selftest.h"

namespace vitpar::train::selftest {

using Json = nlohmann::ordered_json;

// What the self-test knows of one rank.
struct Member {
  std::string host;
  int node = 0;
  int place = 0;        // among the ranks of its node
  bool shares = false;  // whether it shares a core or a GPU, so that its speed is not judged
  std::vector<std::string> types;  // as `matrix_types` gives them
};

// The self-test's state. It is the same on every rank, so that all take the same decisions.
struct Context {
  dist::Job job;
  dist::World world;
  SelfTestOptions options;
  std::optional<dist::World> team;  // kept, so that a rank can report a failure before it closes

  std::vector<Member> members;          // by rank
  std::vector<std::vector<int>> nodes;  // the ranks of each node

  std::set<SelfTest::Part> done;
  Json figures;
  std::string report;
  std::vector<std::string> failures, skipped;
  // How many of the first `failures` are of kernels, which their references have replaced.
  size_t kernel_failures = 0;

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

// Fills in the members and the nodes, and describes the software and the hardware.
void survey(Context& context);

void check_kernels(Context& context);
void check_collectives(Context& context);
void check_layouts(Context& context);
void time_ranks(Context& context);
void time_collectives(Context& context);
void time_links(Context& context);

}  // namespace vitpar::train::selftest
