// Prints the variables and channels of files of fields, and what a run would make of them.

#include "inspect_fields.h"

#include <filesystem>
#include <iostream>

#include "fields/description.h"
#include "fields/pairing.h"
#include "tasks/field_data.h"
#include "tasks/vit_parts.h"
#include "vitpar/data/tokenizer.h"
#include "vitpar/tasks/field_dataset.h"

namespace vitpar::train {

bool inspects_fields(const config::Settings& settings) {
  return !settings.data_path.empty() && !settings.sft &&
         (tasks::reads_fields(settings) || !tasks::target_arrays(settings.data_path[0]).empty());
}

fields::Samples samples_of_flags(const config::Settings& settings) {
  Setup setup{Start{settings}, settings};
  return tasks::open_samples(setup);
}

void print_fields(const config::Settings& settings) {
  const auto print = [](const std::string& text) { std::cout << data::printable(text); };
  const auto print_notes = [&](const std::vector<std::string>& notes) {
    for (const std::string& note : notes) {
      print("note        " + note + "\n");
    }
  };
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(settings.data_path[0], ignored) &&
                         !tasks::names_field_files(settings);
  const auto files = is_folder ? tasks::target_arrays(settings.data_path[0])
                               : fields::field_files(settings.data_path, "the path");
  for (const std::string& path : is_folder ? files : std::vector{files[0]}) {
    print(fields::describe_variables(path));
  }
  if (settings.task != "classify") {
    Setup setup{Start{settings}, settings};
    tasks::open_samples(setup);
    print_notes(setup.notes);
    return;
  }
  if (is_folder) {
    print_notes({"--task checks the images against these targets"});
    return;
  }
  try {
    const fields::Source source = tasks::open_input_fields(settings, files);
    print(fields::describe_series(fields::series_of(source)));
    print_notes(source.notes());
  } catch (const fields::AmbiguousVariables& doubt) {
    // A file with several fields is sound, and the list above is what its user needs.
    print_notes({doubt.what()});
  }
}

}  // namespace vitpar::train
