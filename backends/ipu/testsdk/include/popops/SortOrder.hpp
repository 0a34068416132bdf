// The order of topK's results.
#pragma once

namespace popops {

enum class SortOrder { NONE, ASCENDING, DESCENDING };

} // namespace popops
