// Which tile holds each element.
#include "core.hpp"

namespace testsdk {
namespace {

void extend(std::vector<Span> &spans, Int end, int tile) {
  if (!spans.empty() && spans.back().tile == tile) spans.back().end = end;
  else spans.push_back({end, tile});
}

int topLevelTile(const Scope &scope, std::size_t tile) {
  if (tile >= scope.tiles.size())
    fail<invalid_tile_mapping>("tile ", tile, " is outside this graph of ", scope.tiles.size(), " tiles");
  return scope.tiles[tile];
}

} // namespace

// Placements are applied only when someone asks, because they come in long bursts.
const std::vector<Span> &Variable::spans() {
  if (settled.empty() && size > 0) settled.push_back({size, noTile});
  if (pending.empty()) return settled;
  std::vector<Span> fresh;
  Int covered = 0;
  for (const auto &[run, tile] : pending) {
    if (run.start != covered || run.stride != 1) {
      covered = -1;
      break;
    }
    extend(fresh, covered += run.count, tile);
  }
  if (covered != size) {
    std::vector<int> tiles;
    for (const Span &span : settled) tiles.resize(span.end, span.tile);
    for (const auto &[run, tile] : pending)
      for (Int i = 0; i < run.count; ++i) tiles[run.start + i * run.stride] = tile;
    fresh.clear();
    for (Int i = 0; i < size; ++i) extend(fresh, i + 1, tiles[i]);
  }
  pending = decltype(pending)();
  return settled = std::move(fresh);
}

void forEachPiece(const Tensor &t, const std::function<void(Int, Int, int)> &f) {
  const View &view = viewOf(t);
  Int first = 0;
  for (Run run : view.runs) {
    const auto &spans = view.store->variables[run.variable].spans();
    while (run.count > 0) {
      const auto span =
          std::partition_point(spans.begin(), spans.end(), [&](const Span &s) { return s.end <= run.start; });
      const Int room = run.stride > 0    ? (span->end - 1 - run.start) / run.stride + 1
                       : run.stride == 0 ? run.count
                                         : 1;
      const Int count = std::min(room, run.count);
      f(first, count, span->tile);
      first += count;
      run.start += count * run.stride;
      run.count -= count;
    }
  }
}

void placeTensor(const Tensor &t, const std::vector<Span> &spans) {
  const View &view = viewOf(t);
  auto span = spans.begin();
  Int at = 0;
  for (Run run : view.runs)
    while (run.count > 0) {
      while (span->end <= at) ++span;
      const Int count = std::min(run.count, span->end - at);
      view.store->variables[run.variable].place({run.variable, run.start, count, run.stride}, span->tile);
      at += count;
      run.start += count * run.stride;
      run.count -= count;
    }
}

void spread(Graph &graph, const Tensor &t, Int minPerTile, Int grain, std::size_t firstTile) {
  if (grain == 0) fail<invalid_tile_mapping>("the grain size must be positive");
  const auto &tiles = graph.impl->tiles;
  const Int size = t.numElements(), even = (size + tiles.size() - 1) / tiles.size();
  const Int perTile = (std::max(even, minPerTile) + grain - 1) / grain * grain;
  std::vector<Span> spans;
  for (Int at = 0; at < size; at += perTile)
    spans.push_back({at + perTile, tiles[(firstTile + spans.size()) % tiles.size()]});
  placeTensor(t, spans);
}

Tensor allocate(Graph &graph, const Type &type, const Shape &shape, const DebugContext &debugContext) {
  const Tensor t = graph.addVariable(type, shape, debugContext);
  // Successive results start on scattered tiles, or every small one would land on tile 0.
  spread(graph, t, 256, 4, t.impl->store->variables.size() * 613);
  return t;
}

} // namespace testsdk

namespace poplar {
using namespace testsdk;

void Graph::setTileMapping(const Tensor &t, unsigned tileNum) {
  placeTensor(t, {{Int(t.numElements()), topLevelTile(*impl, tileNum)}});
}

void Graph::setTileMapping(VertexRef v, unsigned tileNum) { v.impl->ints[0] = topLevelTile(*impl, tileNum); }

void Graph::setTileMapping(const Tensor &t, const TileToTensorMapping &mapping) {
  const Tensor flat = t.flatten();
  for (std::size_t tile = 0; tile < mapping.size(); ++tile)
    for (const Interval &region : mapping[tile]) setTileMapping(flat.slice(region), tile);
}

Graph::TileToTensorMapping Graph::getTileMapping(const Tensor &t, bool requireComplete) const {
  TileToTensorMapping mapping(impl->tiles.size());
  forEachPiece(t, [&](Int first, Int count, int tile) {
    if (tile == noTile || impl->localTiles[tile] == noTile) {
      if (requireComplete)
        fail<invalid_tile_mapping>("element ", first, " of ", t, " is not mapped to a tile of this graph");
      return;
    }
    auto &regions = mapping[impl->localTiles[tile]];
    if (!regions.empty() && Int(regions.back().end()) == first)
      regions.back() = {regions.back().begin(), std::size_t(first + count)};
    else regions.emplace_back(first, first + count);
  });
  return mapping;
}

Tensor Graph::clone(const Tensor &t, const DebugContext &debugContext, TensorCloneMethod method) {
  return clone(t.elementType(), t, debugContext, method);
}

Tensor Graph::clone(const Type &type, const Tensor &t, const DebugContext &debugContext,
                    TensorCloneMethod method) {
  if (method == TensorCloneMethod::PRESERVE_ORDER_AND_ALIASES && t.containsAliases()) {
    // Cloning whole variables keeps the aliases.
    View view = viewOf(t);
    std::map<Int, Int> clones;
    for (Run &run : view.runs) {
      if (!clones.count(run.variable)) {
        Variable &source = view.store->variables[run.variable];
        const Tensor copy = addVariable(type, {std::size_t(source.size)}, debugContext);
        placeTensor(copy, source.spans());
        clones[run.variable] = copy.impl->runs[0].variable;
      }
      run.variable = clones[run.variable];
    }
    view.type = type;
    return makeTensor(std::move(view));
  }
  std::vector<Span> spans;
  forEachPiece(t, [&](Int first, Int count, int tile) { extend(spans, first + count, tile); });
  const Tensor copy = addVariable(type, t.shape(), debugContext);
  placeTensor(copy, spans);
  return copy;
}

} // namespace poplar
