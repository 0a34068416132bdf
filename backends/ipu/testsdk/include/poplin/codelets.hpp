// Loads the codelets that poplin needs.
#pragma once

#include <poplar/Graph.hpp>

namespace poplin {

void addCodelets(poplar::Graph &graph);

} // namespace poplin
