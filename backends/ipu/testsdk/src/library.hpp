// The checks that every PopLibs call makes.
#pragma once

#include "kernel.hpp"
#include <poputil/exceptions.hpp>

namespace testsdk {

// NumPy broadcasting.
Shape commonShape(const std::vector<Tensor> &ts);
Tensor broadcastTo(Tensor t, const Shape &shape);

// One call of a library function, which is named with its namespace.
class LibraryCall {
public:
  // Requires the library's codelets, and operands that are mapped within the graph.
  LibraryCall(Graph &graph, std::string function, const DebugContext &debugContext,
              const std::vector<Tensor> &operands);

  template <class... Words> void require(bool ok, const Words &...words) const {
    if (!ok) fail<poputil::poplibs_error>(function, " \"", name, "\": ", words...);
  }
  void requireType(const Type &type, std::initializer_list<Type> supported) const;
  void requireTensor(const Tensor &t, const Type &type, const Shape &shape) const;
  Options options(const OptionFlags &flags, const std::string &known) const {
    return parseOptions(function, flags, known);
  }

  Tensor result(const Type &type, const Shape &shape) const { return allocate(graph, type, shape, name); }
  program::Program step(const char *op, std::vector<Tensor> in, std::vector<Tensor> out,
                        std::vector<Int> ints = {}, std::vector<double> reals = {}) const;

private:
  Graph &graph;
  std::string function, name;
};

} // namespace testsdk
