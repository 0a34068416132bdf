// A string parameter. Unlike Poplar's, it owns its text.
#pragma once

#include <string>

namespace poplar {

class StringRef {
public:
  StringRef(const char *s = "") : text(s) {}
  StringRef(const std::string &s) : text(s) {}
  operator std::string() const { return text; }
  std::string cloneAsString() const { return text; }

private:
  std::string text;
};

} // namespace poplar
