#pragma once

// The library's exception types, and `require`, which checks an argument or a setting.

#include <sstream>
#include <stdexcept>
#include <string>

namespace vitpar {

// A failure at run time. The programs exit with status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A wrong setting or argument, or unusable input. The programs exit with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

// Returns the parts as `operator<<` prints them, joined into one string.
template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Throws an InputError made of `message` unless `condition` holds. A message says what is wrong,
// with the values, and what would work.
template <typename... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) {
    throw InputError(vitpar::concat(message...));
  }
}

}  // namespace vitpar
