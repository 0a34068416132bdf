// Turns the class and field names that popc finds into the tables of codelet.hpp.
#pragma once

#include <poplar/Vertex.hpp>
#include <testsdk/codelet.hpp>
#include <type_traits>

namespace testsdk {

// Left undefined for field types that the double lacks, such as vectors of edges.
template <class T> struct SupportedFieldType;
#define TESTSDK_FIELD_TYPE(T)                                                                                \
  template <> struct SupportedFieldType<T> { static constexpr const char *name = #T; }
TESTSDK_FIELD_TYPE(bool);
TESTSDK_FIELD_TYPE(char);
TESTSDK_FIELD_TYPE(signed char);
TESTSDK_FIELD_TYPE(unsigned char);
TESTSDK_FIELD_TYPE(short);
TESTSDK_FIELD_TYPE(unsigned short);
TESTSDK_FIELD_TYPE(int);
TESTSDK_FIELD_TYPE(unsigned int);
TESTSDK_FIELD_TYPE(long long);
TESTSDK_FIELD_TYPE(unsigned long long);
TESTSDK_FIELD_TYPE(half);
TESTSDK_FIELD_TYPE(float);
#undef TESTSDK_FIELD_TYPE

template <class F> constexpr bool isRead = true;
template <class T> constexpr bool isRead<poplar::Output<T>> = false;
template <class F> constexpr bool isWritten = !isRead<F>;
template <class T> constexpr bool isWritten<poplar::InOut<T>> = true;

template <class V, class Declared, auto Member> VertexField describeField(const char *name) {
  using F = std::remove_const_t<Declared>;
  if constexpr (std::is_arithmetic_v<F> || std::is_same_v<F, half>) {
    return {name,
            SupportedFieldType<F>::name,
            false,
            false,
            true,
            false,
            [](void *vertex, void *data, std::size_t) {
              const_cast<F &>(static_cast<V *>(vertex)->*Member) = *static_cast<F *>(data);
            }};
  } else {
    using T = typename F::Element;
    return {name,
            SupportedFieldType<T>::name,
            true,
            F::isVector,
            isRead<F>,
            isWritten<F>,
            [](void *vertex, void *data, std::size_t count) {
              F &field = const_cast<F &>(static_cast<V *>(vertex)->*Member);
              field.implData = static_cast<T *>(data);
              field.implCount = count;
            }};
  }
}

template <class V, class... Args> bool computeVertex(V &vertex, Args... args) {
  if constexpr (std::is_void_v<decltype(vertex.compute(args...))>) return vertex.compute(args...), true;
  else return vertex.compute(args...);
}

// Vertices are never constructed, on the IPU or here: a const field leaves them no constructor.
template <class V> VertexClass describeClass(const char *name, const VertexField *fields) {
  const auto compute = [](void *p) {
    V &vertex = *static_cast<V *>(p);
    bool ok = true;
    if constexpr (std::is_base_of_v<poplar::MultiVertex, V>) {
      for (unsigned worker = 0; worker < V::numWorkers(); ++worker) ok &= computeVertex(vertex, worker);
    } else {
      ok = computeVertex(vertex);
    }
    return ok;
  };
  return {name, fields, [] { return ::operator new(sizeof(V)); }, compute,
          [](void *p) { ::operator delete(p); }};
}

} // namespace testsdk
