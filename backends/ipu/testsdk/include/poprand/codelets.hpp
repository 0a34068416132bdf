// Loads the codelets that poprand needs.
#pragma once

#include <poplar/Graph.hpp>

namespace poprand {

void addCodelets(poplar::Graph &graph);

} // namespace poprand
