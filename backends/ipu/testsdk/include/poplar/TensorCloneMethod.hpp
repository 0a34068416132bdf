// How Graph::clone treats order and repeated elements.
#pragma once

namespace poplar {

enum class TensorCloneMethod { PRESERVE_ORDER_AND_ALIASES, CREATE_NEW_ORDER, PRESERVE_ORDER_UNLESS_ALIASES };

} // namespace poplar
