// Cycle counters. Each result is two unsigned words, the low one first.
#pragma once

#include <poplar/Graph.hpp>

namespace poplar {

Tensor cycleCount(Graph &graph, program::Sequence &prog, unsigned tile, SyncType syncType,
                  const DebugContext &debugContext = {});
Tensor cycleStamp(Graph &graph, program::Sequence &prog, unsigned tile, SyncType syncType,
                  const DebugContext &debugContext = {});

} // namespace poplar
