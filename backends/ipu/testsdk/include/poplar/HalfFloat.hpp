// The codelets' half type: it computes in float and rounds when stored.
#pragma once

#include <testsdk/half.hpp>

class half {
public:
  half() = default;
  half(float x) : bits(testsdk::halfBits(x)) {}
  operator float() const { return testsdk::halfValue(bits); }
  half &operator+=(float x) { return *this = *this + x; }
  half &operator-=(float x) { return *this = *this - x; }
  half &operator*=(float x) { return *this = *this * x; }
  half &operator/=(float x) { return *this = *this / x; }

private:
  std::uint16_t bits;
};
