// The base classes and field types of codelets.
#pragma once

#include <cstddef>
#include <poplar/HalfFloat.hpp>
#include <stdexcept>

namespace poplar {

class Vertex {};

class MultiVertex {
public:
  static constexpr unsigned numWorkers() { return 6; }
};

enum class VectorLayout { SPAN, SHORT_SPAN, ONE_PTR, SCALED_PTR32, SCALED_PTR64, SCALED_PTR128, COMPACT_PTR };

template <class T, VectorLayout Layout = VectorLayout::SPAN, unsigned Align = 1, bool Interleaved = false>
class Vector;

} // namespace poplar

namespace testsdk {

// A field connected to one element.
template <class T, class Access> struct Edge {
  using Element = T;
  static constexpr bool isVector = false;
  Access &operator*() const { return *implData; }
  operator Access &() const { return *implData; }

  Access *implData;
  std::size_t implCount;
};

// A field connected to a row of elements.
template <class T, poplar::VectorLayout L, unsigned A, bool I, class Access>
struct Edge<poplar::Vector<T, L, A, I>, Access> {
  using Element = T;
  using Item = typename std::conditional<std::is_const<Access>::value, const T, T>::type;
  static constexpr bool isVector = true;
  unsigned size() const {
    static_assert(L == poplar::VectorLayout::SPAN || L == poplar::VectorLayout::SHORT_SPAN,
                  "this layout does not store a size");
    return implCount;
  }
  Item &operator[](std::size_t i) const {
    if (i >= implCount) throw std::out_of_range("index beyond the end of a field");
    return implData[i];
  }
  Item *data() const { return implData; }
  Item *begin() const { return implData; }
  Item *end() const { return implData + size(); }

  Item *implData;
  std::size_t implCount;
};

} // namespace testsdk

namespace poplar {

template <class T> struct Input : testsdk::Edge<T, const T> {};
template <class T> struct Output : testsdk::Edge<T, T> {};
template <class T> struct InOut : testsdk::Edge<T, T> {};

} // namespace poplar
