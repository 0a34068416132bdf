// Cycle counters, seeds and floating-point modes. Only hardware has them.
#include "kernel.hpp"
#include <poplar/CSRFunctions.hpp>
#include <poplar/CycleCount.hpp>
#include <poplar/RandomSeed.hpp>

namespace testsdk {
namespace {

Shape seedShape(const Graph &graph) {
  return {graph.getTarget().getNumTiles(), graph.getTarget().getNumWorkerContexts(), 4};
}

Step seedStep(const char *op, const Graph &graph, const DebugContext &debugContext) {
  return {
      op, debugContext.getPathName(), {}, {}, {graph.impl->tiles.begin(), graph.impl->tiles.end()}, {}, "",
      {}};
}

// The positions in Replica::seeds of the words of the step's tiles.
std::vector<Int> seedPositions(const Replica &r, const Step &s) {
  const Int perTile = r.design.store->target.getNumWorkerContexts() * 4;
  std::vector<Int> positions;
  for (Int tile : s.ints)
    for (Int i = 0; i < perTile; ++i) positions.push_back(tile * perTile + i);
  return positions;
}

const Kernel getSeedsKernel("getSeeds", [](Replica &r, const Step &s) {
  std::vector<Int> words = seedPositions(r, s);
  for (Int &word : words) word = r.seeds()[word];
  r.write(s.out[0], words);
});

const Kernel setSeedsKernel("setSeeds", [](Replica &r, const Step &s) {
  if (!r.isHardware()) return;
  const auto positions = seedPositions(r, s), words = r.read<Int>(s.in[0]);
  for (std::size_t i = 0; i < words.size(); ++i) r.seeds()[positions[i]] = words[i];
});

// Given an earlier stamp, it writes the cycles since then.
const Kernel stampKernel("stamp", [](Replica &r, const Step &s) {
  std::uint64_t cycles = r.isHardware() ? r.cycles : 0;
  if (!s.in.empty()) {
    const auto start = r.read<Int>(s.in[0]);
    cycles -= start[0] + (start[1] << 32);
  }
  r.write(s.out[0], std::vector<Int>{Int(cycles & 0xffffffff), Int(cycles >> 32)});
});

const Kernel modesKernel("modes", [](Replica &r, const Step &s) {
  if (!r.isHardware()) return;
  r.stochasticRounding = s.ints[0];
  if (s.ints.size() > 1) r.nanOnOverflow = s.ints[1];
});

} // namespace
} // namespace testsdk

namespace poplar {
using namespace testsdk;

Tensor cycleStamp(Graph &graph, program::Sequence &prog, unsigned tile, SyncType,
                  const DebugContext &debugContext) {
  const Tensor stamp = graph.addVariable(UNSIGNED_INT, {2}, debugContext);
  graph.setTileMapping(stamp, tile);
  prog.add(makeProgram({"stamp", debugContext.getPathName(), {}, {stamp}, {}, {}, "", {}}));
  return stamp;
}

Tensor cycleCount(Graph &graph, program::Sequence &prog, unsigned tile, SyncType syncType,
                  const DebugContext &debugContext) {
  program::Sequence timed;
  const Tensor count = cycleStamp(graph, timed, tile, syncType, debugContext);
  timed.add(prog);
  timed.add(makeProgram({"stamp", debugContext.getPathName(), {count}, {count}, {}, {}, "", {}}));
  prog = timed;
  return count;
}

Tensor getHwSeeds(Graph &graph, program::Sequence &prog, const DebugContext &debugContext) {
  Step step = seedStep("getSeeds", graph, debugContext);
  const Tensor seeds =
      graph.addVariable(UNSIGNED_INT, seedShape(graph), VariableMappingMethod::LINEAR, debugContext);
  step.out = {seeds};
  prog.add(makeProgram(step));
  return seeds;
}

void setHwSeeds(Graph &graph, const Tensor &hwSeeds, program::Sequence &prog,
                const DebugContext &debugContext) {
  if (hwSeeds.elementType() != UNSIGNED_INT || hwSeeds.shape() != seedShape(graph))
    fail("setHwSeeds needs unsigned int", seedShape(graph), ", not ", hwSeeds);
  Step step = seedStep("setSeeds", graph, debugContext);
  step.in = {hwSeeds};
  prog.add(makeProgram(step));
}

void setFloatingPointBehaviour(Graph &, program::Sequence &prog, const FloatingPointBehaviour &behaviour,
                               const DebugContext &debugContext) {
  prog.add(makeProgram(
      {"modes", debugContext.getPathName(), {}, {}, {behaviour.esr, behaviour.nanoo}, {}, "", {}}));
}

void setStochasticRounding(Graph &, program::Sequence &prog, bool behaviour,
                           const DebugContext &debugContext) {
  prog.add(makeProgram({"modes", debugContext.getPathName(), {}, {}, {behaviour}, {}, "", {}}));
}

} // namespace poplar
