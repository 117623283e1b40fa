// field_jobs: answers each line of JSON on its input with one on its output. A job opens a
// fields::Source, reads regions into raw files of doubles, and may give a Writer a raw file's
// values.

#include <nlohmann/json.hpp>

#include <fstream>
#include <future>
#include <iostream>

#include "vitpar/core/error.h"
#include "vitpar/fields/source.h"
#include "vitpar/fields/writer.h"

namespace {

using namespace vitpar;
using Json = nlohmann::json;
using Names = std::vector<std::string>;
using Numbers = std::vector<int64_t>;

// Each record is read on a thread of its own, up to eight at once.
void read_records(const fields::Source& source, const Json& job, Json& answer) {
  std::ofstream out(job.at("values").get<std::string>(), std::ios::binary);
  for (int64_t first = 0; first < source.records(); first += 8) {
    std::vector<std::future<at::Tensor>> reads;
    for (int64_t record = first; record < std::min(first + 8, source.records()); ++record) {
      fields::Box box;
      for (const int64_t side : source.extent(record)) {
        const Json span = job.contains("box") ? job["box"].at(box.size()) : Json{0, side};
        box.push_back({span.at(0), span.at(1)});
      }
      reads.push_back(std::async(std::launch::async, [=] { return source.read(record, box); }));
    }
    for (auto& read : reads) {
      const at::Tensor values = read.get();
      const at::Tensor doubles = values.to(at::kDouble);
      answer["shapes"].push_back(values.sizes().vec());
      answer["item_bytes"] = values.element_size();
      out.write(static_cast<const char*>(doubles.const_data_ptr()),
                static_cast<std::streamsize>(doubles.nbytes()));
    }
  }
}

void write_predictions(const fields::Source& source, const Json& job) {
  fields::Writer writer(source, {.path = job.at("path"),
                                 .records = {job.at("records").at(0), job.at("records").at(1)},
                                 .channels = job.value("channels", source.channel_names()),
                                 .leads = job.value("leads", Numbers{}),
                                 .holds_classes = job.value("classes", false),
                                 .holds_vectors = job.value("vectors", false)});
  const at::Tensor values = at::empty(job.at("shape").get<Numbers>(), at::kDouble);
  std::ifstream(job.at("values").get<std::string>(), std::ios::binary)
      .read(static_cast<char*>(values.data_ptr()), static_cast<std::streamsize>(values.nbytes()));
  for (const at::Tensor& prediction : values.unbind()) {
    writer.append(prediction);
  }
  if (job.value("taken_meanwhile", false)) {
    std::ofstream(job.at("path").get<std::string>()) << "taken";
  }
  writer.commit();
}

Json run_job(const Json& job) {
  fields::SourceOptions options{.paths = job.at("paths").get<Names>(),
                                .variables = job.value("variables", Names{}),
                                .holds_vectors = job.value("vectors", false)};
  if (job.contains("axes")) {
    options.axes = job["axes"].get<std::string>();
  }
  const fields::Source source(options);
  Json answer{{"variables", source.variables()}, {"channels", source.channel_names()},
              {"times", source.times()},         {"latitudes", source.latitudes()},
              {"notes", source.notes()},         {"holds_bytes", source.holds_bytes()}};
  for (const std::string& path : job.value("beside", Names{})) {
    options.paths = {path};
    answer["differences"].push_back(
        source.grid_difference(0, fields::Source(options)).value_or(""));
  }
  if (job.contains("write")) {
    write_predictions(source, job["write"]);
  } else if (job.contains("values")) {
    read_records(source, job, answer);
  }
  answer["bytes_read"] = source.bytes_read();
  return answer;
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    Json answer;
    try {
      answer = run_job(Json::parse(line));
    } catch (const InputError& error) {
      answer["error"] = error.what();
    } catch (const std::exception& error) {
      answer["failure"] = error.what();
    }
    std::cout << answer.dump(-1, ' ', true, Json::error_handler_t::replace) << '\n' << std::flush;
  }
}
