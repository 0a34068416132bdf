// A compiled graph.
#pragma once

#include <iosfwd>
#include <memory>

namespace testsdk {
struct Design;
}

namespace poplar {

class Executable {
public:
  Executable() = default;
  Executable(Executable &&) = default;
  Executable &operator=(Executable &&) = default;

  void serialize(std::ostream &out) const;
  static Executable deserialize(std::istream &in, bool checkPackageHash = true);

  std::shared_ptr<const testsdk::Design> impl;
};

} // namespace poplar
