// Interprets the pickle opcodes that a state dict uses, with limits on size.

#include "pickle.h"

#include <cstring>

#include "vitpar/core/error.h"

namespace vitpar::huggingface {
namespace {

// A tensor takes about 40 opcodes.
constexpr int kMostPickleCodes = 2'000'000;
constexpr uint64_t kLongestPickledText = 1 << 24;
constexpr const char* kBadPickle = "its pickle is damaged, or is not one of tensors by name";

std::string_view take_pickled(std::string_view& bytes, uint64_t count) {
  require(count <= bytes.size(), "it is cut short");
  require(count <= kLongestPickledText, kBadPickle);
  const auto taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

uint64_t take_pickled_count(std::string_view& bytes, size_t width) {
  uint64_t count = 0;
  std::memcpy(&count, take_pickled(bytes, width).data(), width);
  return count;
}

std::string take_pickled_line(std::string_view& bytes) {
  std::string line(take_pickled(bytes, bytes.find('\n')));
  bytes.remove_prefix(1);
  return line;
}

// Two's complement. An integer over 64 bits, such as old files' magic number, is kept as text.
Pickle::Value pickled_integer(std::string_view digits) {
  if (digits.size() > sizeof(int64_t)) {
    return {.text = std::string(digits)};
  }
  int64_t number = !digits.empty() && static_cast<int8_t>(digits.back()) < 0 ? -1 : 0;
  std::memcpy(&number, digits.data(), digits.size());
  return {Pickle::Kind::number, number};
}

}  // namespace

Pickle::Pickle(std::string_view& bytes) {
  for (int count = 0;; ++count) {
    require(count < kMostPickleCodes, "its pickle is too long for that of a model's weights");
    const char code = take_pickled(bytes, 1)[0];
    if (code == '.') {
      require(!stack_.empty(), kBadPickle);
      return;
    }
    obey(code, bytes);
  }
}

const Pickle::Value& Pickle::item(const Value& of, size_t index) const {
  require(index < of.items.size(), kBadPickle);
  return values_[of.items[index]];
}

const Pickle::Value& Pickle::item(const Value& of, size_t index, Kind expected) const {
  const Value& found = item(of, index);
  require(found.kind == expected, kBadPickle);
  return found;
}

void Pickle::push(Value value) {
  stack_.push_back(values_.size());
  values_.push_back(std::move(value));
}

size_t Pickle::top() const {
  require(!stack_.empty(), kBadPickle);
  return stack_.back();
}

std::vector<size_t> Pickle::pop(size_t count) {
  require(count <= stack_.size(), kBadPickle);
  std::vector<size_t> popped(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
  stack_.resize(stack_.size() - count);
  return popped;
}

std::vector<size_t> Pickle::pop_to_mark() {
  require(!marks_.empty() && marks_.back() <= stack_.size(), kBadPickle);
  const size_t count = stack_.size() - marks_.back();
  marks_.pop_back();
  return pop(count);
}

void Pickle::extend(const std::vector<size_t>& items) {
  auto& known = values_[top()].items;
  known.insert(known.end(), items.begin(), items.end());
}

// Runs one of the opcodes that the binary protocols write for plain data; see Python's pickletools.
void Pickle::obey(char code, std::string_view& bytes) {
  const auto counted = [&](size_t width) {
    return take_pickled(bytes, take_pickled_count(bytes, width));
  };
  const auto remember = [&](uint64_t place) {
    require(place < kMostPickleCodes, kBadPickle);
    memo_.resize(std::max<size_t>(memo_.size(), place + 1), SIZE_MAX);
    memo_[place] = top();
  };
  switch (code) {
    case '\x80':  // PROTO
    case '\x95':  // FRAME
      take_pickled(bytes, code == '\x80' ? 1 : 8);
      return;
    case '(':  // MARK
      return marks_.push_back(stack_.size());
    case 'G':  // BINFLOAT
      take_pickled(bytes, 8);
      return push({});
    case 'N':     // NONE
    case '\x88':  // NEWTRUE
    case '\x89':  // NEWFALSE
      return push({});
    case 'K':  // BININT1
    case 'M':  // BININT2
      return push(
          {Kind::number, static_cast<int64_t>(take_pickled_count(bytes, code == 'K' ? 1 : 2))});
    case 'J':     // BININT
    case '\x8a':  // LONG1
      return push(pickled_integer(code == 'J' ? take_pickled(bytes, 4) : counted(1)));
    case 'U':     // SHORT_BINSTRING
    case 'C':     // SHORT_BINBYTES
    case '\x8c':  // SHORT_BINUNICODE
      return push({.kind = Kind::text, .text = std::string(counted(1))});
    case 'T':  // BINSTRING
    case 'B':  // BINBYTES
    case 'X':  // BINUNICODE
      return push({.kind = Kind::text, .text = std::string(counted(4))});
    case ')':  // EMPTY_TUPLE
    case ']':  // EMPTY_LIST
      return push({Kind::sequence});
    case '\x85':  // TUPLE1
    case '\x86':  // TUPLE2
    case '\x87':  // TUPLE3
      return push({.kind = Kind::sequence, .items = pop(static_cast<uint8_t>(code) - 0x84)});
    case 't':  // TUPLE
      return push({.kind = Kind::sequence, .items = pop_to_mark()});
    case '}':  // EMPTY_DICT
      return push({Kind::dict});
    case 'a':  // APPEND
    case 's':  // SETITEM
      return extend(pop(code == 'a' ? 1 : 2));
    case 'e':  // APPENDS
    case 'u':  // SETITEMS
      return extend(pop_to_mark());
    case 'c': {  // GLOBAL
      const std::string module = take_pickled_line(bytes);
      return push({.kind = Kind::global, .text = module + "." + take_pickled_line(bytes)});
    }
    case '\x93': {  // STACK_GLOBAL
      const auto names = pop(2);
      return push({.kind = Kind::global,
                   .text = values_[names[0]].text.substr(0, 64) + "." +
                           values_[names[1]].text.substr(0, 64)});
    }
    case 'R':     // REDUCE
    case '\x81':  // NEWOBJ
      return push({.kind = Kind::call, .items = pop(2)});
    case 'b':  // BUILD, whose attributes do not change a weight
      pop(1);
      return;
    case 'Q':  // BINPERSID
      return push({.kind = Kind::reference, .items = pop(1)});
    case 'q':  // BINPUT
    case 'r':  // LONG_BINPUT
      return remember(take_pickled_count(bytes, code == 'q' ? 1 : 4));
    case '\x94':  // MEMOIZE
      return remember(memo_.size());
    case 'h':    // BINGET
    case 'j': {  // LONG_BINGET
      const uint64_t place = take_pickled_count(bytes, code == 'h' ? 1 : 4);
      require(place < memo_.size() && memo_[place] != SIZE_MAX, kBadPickle);
      return stack_.push_back(memo_[place]);
    }
    default:
      throw InputError(kBadPickle);
  }
}

}  // namespace vitpar::huggingface
