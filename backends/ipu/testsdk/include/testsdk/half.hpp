// IEEE binary16, shared by the library and by codelets.
#pragma once

#include <cmath>
#include <cstdint>

namespace testsdk {

constexpr double maxHalf = 65504;

// The distance between the two halves that surround x.
inline double halfSpacing(double x) {
  return std::ldexp(1.0, std::fabs(x) < 1.0 / 16384 ? -24 : std::ilogb(x) - 10);
}

inline std::uint16_t halfBits(double x) {
  if (std::isnan(x)) return 0x7e00;
  const unsigned sign = std::signbit(x) ? 0x8000 : 0;
  x = std::fabs(x);
  if (x >= maxHalf + 16) return sign | 0x7c00;
  const double spacing = halfSpacing(x);
  // A significand that rounds up to 2048 carries into the exponent.
  return sign | (((std::ilogb(spacing) + 24) << 10) + static_cast<unsigned>(std::nearbyint(x / spacing)));
}

inline float halfValue(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float x;
  if (exponent == 31) x = fraction ? NAN : INFINITY;
  else x = exponent ? std::ldexp(1024.0f + fraction, exponent - 25) : std::ldexp(1.0f * fraction, -24);
  return bits & 0x8000 ? -x : x;
}

} // namespace testsdk
