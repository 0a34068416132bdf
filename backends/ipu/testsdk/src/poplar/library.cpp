// The checks that every PopLibs call makes.
#include "library.hpp"

namespace testsdk {

Shape commonShape(const std::vector<Tensor> &ts) {
  Shape shape;
  for (const Tensor &t : ts) {
    if (t.rank() > shape.size()) shape.insert(shape.begin(), t.rank() - shape.size(), 1);
    for (unsigned d = 0; d < t.rank(); ++d)
      if (t.dim(d) != 1) shape[shape.size() - t.rank() + d] = t.dim(d);
  }
  return shape;
}

Tensor broadcastTo(Tensor t, const Shape &shape) {
  if (t.rank() < shape.size()) t = t.reshapePartial(0, 0, Shape(shape.size() - t.rank(), 1));
  for (unsigned d = shape.size(); d-- > 0;)
    if (t.dim(d) == 1 && shape[d] != 1) t = t.broadcast(shape[d], d);
  if (t.shape() != shape) fail<poputil::poplibs_error>("cannot broadcast ", t, " to ", shape);
  return t;
}

LibraryCall::LibraryCall(Graph &graph, std::string qualifiedName, const DebugContext &debugContext,
                         const std::vector<Tensor> &operands)
    : graph(graph), function(std::move(qualifiedName)), name(debugContext.getPathName()) {
  // Each library is built on popops, and popnn on poplin too. gcl loads what it needs.
  const std::string own = function.substr(0, function.find(':'));
  for (const std::string &library : {own, std::string("popops"), own == "popnn" ? "poplin" : own})
    if (own != "gcl" && !graph.impl->design->libraries.count(library))
      fail<unknown_vertex_type>(function, " uses unknown vertex types: call ", library,
                                "::addCodelets first");
  for (const Tensor &t : operands) {
    require(viewOf(t).store == graph.impl->design->store, t, " belongs to another graph");
    forEachPiece(t, [&](Int first, Int, int tile) {
      if (tile == noTile)
        fail<invalid_tile_mapping>(function, " \"", name, "\": element ", first, " of ", t,
                                   " is not mapped to a tile");
      if (graph.impl->localTiles[tile] == noTile)
        fail<invalid_tile_mapping>(function, " \"", name, "\": ", t, " lies on tile ", tile,
                                   ", outside this virtual graph");
    });
  }
}

void LibraryCall::requireType(const Type &type, std::initializer_list<Type> supported) const {
  require(isOneOf(type, supported), "type ", type, " is not supported");
}

void LibraryCall::requireTensor(const Tensor &t, const Type &type, const Shape &shape) const {
  require(t.elementType() == type && t.shape() == shape, "expected ", type, shape, " but got ", t);
}

program::Program LibraryCall::step(const char *op, std::vector<Tensor> in, std::vector<Tensor> out,
                                   std::vector<Int> ints, std::vector<double> reals) const {
  for (const Tensor &t : out)
    require(t.isParallelWriteable(), t, " cannot be written in parallel: it has aliases or constants");
  return makeProgram({op, name, std::move(in), std::move(out), std::move(ints), std::move(reals), "", {}});
}

} // namespace testsdk
