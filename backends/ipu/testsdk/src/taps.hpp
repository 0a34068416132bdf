// The taps of a sliding window, which convolution and pooling share.
#pragma once

#include "core.hpp"

namespace testsdk {

// Output position `out` takes input position `in` through kernel position `kernel`.
struct Tap {
  Int out, in, kernel;
};

// Adds an inner axis, of the given sizes, to taps whose positions are row-major.
inline std::vector<Tap> crossTaps(const std::vector<Tap> &outer, const std::vector<Tap> &inner,
                                  const Tap &sizes) {
  std::vector<Tap> taps;
  for (const Tap &a : outer)
    for (const Tap &b : inner)
      taps.push_back({a.out * sizes.out + b.out, a.in * sizes.in + b.in, a.kernel * sizes.kernel + b.kernel});
  return taps;
}

// A step holds each axis after its other ints: the three sizes, the number of taps, then the taps.
inline void packAxis(std::vector<Int> &ints, const std::vector<Tap> &taps, const Tap &sizes) {
  ints.insert(ints.end(), {sizes.out, sizes.in, sizes.kernel, Int(taps.size())});
  for (const Tap &tap : taps) ints.insert(ints.end(), {tap.out, tap.in, tap.kernel});
}

inline std::vector<Tap> unpackTaps(const std::vector<Int> &ints, std::size_t at) {
  std::vector<Tap> taps{{0, 0, 0}};
  while (at < ints.size()) {
    const Tap sizes{ints[at], ints[at + 1], ints[at + 2]};
    std::vector<Tap> axis(ints[at + 3]);
    at += 4;
    for (Tap &tap : axis) {
      tap = {ints[at], ints[at + 1], ints[at + 2]};
      at += 3;
    }
    taps = crossTaps(taps, axis, sizes);
  }
  return taps;
}

// [batch, channels, field...]
inline Shape activationShape(std::size_t batch, std::size_t channels, Shape field) {
  field.insert(field.begin(), {batch, channels});
  return field;
}

} // namespace testsdk
