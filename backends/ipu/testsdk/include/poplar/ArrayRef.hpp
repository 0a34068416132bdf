// A borrowed, read-only array.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <vector>

namespace poplar {

template <class T> class ArrayRef {
public:
  ArrayRef() = default;
  ArrayRef(const T *data, std::size_t size) : first(data), count(size) {}
  ArrayRef(const std::vector<T> &v) : ArrayRef(v.data(), v.size()) {}
  ArrayRef(const std::initializer_list<T> &list) : ArrayRef(list.begin(), list.size()) {}
  template <std::size_t N> ArrayRef(const std::array<T, N> &a) : ArrayRef(a.data(), N) {}

  const T *data() const { return first; }
  const T *begin() const { return first; }
  const T *end() const { return first + count; }
  std::size_t size() const { return count; }
  bool empty() const { return count == 0; }
  const T &operator[](std::size_t i) const { return first[i]; }

private:
  const T *first = nullptr;
  std::size_t count = 0;
};

} // namespace poplar
