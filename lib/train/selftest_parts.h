#pragma once

// What the parts of the self-test share. Every rank calls each function here.

#include <nlohmann/json.hpp>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "vitpar/train/selftest.h"

namespace vitpar::train::selftest {

using Json = nlohmann::ordered_json;

struct Member {
  std::string host;
  int node = 0;
  int place = 0;        // among the ranks of its node
  bool shares = false;  // a core or a GPU, so that its speed says nothing about the hardware
  std::vector<std::string> types;  // as `matrix_types` gives them
};

// The same on every rank, so that all take the same decisions.
struct Context {
  dist::Job job;
  dist::World world;
  SelfTestOptions options;
  std::optional<dist::World> team;  // kept, so that a rank can report a failure before it closes

  std::vector<Member> members;          // by rank
  std::vector<std::vector<int>> nodes;  // their ranks

  std::set<SelfTest::Part> done;
  Json figures;
  std::string report;
  std::vector<std::string> failures, skipped;
  size_t kernel_failures =
      0;  // the first of `failures`; the references have replaced those kernels

  bool on_cpu() const { return world.device().is_cpu(); }
  const Member& own() const { return members[world.rank()]; }
  // The ranks that have this place in their nodes, and so usually the same network card.
  std::vector<int> rail(int place) const;
  // Such as "rank 3 (on n17)".
  std::string name(int rank) const;

  void say(const std::string& line) { report += line + "\n"; }
  void skip(const std::string& what);
  void fail(const std::string& cause);
  // Fails once for each problem that any rank has, naming those ranks. Returns whether none has
  // one.
  bool pool_problems(const std::vector<std::string>& own_problems);
};

// Every rank's value, on every rank. Sending them to rank 0 would have NCCL connect it to each.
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
