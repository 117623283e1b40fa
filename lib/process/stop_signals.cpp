// The handlers that record stop signals, so that the training loop can save before it exits.

#include "stop_signals.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <ctime>
#include <iostream>
#include <map>

namespace vitpar::train {
namespace {

constexpr int64_t kInterruptEchoMilliseconds = 250;

std::atomic<uint32_t> noted_signal_bits = 0;
std::atomic<int64_t> first_interrupt_time = -1;
std::atomic<bool> second_interrupt_kills = false;
std::atomic<bool> first_interrupt_is_told = false;

void on_stop_signal(int number) {
  const int outer_error = errno;
  noted_signal_bits |= 1U << number;
  if (number == SIGINT && second_interrupt_kills && is_second_interrupt()) {
    std::signal(SIGINT, SIG_DFL);
    raise(SIGINT);
  }
  if (number == SIGINT && first_interrupt_is_told.exchange(false)) {
    constexpr std::string_view kText =
        "\nstopping after this update; a second Ctrl-C quits at once, without saving\n";
    [[maybe_unused]] const auto written = write(STDERR_FILENO, kText.data(), kText.size());
  }
  errno = outer_error;
}

void start_noting(int number) {
  struct sigaction action{};
  action.sa_handler = on_stop_signal;
  action.sa_flags = SA_RESTART;
  sigaction(number, &action, nullptr);
}

}  // namespace

bool is_left_ignored(int number) {
  struct sigaction action{};
  sigaction(number, nullptr, &action);
  return action.sa_handler == SIG_IGN && !is_planned_stop(number);
}

bool is_second_interrupt() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  int64_t first = -1;
  return !first_interrupt_time.compare_exchange_strong(first, now) &&
         now - first > kInterruptEchoMilliseconds;
}

void note_early_signals() {
  start_noting(SIGUSR1);
  start_noting(SIGPIPE);
  std::signal(SIGXFSZ, SIG_IGN);  // a log that reaches `ulimit -f` then fails like any other
}

void note_stop_signals(bool counts_interrupts, bool tells_of_interrupt) {
  second_interrupt_kills = counts_interrupts;
  first_interrupt_is_told = tells_of_interrupt;
  for (const int number : kStopSignals) {
    if (!is_left_ignored(number)) {
      start_noting(number);
    }
  }
}

int noted_stop_signal() {
  for (const int number : kStopSignals) {
    if ((noted_signal_bits & (1U << number)) != 0) {
      return number;
    }
  }
  return 0;
}

std::string name_of_stop_signal(int number) {
  const std::map<int, std::string> names{
      {SIGINT, "Ctrl-C"},   {SIGHUP, "SIGHUP"},   {SIGPIPE, "a closed pipe"}, {SIGXCPU, "SIGXCPU"},
      {SIGUSR2, "SIGUSR2"}, {SIGTERM, "SIGTERM"}, {SIGUSR1, "SIGUSR1"}};
  return names.contains(number) ? names.at(number) : "signal " + std::to_string(number);
}

int die_by_signal(int number) {
  std::cout.flush();
  std::signal(number, SIG_DFL);
  raise(number);
  return 128 + number;
}

}  // namespace vitpar::train
