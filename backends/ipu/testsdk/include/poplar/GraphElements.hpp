// Handles to compute sets, vertices and functions.
#pragma once

#include <memory>
#include <poplar/StringRef.hpp>

namespace testsdk {
struct Step;
}

namespace poplar {

struct ComputeSet {
  std::shared_ptr<testsdk::Step> impl;
};

struct Function {
  std::shared_ptr<testsdk::Step> impl;
};

enum class FunctionBufferMappingType { REMOTE };

struct FunctionBuffer {
  std::shared_ptr<testsdk::Step> impl;
};

struct FieldRef {
  std::shared_ptr<testsdk::Step> impl;
  std::string implField;
};

struct VertexRef {
  FieldRef operator[](StringRef field) const { return {impl, field}; }

  std::shared_ptr<testsdk::Step> impl;
};

} // namespace poplar
