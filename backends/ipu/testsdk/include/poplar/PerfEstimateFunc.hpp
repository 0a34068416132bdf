// Estimates of a vertex's cost.
#pragma once

#include <cstdint>
#include <functional>
#include <poplar/Target.hpp>
#include <poplar/VertexIntrospector.hpp>

namespace poplar {

struct VertexPerfEstimate {
  std::uint64_t cycles, flops;
  VertexPerfEstimate(std::uint64_t cycles = 0, std::uint64_t flops = 0) : cycles(cycles), flops(flops) {}
};

using PerfEstimateFunc = std::function<VertexPerfEstimate(const VertexIntrospector &, const Target &)>;

} // namespace poplar
