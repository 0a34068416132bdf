// Activations and their gradients. Softmax is over the last axis.
#pragma once

#include <poplar/Graph.hpp>
#include <popnn/NonLinearityDef.hpp>

namespace popnn {

poplar::Tensor nonLinearity(poplar::Graph &graph, NonLinearityType type, poplar::Tensor t,
                            poplar::program::Sequence &prog, const poplar::DebugContext &debugContext = {});
void nonLinearityInPlace(poplar::Graph &graph, NonLinearityType type, poplar::Tensor t,
                         poplar::program::Sequence &prog, const poplar::DebugContext &debugContext = {});
// `act` is the forward output, but the input for the GELUs, swish and hard sigmoid.
poplar::Tensor nonLinearityInputGradient(poplar::Graph &graph, NonLinearityType type, poplar::Tensor act,
                                         poplar::Tensor outGradient, poplar::program::Sequence &prog,
                                         const poplar::DebugContext &debugContext = {});

} // namespace popnn
