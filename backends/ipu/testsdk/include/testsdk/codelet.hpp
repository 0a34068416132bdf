// What a compiled codelet file tells the library. A .gp file is a shared object that exports
// `const VertexClass *testsdkVertices()`, an array that ends at a null name.
#pragma once

#include <cstddef>

namespace testsdk {

struct VertexField {
  const char *name, *type;
  bool isEdge, isVector, read, written;
  void (*bind)(void *vertex, void *data, std::size_t count);
};

struct VertexClass {
  const char *name;
  const VertexField *fields; // ends at a null name
  void *(*create)();
  bool (*compute)(void *vertex);
  void (*destroy)(void *vertex);
};

} // namespace testsdk
