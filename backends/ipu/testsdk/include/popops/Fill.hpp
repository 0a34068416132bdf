// Setting every element to one value.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

// Links only for float, double, int, unsigned and the two long longs, as in PopLibs.
template <class T>
void fill(poplar::Graph &graph, const poplar::Tensor &t, poplar::program::Sequence &prog, T fillValue,
          const poplar::DebugContext &debugContext = {});

} // namespace popops
