#pragma once

// Where `vitpar predict` writes: a file of the input's format, or JSON Lines for vectors.

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <filesystem>
#include <optional>
#include <utility>

#include "io/files.h"
#include "io/json_fields.h"
#include "vitpar/core/error.h"
#include "vitpar/fields/writer.h"

namespace vitpar::tasks {

// Its members do what those of `fields::Writer` do.
class PredictionOutput {
 public:
  PredictionOutput(fields::Source input, fields::WriterOptions options)
      : input_(std::move(input)), options_(std::move(options)) {
    const std::string& path = options_.path;
    if (!path.ends_with(".jsonl")) {
      try {
        fields_.emplace(input_, options_);
      } catch (const InputError& cause) {
        throw InputError(
            fmt::format("--output: {}{}", cause.what(),
                        options_.holds_vectors ? "; vectors can go to a .jsonl too" : ""));
      }
      return;
    }
    require(options_.holds_vectors, "--output ", path,
            " can hold only the vectors of regress and multilabel; give it the input's ending");
    std::error_code ignored;
    require(!exists(std::filesystem::symlink_status(path, ignored)), "--output ", path,
            " exists already; remove it, or choose another name");
    try {
      rows_.emplace(path);
    } catch (const Error& cause) {
      throw InputError(cause.what());
    }
  }

  void append(const at::Tensor& values) {
    if (fields_) {
      fields_->append(values);
      return;
    }
    const auto numbers = values.to(at::kDouble).contiguous();
    nlohmann::ordered_json row{{"record", record_}, {"input", input_.locate(record_)}};
    for (const double* number = numbers.const_data_ptr<double>();
         const std::string& name : options_.channels) {
      row["prediction"][name] = *number++;
    }
    rows_->write(io::dump_json(row) + "\n");
    ++record_;
  }

  void commit() { fields_ ? fields_->commit() : rows_->commit(/*may_replace=*/false); }

 private:
  fields::Source input_;
  fields::WriterOptions options_;
  std::optional<fields::Writer> fields_;
  std::optional<io::OutputFile> rows_;
  int64_t record_ = options_.records.begin;
};

}  // namespace vitpar::tasks
