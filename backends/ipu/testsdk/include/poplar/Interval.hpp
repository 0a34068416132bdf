// A half-open range of element positions.
#pragma once

#include <cstddef>

namespace poplar {

class Interval {
public:
  Interval(std::size_t begin = 0, std::size_t end = 0) : from(begin), to(end) {}
  std::size_t begin() const { return from; }
  std::size_t end() const { return to; }
  std::size_t size() const { return to - from; }

private:
  std::size_t from, to;
};

} // namespace poplar
