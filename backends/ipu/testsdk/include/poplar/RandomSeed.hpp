// The state of the tiles' random number generators, of shape [tiles, workers, 4].
#pragma once

#include <poplar/Graph.hpp>

namespace poplar {

Tensor getHwSeeds(Graph &graph, program::Sequence &prog, const DebugContext &debugContext = {});
void setHwSeeds(Graph &graph, const Tensor &hwSeeds, program::Sequence &prog,
                const DebugContext &debugContext = {});

} // namespace poplar
