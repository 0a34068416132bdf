// Names for graph elements. The double keeps the name and drops all other debug information.
#pragma once

#include <map>
#include <poplar/ArrayRef.hpp>
#include <poplar/StringRef.hpp>

namespace poplar {

class DebugInfo;

class ProfileValue {
public:
  using Map = std::map<std::string, ProfileValue>;
  using Vector = std::vector<ProfileValue>;
  ProfileValue() = default;
  template <class T> ProfileValue(const T &) {}
};

class DebugNameAndId {
public:
  DebugNameAndId(const char *name = "") : path(name) {}
  DebugNameAndId(std::string name) : path(std::move(name)) {}
  DebugNameAndId(const DebugInfo &parent, std::string name = "");
  std::string getPathName() const { return path; }

private:
  std::string path;
};

class DebugContext {
public:
  DebugContext(const char *name = "") : path(name) {}
  DebugContext(std::string name) : path(std::move(name)) {}
  DebugContext(const DebugInfo &parent, std::string name = "");
  DebugContext(const DebugNameAndId &parent, std::string name = "");
  DebugContext(const DebugContext &parent, std::string name);
  DebugContext(DebugContext &&) = default;
  std::string getPathName() const { return path; }

private:
  std::string path;
};

class DebugInfo {
public:
  DebugInfo(const DebugContext &debugContext, std::string) : path(debugContext.getPathName()) {}
  virtual ~DebugInfo() = default;
  std::string getPathName() const { return path; }

private:
  std::string path;
};

} // namespace poplar
