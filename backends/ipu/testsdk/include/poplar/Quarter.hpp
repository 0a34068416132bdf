// Declared for PopLibs' own headers. The double has no 8-bit floats.
#pragma once

namespace poplar {

class QuarterMetadata {
public:
  enum class Format { F152, F143 };
};

} // namespace poplar
