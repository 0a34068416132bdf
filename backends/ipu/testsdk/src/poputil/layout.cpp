// Tile mappings, copies between IPUs and broadcasting.
#include "library.hpp"
#include <poputil/Broadcast.hpp>
#include <poputil/TileMapping.hpp>
#include <poputil/Util.hpp>

namespace poputil {
using namespace testsdk;

void mapTensorLinearly(Graph &graph, const Tensor &t, unsigned minElementsPerTile, unsigned grainSize) {
  spread(graph, t, minElementsPerTile, grainSize, 0);
}

void mapTensorLinearly(Graph &graph, const Tensor &t) {
  const Target &target = graph.getTarget();
  mapTensorLinearly(graph, t, 128 / target.getTypeSize(t.elementType()),
                    target.getVectorWidth(t.elementType()));
}

Tensor cloneToIpu(Graph &graph, const Tensor &t, unsigned dstIPU, const DebugContext &debugContext,
                  TensorCloneMethod method) {
  const Target &target = graph.getTarget();
  if (dstIPU >= target.getNumIPUs())
    fail<poplibs_error>("there is no IPU ", dstIPU, " in this graph of ", target.getNumIPUs(),
                        ": pass the top-level graph");
  const auto source = graph.getTileMapping(t);
  Graph::TileToTensorMapping moved(source.size());
  for (std::size_t tile = 0; tile < source.size(); ++tile) {
    auto &regions = moved[dstIPU * target.getTilesPerIPU() + tile % target.getTilesPerIPU()];
    regions.insert(regions.end(), source[tile].begin(), source[tile].end());
  }
  const Tensor copy = graph.clone(t, debugContext, method);
  graph.setTileMapping(copy, moved);
  return copy;
}

namespace {

// Flattens both, keeping one of each set of aliases in `dst`.
void dropAliases(Tensor &src, Tensor &dst) {
  src = src.flatten();
  dst = dst.flatten();
  if (!dst.containsAliases()) return;
  const auto elements = [](const Tensor &t) {
    std::vector<Run> single;
    for (const Run &run : t.impl->runs)
      for (Int i = 0; i < run.count; ++i) single.push_back({run.variable, run.start + i * run.stride, 1, 1});
    return single;
  };
  const auto from = elements(src), to = elements(dst);
  View source{src.impl->store, src.elementType(), {}, {}}, target = source;
  std::set<std::pair<Int, Int>> seen;
  for (std::size_t i = 0; i < to.size(); ++i)
    if (seen.emplace(to[i].variable, to[i].start).second) {
      appendRun(source.runs, from[i]);
      appendRun(target.runs, to[i]);
    }
  source.shape = target.shape = {seen.size()};
  src = makeTensor(source);
  dst = makeTensor(target);
}

Tensor filled(Tensor src, const Tensor &copy, program::Sequence &prog, const DebugContext &debugContext) {
  Tensor dst = copy;
  dropAliases(src, dst);
  prog.add(program::Copy(src, dst, false, debugContext));
  return copy;
}

} // namespace

Tensor createIpuCopy(Graph &graph, const Tensor &t, unsigned dstIpu, Tensor &copySrc, Tensor &copyDst,
                     const DebugContext &debugContext, TensorCloneMethod method) {
  const Tensor copy = cloneToIpu(graph, t, dstIpu, debugContext, method);
  dropAliases(copySrc = t, copyDst = copy);
  return copy;
}

Tensor copyToIpu(Graph &graph, const Tensor &t, program::Sequence &prog, unsigned dstIPU,
                 const DebugContext &debugContext, TensorCloneMethod method) {
  return filled(t, cloneToIpu(graph, t, dstIPU, debugContext, method), prog, debugContext);
}

Tensor duplicate(Graph &graph, const Tensor &in, program::Sequence &prog, const DebugContext &debugContext,
                 TensorCloneMethod method) {
  return filled(in, graph.clone(in, debugContext, method), prog, debugContext);
}

void broadcastToMatch(Tensor &a, const Shape &shape) { a = broadcastTo(a, shape); }

void broadcastToMatch(Tensor &a, Tensor &b) {
  const Shape shape = commonShape({a, b});
  a = broadcastTo(a, shape);
  b = broadcastTo(b, shape);
}

} // namespace poputil
