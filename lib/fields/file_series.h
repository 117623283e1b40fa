#pragma once

// The files behind a Source: checked against each other, put in order, and opened on demand.

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "file_survey.h"
#include "stored.h"
#include "vitpar/fields/source.h"

namespace vitpar::fields {
namespace stored {

class FileSeries {
 public:
  explicit FileSeries(SourceOptions given);

  const Part& part_of(int64_t record) const;
  // The file stays open while the result lives, and afterwards until others displace it.
  std::shared_ptr<File> open(const std::string& path);

  SourceOptions options;  // with the variables that were found
  const Format* format = nullptr;
  std::vector<Part> parts;
  int64_t records = 0;
  std::vector<std::string> channels;
  std::vector<std::string> channel_units;
  std::vector<double> latitudes;
  std::vector<double> times;  // in the units of `parts[0]`
  at::ScalarType type = at::kFloat;
  bool holds_bytes = true;
  std::string description;
  std::vector<std::string> notes;
  std::atomic<int64_t> bytes_read = 0;

 private:
  void order_by_time();

  int64_t cache_bytes_ = 0;
  std::mutex mutex_;
  std::list<std::pair<std::string, std::shared_ptr<File>>> open_;  // the latest first
};

}  // namespace stored

struct Source::State : stored::FileSeries {
  using FileSeries::FileSeries;
};

}  // namespace vitpar::fields
