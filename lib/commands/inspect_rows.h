#pragma once

// What `vitpar inspect` shows of the rows of --sft.

#include "chat/row_data.h"
#include "vitpar/train/recipe.h"

namespace vitpar::train {

// What a new run with these flags would be told. They need not describe a model or a schedule.
Setup setup_for_rows(const config::Settings& settings);

// Prints the tokens of the rows on these lines of the one train file.
void print_rows(Setup setup, const std::vector<int64_t>& lines);

// Prints which rows the train samples hold.
void print_packing(const chat::RowData& rows, Span samples);

}  // namespace vitpar::train
