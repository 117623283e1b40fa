#pragma once

// Identifies a token dataset: the fingerprint of its contents, and the tokenizer behind its ids.

#include <set>

#include "sampler.h"
#include "vitpar/data/tokens.h"

namespace vitpar::data {

uint64_t blend_fingerprint(const std::vector<Sampler>& sources, const std::vector<double>& weights,
                           bool as_format_1);

// The one tokenizer by which all these files are read; null if only their vocabulary's size is
// known. Throws if the files and the options do not agree on one.
std::shared_ptr<const Tokenizer> tokenizer_of_files(const std::set<std::string>& paths,
                                                    const TokenOptions& options);

}  // namespace vitpar::data
