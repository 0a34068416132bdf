// Records that the graph has this library.
#include "core.hpp"
#include <popops/codelets.hpp>

void popops::addCodelets(poplar::Graph &graph) { graph.impl->design->libraries.insert("popops"); }
