// Seeding the tiles' generators. The double has no distributions.
#pragma once

#include <poplar/Graph.hpp>

namespace poprand {

void setSeed(poplar::Graph &graph, const poplar::Tensor &masterSeed, std::uint32_t seedModifier,
             poplar::program::Sequence &prog, const poplar::DebugContext &debugContext = {});

} // namespace poprand
