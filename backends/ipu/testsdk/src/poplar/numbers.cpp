// Element types and their encodings.
#include "core.hpp"
#include <limits>
#include <ostream>
#include <poplar/TypeConversion.hpp>
#include <testsdk/half.hpp>

namespace testsdk {
namespace {

// Indexed by Type::testsdkId. A size of 0 marks a type that no tensor can hold.
constexpr struct {
  const char *name;
  std::size_t size;
} typeTable[] = {{"(none)", 0},
                 {"bool", 1},
                 {"char", 1},
                 {"signed char", 1},
                 {"unsigned char", 1},
                 {"short", 2},
                 {"unsigned short", 2},
                 {"int", 4},
                 {"unsigned int", 4},
                 {"long long", 8},
                 {"unsigned long long", 8},
                 {"half", 2},
                 {"float", 4},
                 {"long", 0},
                 {"unsigned long", 0},
                 {"quarter", 0},
                 {"quarter metadata", 0}};

template <class To, class From> To convert(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(x)) return 0;
    if (x <= From(Limits::min())) return Limits::min();
    if (x >= From(Limits::max())) return Limits::max();
  }
  return static_cast<To>(x);
}

// Calls f with a value of the host type that stores an element.
template <class F> void withHostType(const Type &type, F f) {
  if (type == FLOAT) f(float());
  else if (type == INT) f(std::int32_t());
  else if (type == UNSIGNED_INT) f(std::uint32_t());
  else if (type == CHAR || type == SIGNED_CHAR) f(std::int8_t());
  else if (sizeOf(type) == 1) f(std::uint8_t());
  else if (type == SHORT) f(std::int16_t());
  else if (sizeOf(type) == 2) f(std::uint16_t());
  else f(Int());
}

Type integerType(const TypeTraits &traits) {
  switch (traits.size) {
  case 1: return traits.isSigned ? SIGNED_CHAR : UNSIGNED_CHAR;
  case 2: return traits.isSigned ? SHORT : UNSIGNED_SHORT;
  case 4: return traits.isSigned ? INT : UNSIGNED_INT;
  default: return LONGLONG;
  }
}

} // namespace

std::size_t sizeOf(const Type &type) {
  const std::size_t size = typeTable[type.testsdkId].size;
  if (size == 0) fail<type_error>("tensors of type ", type, " are not supported");
  return size;
}

Type typeNamed(const std::string &name) {
  for (unsigned id = 0; id < std::size(typeTable); ++id)
    if (name == typeTable[id].name) return Type(id);
  fail<type_error>("unknown type ", name);
}

bool isOneOf(const Type &type, std::initializer_list<Type> types) {
  return std::find(types.begin(), types.end(), type) != types.end();
}

template <class T> std::vector<T> decode(const Type &type, const Bytes &bytes) {
  std::vector<T> values(bytes.size() / sizeOf(type));
  withHostType(type, [&](auto x) {
    const char *p = bytes.data();
    for (T &value : values) {
      std::memcpy(&x, p, sizeof x);
      p += sizeof x;
      value = type == HALF ? convert<T>(halfValue(x)) : type == BOOL ? T(x != 0) : convert<T>(x);
    }
  });
  return values;
}

template <class T> Bytes encode(const Type &type, const std::vector<T> &values) {
  Bytes bytes(values.size() * sizeOf(type));
  withHostType(type, [&](auto x) {
    using Host = decltype(x);
    char *p = bytes.data();
    for (T value : values) {
      x = type == HALF ? Host(halfBits(value)) : type == BOOL ? Host(value != 0) : convert<Host>(value);
      std::memcpy(p, &x, sizeof x);
      p += sizeof x;
    }
  });
  return bytes;
}

template std::vector<double> decode(const Type &, const Bytes &);
template std::vector<Int> decode(const Type &, const Bytes &);
template Bytes encode(const Type &, const std::vector<double> &);
template Bytes encode(const Type &, const std::vector<Int> &);

Bytes encodeNumbers(const Type &type, const Numbers &numbers) {
  if (numbers.traits.isFloat && numbers.traits.size == sizeof(double)) {
    const auto *first = static_cast<const double *>(numbers.data);
    return encode(type, std::vector<double>(first, first + numbers.count));
  }
  const auto *first = static_cast<const char *>(numbers.data);
  const Bytes bytes(first, first + numbers.count * numbers.traits.size);
  if (numbers.traits.isFloat) return encode(type, decode<double>(FLOAT, bytes));
  return encode(type, decode<Int>(integerType(numbers.traits), bytes));
}

} // namespace testsdk

namespace poplar {
using namespace testsdk;

bool Type::isFloatingPoint() const { return *this == FLOAT || *this == HALF; }
StringRef Type::toString() const { return typeTable[testsdkId].name; }
std::ostream &operator<<(std::ostream &out, const Type &type) { return out << std::string(type.toString()); }

std::size_t Target::getTypeSize(const Type &type) const {
  return sizeOf(type == HALF && impl.wideHalf ? FLOAT : type);
}

void convertToDeviceType(const Type &type, ArrayRef<float> src, void *dst) {
  const Bytes bytes = encodeNumbers(type, {src.data(), src.size()});
  std::copy(bytes.begin(), bytes.end(), static_cast<char *>(dst));
}

void convertFromDeviceType(const Type &type, const void *src, std::vector<float> &dst) {
  const auto *first = static_cast<const char *>(src);
  const auto values = decode<double>(type, Bytes(first, first + dst.size() * sizeOf(type)));
  std::copy(values.begin(), values.end(), dst.begin());
}

void copyFloatToDeviceHalf(const Target &target, const float *src, void *dst, std::size_t numElements) {
  convertToDeviceType(target.impl.wideHalf ? FLOAT : HALF, {src, numElements}, dst);
}

void copyDeviceHalfToFloat(const Target &target, const void *src, float *dst, std::size_t numElements) {
  std::vector<float> values(numElements);
  convertFromDeviceType(target.impl.wideHalf ? FLOAT : HALF, src, values);
  std::copy(values.begin(), values.end(), dst);
}

} // namespace poplar
