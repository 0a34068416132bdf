// A description of a host number type, by which templates hand numbers to the library.
#pragma once

#include <cstddef>
#include <type_traits>

namespace poplar {

struct TypeTraits {
  std::size_t size, align;
  bool isIntegral, isFloat, isSigned;

  template <class T> static constexpr bool isSimpleType() { return std::is_arithmetic<T>::value; }
  template <class T> static TypeTraits make() {
    static_assert(isSimpleType<T>(), "not a number type");
    return {sizeof(T), alignof(T), std::is_integral<T>::value, std::is_floating_point<T>::value,
            std::is_signed<T>::value};
  }
};

} // namespace poplar
