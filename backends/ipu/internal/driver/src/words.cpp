#include "words.hpp"

#include <charconv>

namespace driver {
namespace {

// Removes and returns the text up to the separator.
std::string_view cut(std::string_view &text, char separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(first.size() + (first.size() < text.size()));
  return first;
}

} // namespace

std::int64_t parseInteger(std::string_view digits) {
  std::int64_t n = 0;
  const char *end = digits.data() + digits.size();
  const auto result = std::from_chars(digits.data(), end, n);
  if (result.ec != std::errc() || result.ptr != end)
    throw std::runtime_error("'" + std::string(digits) + "' is not an integer");
  return n;
}

std::string_view Words::word() {
  const std::string_view first = cut(rest, ' ');
  if (first.empty()) throw std::runtime_error("a word is missing");
  return first;
}

std::int64_t Words::integer() { return parseInteger(word()); }

std::vector<std::int64_t> Words::integers() {
  std::string_view items = word();
  if (items.front() != '[' || items.back() != ']') throw std::runtime_error("a list is missing");
  std::vector<std::int64_t> numbers;
  for (items = items.substr(1, items.size() - 2); !items.empty();)
    numbers.push_back(parseInteger(cut(items, ',')));
  return numbers;
}

std::string Words::text() {
  const std::string_view quoted = word();
  if (quoted.front() != '"') throw std::runtime_error("a string is missing");
  std::string plain;
  for (std::size_t i = 1; i < quoted.size(); ++i) {
    if (quoted[i] != '%') {
      plain += quoted[i];
      continue;
    }
    plain += char(std::stoi(std::string(quoted.substr(i + 1, 2)), nullptr, 16));
    i += 2;
  }
  return plain;
}

std::string quote(std::string_view text) {
  const char *hex = "0123456789ABCDEF";
  std::string quoted = "\"";
  for (unsigned char c : text) {
    if (c > ' ' && c < 0x7f && c != '%') quoted += char(c);
    else quoted += {'%', hex[c >> 4], hex[c & 15]};
  }
  return quoted;
}

} // namespace driver
