#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <chrono>
#include <exception>
#include <string>
#include <vector>

namespace vitpar::dist {

struct Connection {
  c10::intrusive_ptr<c10d::Store> store;
  std::string name;
  std::vector<int> world_ranks;
  int rank = 0;  // in the group
  at::Device device = at::kCPU;
  std::string address;  // to listen at; empty for the back end's choice
  std::chrono::milliseconds timeout{};

  bool is_local() const { return address.starts_with("127."); }
};

// Both return once every rank has connected.
c10::intrusive_ptr<c10d::Backend> connect_gloo(const Connection& connection);
c10::intrusive_ptr<c10d::Backend> connect_nccl(const Connection& connection);

// LibTorch puts its stack trace on the later lines.
inline std::string first_line(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find('\n'));
}

}  // namespace vitpar::dist
