// Creating and setting tensors: fills, iota, padding and scaled additions.
#include "library.hpp"
#include <popops/Encoding.hpp>
#include <popops/Fill.hpp>
#include <popops/HostSliceTensor.hpp>
#include <popops/Pad.hpp>
#include <popops/ScaledAdd.hpp>
#include <popops/Zero.hpp>

namespace popops {
using namespace testsdk;

namespace {

template <class T> Tensor scalarOnTileZero(Graph &graph, const Type &type, T value) {
  const Tensor t = graph.addConstant(type, {}, value);
  graph.setTileMapping(t, 0);
  return t;
}

const Kernel iotaKernel("iota", [](Replica &r, const Step &s) {
  std::vector<Int> values(s.out[0].numElements());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = s.ints[0] + i;
  r.write(s.out[0], values);
});

void addIota(Graph &graph, const Tensor &t, const Type &type, Int start, program::Sequence &prog,
             const DebugContext &debugContext) {
  const LibraryCall call(graph, "popops::iota", debugContext, {t});
  call.require(t.elementType() == type, "the start is of type ", type, ", unlike ", t);
  prog.add(call.step("iota", {}, {t}, {start}));
}

template <class T> void scaledAdd(Replica &r, const Step &s) {
  auto a = r.read<T>(s.in[0]);
  const auto b = r.read<T>(s.in[2]);
  const T scaleA = r.read<T>(s.in[1])[0], scaleB = r.read<T>(s.in[3])[0];
  for (std::size_t i = 0; i < a.size(); ++i) a[i] = plus(times(scaleA, a[i]), times(scaleB, b[i]));
  r.write(s.out[0], a);
}

const Kernel scaledAddKernel("scaledAdd", [](Replica &r, const Step &s) {
  s.out[0].elementType().isFloatingPoint() ? scaledAdd<double>(r, s) : scaledAdd<Int>(r, s);
});

Type scaleType(const Tensor &t) { return t.elementType() == HALF ? FLOAT : t.elementType(); }

// `border(t, dim, count, isLower)` gives the padding of one side.
template <class Border>
Tensor padWith(Tensor t, const std::vector<std::ptrdiff_t> &lower, const std::vector<std::ptrdiff_t> &upper,
               Border border) {
  if (lower.size() != upper.size() || lower.size() > t.rank())
    fail<poputil::poplibs_error>("popops::pad: the padding does not match the rank of ", t);
  for (unsigned d = 0; d < lower.size(); ++d) {
    t = t.slice(std::max<std::ptrdiff_t>(-lower[d], 0), t.dim(d) + std::min<std::ptrdiff_t>(upper[d], 0), d);
    std::vector<Tensor> parts{t};
    if (lower[d] > 0) parts.insert(parts.begin(), border(t, d, lower[d], true));
    if (upper[d] > 0) parts.push_back(border(t, d, upper[d], false));
    t = concat(parts, d);
  }
  return t;
}

template <class T>
Tensor padWithValue(Graph &graph, const Tensor &t, const std::vector<std::ptrdiff_t> &lower,
                    const std::vector<std::ptrdiff_t> &upper, T value, padding::MappingMethod method) {
  const Tensor scalar = graph.addConstant(t.elementType(), {}, value, "padding");
  if (method != padding::MappingMethod::NONE) graph.setTileMapping(scalar, 0);
  return pad(graph, t, lower, upper, scalar, method);
}

} // namespace

template <class T>
void fill(Graph &graph, const Tensor &t, program::Sequence &prog, T fillValue,
          const DebugContext &debugContext) {
  const LibraryCall call(graph, "popops::fill", debugContext, {t});
  call.require(sizeOf(t.elementType()) != 2 || t.elementType() == HALF, "type ", t.elementType(),
               " is not supported");
  prog.add(
      call.step("copy", {broadcastTo(scalarOnTileZero(graph, t.elementType(), fillValue), t.shape())}, {t}));
}

template void fill(Graph &, const Tensor &, program::Sequence &, float, const DebugContext &);
template void fill(Graph &, const Tensor &, program::Sequence &, double, const DebugContext &);
template void fill(Graph &, const Tensor &, program::Sequence &, int, const DebugContext &);
template void fill(Graph &, const Tensor &, program::Sequence &, unsigned, const DebugContext &);
template void fill(Graph &, const Tensor &, program::Sequence &, long long, const DebugContext &);
template void fill(Graph &, const Tensor &, program::Sequence &, unsigned long long, const DebugContext &);

void zero(Graph &graph, const Tensor &t, program::Sequence &prog, const DebugContext &debugContext) {
  fill(graph, t, prog, 0, debugContext);
}

void iota(Graph &graph, const Tensor &t, unsigned startInteger, program::Sequence &prog,
          const DebugContext &debugContext) {
  addIota(graph, t, UNSIGNED_INT, startInteger, prog, debugContext);
}
void iota(Graph &graph, const Tensor &t, int startInteger, program::Sequence &prog,
          const DebugContext &debugContext) {
  addIota(graph, t, INT, startInteger, prog, debugContext);
}

void scaledAddTo(Graph &graph, Tensor A, Tensor scaleA, Tensor B, Tensor scaleB, program::Sequence &prog,
                 const DebugContext &debugContext, const OptionFlags &options) {
  const LibraryCall call(graph, "popops::scaledAddTo", debugContext, {A, B});
  call.options(options, "optimizeForSpeed scaleFloatToHalfTolerance");
  call.requireType(A.elementType(), {FLOAT, HALF, INT, UNSIGNED_INT});
  call.require(A.shape() == B.shape(), A, " and ", B, " differ in shape");
  call.require(scaleType(B) == scaleType(A) && scaleType(scaleB) == scaleType(A), "cannot add ", B, " times ",
               scaleB, " to ", A);
  call.require(scaleA.elementType() == scaleB.elementType() && scaleA.numElements() == 1 &&
                   scaleB.numElements() == 1,
               "the scales must be single elements of one type");
  prog.add(call.step("scaledAdd", {A, scaleA, B, scaleB}, {A}));
}

void scaledAddTo(Graph &graph, Tensor A, float scaleA, Tensor B, float scaleB, program::Sequence &prog,
                 const DebugContext &debugContext, const OptionFlags &options) {
  scaledAddTo(graph, A, scalarOnTileZero(graph, scaleType(A), scaleA), B,
              scalarOnTileZero(graph, scaleType(A), scaleB), prog, debugContext, options);
}

void scaledAddTo(Graph &graph, Tensor A, Tensor B, float scaleB, program::Sequence &prog,
                 const DebugContext &debugContext, const OptionFlags &options) {
  scaledAddTo(graph, A, 1.0f, B, scaleB, prog, debugContext, options);
}

void scaledAddTo(Graph &graph, Tensor A, Tensor B, Tensor scaleB, program::Sequence &prog,
                 const DebugContext &debugContext, const OptionFlags &options) {
  scaledAddTo(graph, A, scalarOnTileZero(graph, scaleB.elementType(), 1), B, scaleB, prog, debugContext,
              options);
}

Tensor pad(Graph &, const Tensor &t, const std::vector<std::ptrdiff_t> &paddingLower,
           const std::vector<std::ptrdiff_t> &paddingUpper, const Tensor &val, padding::MappingMethod) {
  if (val.numElements() != 1 || val.elementType() != t.elementType())
    fail<poputil::poplibs_error>("popops::pad: cannot pad ", t, " with ", val);
  return padWith(t, paddingLower, paddingUpper,
                 [&](const Tensor &inner, unsigned d, std::size_t count, bool) {
                   Shape shape = inner.shape();
                   shape[d] = count;
                   return broadcastTo(val.reshape({}), shape);
                 });
}

Tensor pad(Graph &graph, const Tensor &t, const std::vector<std::ptrdiff_t> &paddingLower,
           const std::vector<std::ptrdiff_t> &paddingUpper, float val, padding::MappingMethod mappingMethod) {
  return padWithValue(graph, t, paddingLower, paddingUpper, val, mappingMethod);
}

Tensor pad(Graph &graph, const Tensor &t, const std::vector<std::ptrdiff_t> &paddingLower,
           const std::vector<std::ptrdiff_t> &paddingUpper, int val, padding::MappingMethod mappingMethod) {
  return padWithValue(graph, t, paddingLower, paddingUpper, val, mappingMethod);
}

Tensor pad(const Tensor &t, const std::vector<std::ptrdiff_t> &paddingLower,
           const std::vector<std::ptrdiff_t> &paddingUpper, padding::Type type) {
  return padWith(t, paddingLower, paddingUpper,
                 [&](const Tensor &inner, unsigned d, std::size_t count, bool isLower) {
                   const Tensor fromEdge = isLower ? inner : inner.reverse(d);
                   if (type == padding::Type::EDGE) return fromEdge.slice(0, 1, d).broadcast(count, d);
                   const Tensor mirror = fromEdge.slice(1, count + 1, d);
                   return isLower ? mirror.reverse(d) : mirror;
                 });
}

Tensor createHostTransferableTensor(Graph &graph, const Type &type, const Shape &shape, bool,
                                    const DebugContext &debugContext) {
  return allocate(graph, type, shape, debugContext);
}

} // namespace popops
