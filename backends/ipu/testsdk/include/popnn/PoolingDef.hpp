// Kinds of pooling. AVG leaves padding out of its divisor.
#pragma once

namespace popnn {

enum class PoolingType { MAX, AVG, SUM };

} // namespace popnn
