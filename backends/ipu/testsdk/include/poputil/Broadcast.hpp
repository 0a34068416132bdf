// NumPy broadcasting, as views.
#pragma once

#include <poplar/Tensor.hpp>

namespace poputil {

void broadcastToMatch(poplar::Tensor &a, const std::vector<std::size_t> &shape);
void broadcastToMatch(poplar::Tensor &a, poplar::Tensor &b);

} // namespace poputil
