// Compares a classic NetCDF file's size with its header. libnetcdf does not: it returns zeros for
// what is cut off, and allocates whatever a damaged header asks for.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "stored.h"
#include "vitpar/core/error.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::fields::stored {
namespace {

// Walks the header of the formats CDF-1, CDF-2 and CDF-5, whose numbers are big-endian.
class ClassicHeader {
 public:
  ClassicHeader(const std::string& path, std::string_view bytes)
      : path_(path), version_(bytes[3]), rest_(bytes.substr(4)) {}

  int64_t size() { return number(version_ == 5 ? 8 : 4); }
  int64_t offset() { return number(version_ == 1 ? 4 : 8); }
  std::string name() {
    const int64_t length = size();
    return std::string(take(length, /*is_padded=*/true).substr(0, length));
  }
  int64_t list_length() {
    number(4);  // the kind of list
    return size();
  }
  int64_t type_bytes() {
    constexpr std::array kBytes{1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8};
    const int64_t type = number(4);
    check(type >= 1 && type <= std::ssize(kBytes));
    return kBytes.at(type - 1);
  }
  void skip_attributes() {
    for (int64_t left = list_length(); left > 0; --left) {
      name();
      const int64_t item = type_bytes();
      take(capped_product(std::array{item, size()}), /*is_padded=*/true);
    }
  }
  void check(bool condition) const {
    require(condition, path_, " is cut short or damaged in its NetCDF header");
  }

 private:
  std::string_view take(int64_t count, bool is_padded) {
    check(count <= std::ssize(rest_));
    const std::string_view taken = rest_.substr(0, is_padded ? round_up(count, 4) : count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  int64_t number(int64_t width) {
    uint64_t value = 0;
    for (const char byte : take(width, /*is_padded=*/false)) {
      value = value << 8 | static_cast<unsigned char>(byte);
    }
    check(value <= std::numeric_limits<int64_t>::max());
    return static_cast<int64_t>(value);
  }

  std::string path_;
  char version_;
  std::string_view rest_;
};

}  // namespace

void check_classic_netcdf(const std::string& path) {
  const io::MappedFile file(path);
  const std::string_view bytes = file.bytes();
  if (bytes.size() < 4 || !bytes.starts_with("CDF")) {
    return;
  }
  ClassicHeader header(path, bytes);
  const int64_t records = header.size();
  std::vector<Axis> axes;
  for (int64_t left = header.list_length(); left > 0; --left) {
    Axis axis{header.name(), header.size()};
    axis.is_unlimited = axis.size == 0;
    axes.push_back(axis);
  }
  header.skip_attributes();

  // The sums are in long doubles, which hold any file's size exactly and do not overflow.
  struct Place {
    std::string description;
    long double begin;
    int64_t bytes;  // of one record, if it has records
    bool has_records;
  };
  std::vector<Place> places;
  long double record_bytes = 0;
  for (int64_t left = header.list_length(); left > 0; --left) {
    Place place{header.name() + ":"};
    Sizes factors;
    for (int64_t rank = header.size(); rank > 0; --rank) {
      const int64_t id = header.size();
      header.check(id < std::ssize(axes) && rank <= 1024);
      const Axis& axis = axes[id];
      place.description +=
          fmt::format("{}{} {}", factors.empty() ? " " : " x ", axis.name.substr(0, 256),
                      axis.is_unlimited ? records : axis.size);
      place.has_records |= axis.is_unlimited;
      factors.push_back(std::max<int64_t>(axis.size, 1));
    }
    header.skip_attributes();
    factors.push_back(header.type_bytes());
    header.size();  // the padded size, which overflows for a large variable
    place.begin = header.offset();
    place.bytes = capped_product(factors);
    header.check(place.bytes < int64_t{1} << 62);
    record_bytes += place.has_records ? round_up(place.bytes, 4) : 0;
    places.push_back(place);
  }
  // The records of a lone variable are not padded.
  const bool is_lone = std::ranges::count(places, true, &Place::has_records) == 1;
  std::ranges::stable_sort(places, std::greater(), &Place::bytes);
  for (const Place& place : places) {
    const long double stride = is_lone ? place.bytes : record_bytes;
    const long double end =
        place.begin + place.bytes + (place.has_records ? (records - 1) * stride : 0);
    require((place.has_records && records == 0) || end <= bytes.size(), path,
            " is cut short or damaged: it has ", bytes.size(), " bytes, and its variable ",
            data::printable(place.description), " ends at byte ",
            static_cast<uint64_t>(std::min(end, 1e19L)));
  }
}

}  // namespace vitpar::fields::stored
