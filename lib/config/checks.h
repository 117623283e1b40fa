#pragma once

// Helpers that the validation rules and the derivation of settings share.

#include <string>
#include <string_view>
#include <vector>

#include "vitpar/config/resolve.h"

namespace vitpar::config {

// The divisors of a number, in rising order.
std::vector<int64_t> divisors(int64_t value);
// The product of all the parallel degrees except the data-parallel degree.
int64_t ranks_per_replica(const Settings& s, const Resolved& r);
// The greatest common divisor of the global batch and the sizes that are still to come.
int64_t common_batch(const Resolved& r);
// The schedule's name, if --pipeline-schedule does not give it.
std::string implied_schedule(const Settings& s);
// --zero-bubble-max-pending-backward, if it is a count.
std::optional<int64_t> pending_backward(const Settings& s);

// The blocks that a pipeline cuts: with mae, the decoder's follow the encoder's.
inline int64_t chained_layers(const Settings& s) {
  return s.num_layers.value_or(1) + (s.task == "mae" ? s.decoder_num_layers : 0);
}

// An option that cannot take effect with a ViT's task or data, whether it is set or not. The user
// may not change it, a preset does not set it, and a settings file is not given its value.
struct Unusable {
  std::string_view name;
  std::string when;  // such as "with --task mae"
  std::string way;   // such as "give --task classify"
};
std::vector<Unusable> unusable_options(const Settings& s);

// A line for each setting that the user gave and that has no effect in this run.
std::vector<std::string> idle_settings(const Settings& settings, const Resolved& resolved);

}  // namespace vitpar::config
