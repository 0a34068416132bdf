// The text that requests and programs are written in: lines of words with one space between them.
// A list is written [1,2,3]. In a string, which starts with ", %XX stands for a byte.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace driver {

// A failure of a kind that passmgr has its own advice for.
struct Refusal : std::runtime_error {
  Refusal(const char *kind, const std::string &message) : std::runtime_error(message), kind(kind) {}
  const char *kind;
};

// Reads the words of one line. C++ evaluates a call's arguments in any order, so callers
// read each word in a statement of its own.
class Words {
public:
  explicit Words(std::string_view line = {}) : rest(line) {}

  bool done() const { return rest.empty(); }
  std::string_view word();
  std::int64_t integer();
  bool flag() { return integer() != 0; }
  std::string text();

  template <class T> std::vector<T> list() {
    const std::vector<std::int64_t> numbers = integers();
    return std::vector<T>(numbers.begin(), numbers.end());
  }

private:
  std::vector<std::int64_t> integers();

  std::string_view rest;
};

std::int64_t parseInteger(std::string_view digits);
std::string quote(std::string_view text);

template <class T> struct Named {
  std::string_view name;
  T value;
};

template <class T, std::size_t N> const T *find(const Named<T> (&table)[N], std::string_view name) {
  for (const Named<T> &entry : table)
    if (entry.name == name) return &entry.value;
  return nullptr;
}

template <class T, std::size_t N> T lookUp(const Named<T> (&table)[N], std::string_view name) {
  if (const T *found = find(table, name)) return *found;
  throw std::runtime_error("the driver does not know the word '" + std::string(name) + "'");
}

} // namespace driver
