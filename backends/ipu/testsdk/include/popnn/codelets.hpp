// Loads the codelets that popnn needs.
#pragma once

#include <poplar/Graph.hpp>

namespace popnn {

void addCodelets(poplar::Graph &graph);

} // namespace popnn
