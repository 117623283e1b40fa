// Passes strings through the project's own fmt and yaml-cpp before main starts.
#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <cstdlib>
#include <string>

namespace {

[[gnu::constructor]] void use_own_libraries() {
  if (YAML::Load(fmt::format("name: {}", "outside"))["name"].as<std::string>() != "outside") {
    std::abort();
  }
}

}  // namespace
