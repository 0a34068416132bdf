// Records that the graph has this library.
#include "core.hpp"
#include <poplin/codelets.hpp>

void poplin::addCodelets(poplar::Graph &graph) { graph.impl->design->libraries.insert("poplin"); }
