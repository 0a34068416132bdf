// Records that the graph has this library.
#include "core.hpp"
#include <popnn/codelets.hpp>

void popnn::addCodelets(poplar::Graph &graph) { graph.impl->design->libraries.insert("popnn"); }
