// A string parameter. Unlike Poplar's, it owns its text.
#pragma once

#include <ostream>
#include <string>

namespace poplar {

class StringRef {
public:
  StringRef(const char *s = "") : text(s) {}
  StringRef(const std::string &s) : text(s) {}
  operator std::string() const { return text; }
  std::string cloneAsString() const { return text; }
  friend bool operator==(const StringRef &a, const StringRef &b) { return a.text == b.text; }
  friend std::ostream &operator<<(std::ostream &out, const StringRef &s) { return out << s.text; }

private:
  std::string text;
};

} // namespace poplar
