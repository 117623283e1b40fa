#pragma once

// Whether a run's data are those that its checkpoint knows.

#include <string>
#include <vector>

#include "vitpar/train/input.h"

namespace vitpar::train {

// One spelling for all the paths that lead to a file or a folder.
std::filesystem::path place_of(const std::string& path);

// Throws one InputError for the ways in which a run contradicts its checkpoint, if there are any.
void refuse_conflicts(const Start& start, const std::vector<std::string>& conflicts,
                      const std::string& way_on);

// The tokenizer of the settings, or the checkpoint's; null if neither has one. Throws if the two
// mean different things by an id.
std::shared_ptr<const data::Tokenizer> choose_tokenizer(const Start& start, Input& input);

// Throws if a run resumes on other train data, or would be scored on a share of data that have
// changed since it trained on the rest.
void compare_train_data(const Start& start, Input& input);

// Sets `Input::head_rows` for a ViT that starts from the checkpoint's weights.
void match_head(const Start& start, Input& input);

}  // namespace vitpar::train
