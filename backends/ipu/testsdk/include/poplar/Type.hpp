// Element types.
#pragma once

#include <limits> // PopLibs' own headers rely on it
#include <poplar/StringRef.hpp>

namespace poplar {

class Type {
public:
  constexpr Type() : testsdkId(0) {}
  constexpr explicit Type(unsigned id) : testsdkId(id) {}
  bool operator==(const Type &other) const { return testsdkId == other.testsdkId; }
  bool operator!=(const Type &other) const { return testsdkId != other.testsdkId; }
  bool operator<(const Type &other) const { return testsdkId < other.testsdkId; }
  bool isFloatingPoint() const;
  StringRef toString() const;

  unsigned testsdkId;
};

std::ostream &operator<<(std::ostream &out, const Type &type);

constexpr Type BOOL(1), CHAR(2), SIGNED_CHAR(3), UNSIGNED_CHAR(4), SHORT(5), UNSIGNED_SHORT(6), INT(7),
    UNSIGNED_INT(8), LONGLONG(9), UNSIGNED_LONGLONG(10), HALF(11), FLOAT(12);
// These have names but no tensor can hold them here.
constexpr Type LONG(13), UNSIGNED_LONG(14), QUARTER(15), QUARTER_METADATA(16);

template <class T> struct equivalent_device_type;
#define TESTSDK_EQUIVALENT(Host, device)                                                                     \
  template <> struct equivalent_device_type<Host> { const Type &value = device; }
TESTSDK_EQUIVALENT(bool, BOOL);
TESTSDK_EQUIVALENT(char, CHAR);
TESTSDK_EQUIVALENT(signed char, SIGNED_CHAR);
TESTSDK_EQUIVALENT(unsigned char, UNSIGNED_CHAR);
TESTSDK_EQUIVALENT(short, SHORT);
TESTSDK_EQUIVALENT(unsigned short, UNSIGNED_SHORT);
TESTSDK_EQUIVALENT(int, INT);
TESTSDK_EQUIVALENT(unsigned, UNSIGNED_INT);
TESTSDK_EQUIVALENT(long, LONG);
TESTSDK_EQUIVALENT(unsigned long, UNSIGNED_LONG);
TESTSDK_EQUIVALENT(long long, LONGLONG);
TESTSDK_EQUIVALENT(unsigned long long, UNSIGNED_LONGLONG);
TESTSDK_EQUIVALENT(float, FLOAT);
TESTSDK_EQUIVALENT(double, FLOAT);
#undef TESTSDK_EQUIVALENT

} // namespace poplar
