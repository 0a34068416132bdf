// Seeding every tile of a graph. The IPU Model ignores it.
#include "library.hpp"
#include <poprand/RandomGen.hpp>

namespace poprand {
using namespace testsdk;

namespace {

// The ints are the modifier, then the tiles.
const Kernel seedKernel("setSeed", [](Replica &r, const Step &s) {
  if (!r.isHardware()) return;
  const auto seed = r.read<Int>(s.in[0]);
  const Int perTile = r.design.store->target.getNumWorkerContexts() * 4;
  std::uint64_t state = (std::uint64_t(seed[1]) << 32 | seed[0]) + s.ints[0] * 0x9e3779b97f4a7c15u;
  for (std::size_t i = 1; i < s.ints.size(); ++i)
    for (Int word = 0; word < perTile; ++word) {
      state = state * 6364136223846793005u + 1442695040888963407u;
      r.seeds()[s.ints[i] * perTile + word] = state >> 32;
    }
});

} // namespace

void setSeed(Graph &graph, const Tensor &masterSeed, std::uint32_t seedModifier, program::Sequence &prog,
             const DebugContext &debugContext) {
  const LibraryCall call(graph, "poprand::setSeed", debugContext, {});
  call.requireTensor(masterSeed, UNSIGNED_INT, {2});
  std::vector<Int> ints{seedModifier};
  ints.insert(ints.end(), graph.impl->tiles.begin(), graph.impl->tiles.end());
  prog.add(call.step("setSeed", {masterSeed}, {}, ints));
}

} // namespace poprand
