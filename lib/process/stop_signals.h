#pragma once

// The signals that ask a job to save and stop. These functions are for a program's `main`: what
// they set holds for the rest of the process.

#include <array>
#include <csignal>
#include <string>

namespace vitpar::train {

// If several have arrived, the first in this list counts as the cause.
inline constexpr std::array kStopSignals{SIGINT,  SIGHUP,  SIGPIPE, SIGXCPU,
                                         SIGUSR2, SIGTERM, SIGUSR1};

// Whether a scheduler sends this signal to a job that is to be resubmitted. Such a job exits with
// 0. After the other signals, a shell must see the job die by the signal, or it would go on with
// its script.
inline bool is_planned_stop(int number) { return number == SIGTERM || number == SIGUSR1; }

// Whether the signal is ignored and should stay so, as under nohup or in a script's background job.
bool is_left_ignored(int number);

// Tells a second Ctrl-C from an echo of the first, such as `timeout` sends to its process group.
// A signal handler may call it.
bool is_second_interrupt();

// Call at the start of a job. It records SIGUSR1, and also SIGPIPE, so that a write returns its
// error.
void note_early_signals();
// Call from the first update on, when there is something to lose. It records all stop signals. A
// rank of the local launcher gets each Ctrl-C twice, and leaves it to the launcher to count them.
void note_stop_signals(bool counts_interrupts, bool tells_of_interrupt);
int noted_stop_signal();  // or 0

// Returns a name for messages, such as "SIGTERM".
std::string name_of_stop_signal(int number);

// Ends the process as the signal would have. It returns a shell's status if the signal is blocked.
int die_by_signal(int number);

}  // namespace vitpar::train
