// Records that the graph has this library.
#include "core.hpp"
#include <poprand/codelets.hpp>

void poprand::addCodelets(poplar::Graph &graph) { graph.impl->design->libraries.insert("poprand"); }
