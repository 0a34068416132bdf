// Floating-point modes. The double honours esr and nanoo, and never traps.
#pragma once

#include <poplar/Graph.hpp>

namespace poplar {

struct FloatingPointBehaviour {
  bool inv = true, div0 = true, oflo = true, esr = true, nanoo = true;
  FloatingPointBehaviour() = default;
  FloatingPointBehaviour(bool inv, bool div0, bool oflo, bool esr, bool nanoo)
      : inv(inv), div0(div0), oflo(oflo), esr(esr), nanoo(nanoo) {}
};

void setFloatingPointBehaviour(Graph &graph, program::Sequence &prog, const FloatingPointBehaviour &behaviour,
                               const DebugContext &debugContext = {});
void setStochasticRounding(Graph &graph, program::Sequence &prog, bool behaviour,
                           const DebugContext &debugContext = {});

} // namespace poplar
