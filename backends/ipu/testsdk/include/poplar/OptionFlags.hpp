// Options, as pairs of strings.
#pragma once

#include <initializer_list>
#include <map>
#include <poplar/StringRef.hpp>

namespace poplar {

class OptionFlags {
public:
  using OptionFlag = std::pair<const std::string, std::string>;
  using initializer_list = std::initializer_list<OptionFlag>;
  using iterator = std::map<std::string, std::string>::const_iterator;

  OptionFlags() = default;
  OptionFlags(initializer_list &&list) : flags(list) {}
  void set(StringRef option, StringRef value) { flags[option] = value; }
  StringRef at(StringRef option) const { return flags.at(option); }
  iterator begin() const { return flags.begin(); }
  iterator end() const { return flags.end(); }

private:
  std::map<std::string, std::string> flags;
};

} // namespace poplar
