#pragma once

// The functions that connect Gloo and NCCL, and the advice that their errors give.

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <exception>
#include <string>

#include "vitpar/dist/connection.h"

namespace vitpar::dist {

// Both return once every rank has connected.
c10::intrusive_ptr<c10d::Backend> connect_gloo(const Connection& connection);
c10::intrusive_ptr<c10d::Backend> connect_nccl(const Connection& connection);

// What to try when a back end cannot connect.
inline constexpr const char* kGlooAdvice =
    "set GLOO_SOCKET_IFNAME to an interface on which the machines reach each other, and "
    "GLOO_LOG_LEVEL=DEBUG to see what Gloo tries";
inline constexpr const char* kNcclAdvice =
    "set NCCL_SOCKET_IFNAME to an interface on which the machines reach each other, and "
    "NCCL_DEBUG=INFO to see what NCCL tries";

// Returns an error's message without the stack trace that LibTorch puts on the later lines.
inline std::string first_line(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find('\n'));
}

}  // namespace vitpar::dist
