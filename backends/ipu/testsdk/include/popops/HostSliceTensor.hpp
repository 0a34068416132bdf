// A layout that suits copies to and from the host.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

poplar::Tensor createHostTransferableTensor(poplar::Graph &graph, const poplar::Type &type,
                                            const std::vector<std::size_t> &shape, bool isRead,
                                            const poplar::DebugContext &debugContext = {});

} // namespace popops
