// Choosing IO tiles.
#pragma once

#include <poplar/Graph.hpp>

namespace gcl {

unsigned getMinIoTiles(const poplar::Graph &graph);
std::vector<unsigned> perIPUTiles(const poplar::Graph &graph, unsigned offset, unsigned count,
                                  bool sorted = true, bool tilePairs = true);

} // namespace gcl
