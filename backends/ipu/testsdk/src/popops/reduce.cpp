// Reductions and sorting.
#include "library.hpp"
#include <numeric>
#include <popops/Reduce.hpp>
#include <popops/TopK.hpp>

namespace popops {
using namespace testsdk;

namespace {

template <class T> T reduceRow(Operation op, const T *row, std::size_t width, T lowest, T highest) {
  T total = op == Operation::MAX   ? lowest
            : op == Operation::MIN ? highest
                                   : op == Operation::MUL || op == Operation::LOGICAL_AND;
  if (op == Operation::LOG_ADD) {
    const double top = reduceRow(Operation::MAX, row, width, lowest, highest);
    double sum = 0;
    for (std::size_t i = 0; i < width; ++i) sum += std::exp(row[i] - top);
    return std::isfinite(top) ? top + std::log(sum) : top;
  }
  for (const T *x = row; x != row + width; ++x) switch (op) {
    case Operation::ADD: total = plus(total, *x); break;
    case Operation::SQUARE_ADD: total = plus(total, times(*x, *x)); break;
    case Operation::MUL: total = times(total, *x); break;
    case Operation::MIN:
    case Operation::LOGICAL_AND: total = smaller(total, *x); break;
    default: total = larger(total, *x);
    }
  return total;
}

// The reduced axes come last. The ints are the operator, then whether to scale and to update.
template <class T> void reduceRows(Replica &r, const Step &s, T lowest, T highest) {
  const auto op = Operation(s.ints[0]);
  const auto in = r.read<T>(s.in[0]);
  auto out = r.read<T>(s.out[0]);
  const double scale = s.ints[1] ? r.read<double>(s.in[1])[0] : 0;
  for (std::size_t i = 0; i < out.size(); ++i) {
    const std::size_t width = in.size() / out.size();
    T terms[] = {reduceRow(op, in.data() + i * width, width, lowest, highest), out[i]};
    if (s.ints[1]) terms[0] = op == Operation::LOG_ADD ? terms[0] + scale : terms[0] * scale;
    out[i] = s.ints[2] ? reduceRow(op == Operation::LOG_ADD ? op : Operation::ADD, terms, 2, lowest, highest)
                       : terms[0];
  }
  r.write(s.out[0], out);
}

const Kernel reduceKernel("reduce", [](Replica &r, const Step &s) {
  const Type type = s.in[0].elementType();
  if (type.isFloatingPoint()) reduceRows<double>(r, s, -INFINITY, INFINITY);
  else reduceRows<Int>(r, s, type == INT ? INT32_MIN : 0, type == INT ? INT32_MAX : UINT32_MAX);
});

Shape keptShape(const Tensor &in, const Shape &dims) {
  for (std::size_t d : dims)
    if (d >= in.rank()) fail<poputil::poplibs_error>("popops::reduce: ", in, " has no dimension ", d);
  Shape shape;
  for (unsigned d = 0; d < in.rank(); ++d)
    if (!std::count(dims.begin(), dims.end(), d)) shape.push_back(in.dim(d));
  return shape;
}

program::Program reduceStep(const LibraryCall &call, const Tensor &in, const Tensor &out, const Shape &dims,
                            const ReduceParams &params, const OptionFlags &options) {
  call.options(options, "accumType.interTile accumType.inVertex");
  const Operation op = params.op;
  const Type type = in.elementType();
  if (op == Operation::LOGICAL_AND || op == Operation::LOGICAL_OR) call.requireType(type, {BOOL});
  else if (op == Operation::MIN || op == Operation::MAX)
    call.requireType(type, {FLOAT, HALF, INT, UNSIGNED_INT});
  else if (op == Operation::LOG_ADD) call.requireType(type, {FLOAT, HALF});
  else call.requireType(type, {FLOAT, HALF, INT});
  call.require(type == out.elementType() || (type.isFloatingPoint() && out.elementType().isFloatingPoint()),
               "cannot reduce ", in, " into ", out);
  call.require(product(keptShape(in, dims)) == out.numElements(), "the output ", out, " has the wrong size");
  call.require(!(params.useScale || params.update) || op == Operation::ADD || op == Operation::SQUARE_ADD ||
                   op == Operation::LOG_ADD,
               "only sums can scale or update");
  std::vector<unsigned> order;
  for (bool reduced : {false, true})
    for (unsigned d = 0; d < in.rank(); ++d)
      if ((std::count(dims.begin(), dims.end(), d) > 0) == reduced) order.push_back(d);
  std::vector<Tensor> inputs{in.dimShuffle(order)};
  if (params.useScale) {
    call.requireTensor(params.scale.flatten(), FLOAT, {1});
    inputs.push_back(params.scale);
  }
  if (params.update) inputs.push_back(out);
  return call.step("reduce", inputs, {out}, {Int(op), params.useScale, params.update});
}

// Unless the sort is stable, ties come out last first, and SortOrder::NONE gives the worst first.
const Kernel topKKernel("topK", [](Replica &r, const Step &s) {
  const bool largest = s.ints[0], stable = s.ints[2];
  const auto order = SortOrder(s.ints[1]);
  const std::size_t width = s.in[0].shape().back(), k = s.out[0].shape().back();
  const auto in = r.read<double>(s.in[0]);
  std::vector<double> values;
  std::vector<Int> indices;
  for (const double *row = in.data(); row != in.data() + in.size(); row += width) {
    std::vector<Int> picks(width);
    std::iota(picks.begin(), picks.end(), 0);
    const auto sort = [&](bool descending) {
      const auto below = [](double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
      std::sort(picks.begin(), picks.end(), [&](Int a, Int b) {
        if (below(row[a], row[b]) || below(row[b], row[a])) return below(row[a], row[b]) != descending;
        return stable ? a < b : a > b;
      });
    };
    sort(largest);
    picks.resize(k);
    sort(order == SortOrder::NONE ? !largest : order == SortOrder::DESCENDING);
    for (Int i : picks) {
      values.push_back(row[i]);
      indices.push_back(i);
    }
  }
  r.write(s.out[0], values);
  r.write(s.out[1], indices);
});

} // namespace

void reduceWithOutput(Graph &graph, const Tensor &in, const Tensor &out, const Shape &dims,
                      ReduceParams params, program::Sequence &prog, const DebugContext &debugContext,
                      const OptionFlags &options) {
  prog.add(reduceStep(LibraryCall(graph, "popops::reduce", debugContext, {in, out}), in, out, dims, params,
                      options));
}

// It takes two compute sets, so that leaving one out or swapping them shows.
void reduceWithOutput(Graph &graph, const Tensor &in, const Tensor &out, const Shape &dims,
                      ReduceParams params, std::vector<ComputeSet> &css, const DebugContext &debugContext,
                      const OptionFlags &options) {
  const LibraryCall call(graph, "popops::reduce", debugContext, {in, out});
  while (css.size() < 2) css.push_back(graph.addComputeSet(debugContext));
  const Tensor gathered = call.result(in.elementType(), in.shape());
  css[0].impl->body.push_back(call.step("copy", {in}, {gathered}).impl);
  css[1].impl->body.push_back(reduceStep(call, gathered, out, dims, params, options).impl);
}

Tensor reduce(Graph &graph, const Tensor &in, const Type &outType, const Shape &dims, ReduceParams params,
              program::Sequence &prog, const DebugContext &debugContext, const OptionFlags &options) {
  if (params.update) fail<poputil::poplibs_error>("popops::reduce cannot update: call reduceWithOutput");
  const Tensor out = allocate(graph, outType, keptShape(in, dims), debugContext);
  reduceWithOutput(graph, in, out, dims, params, prog, debugContext, options);
  return out;
}

Tensor reduce(Graph &graph, const Tensor &in, const Shape &dims, ReduceParams params, program::Sequence &prog,
              const DebugContext &debugContext, const OptionFlags &options) {
  return reduce(graph, in, in.elementType(), dims, params, prog, debugContext, options);
}

std::pair<Tensor, Tensor> topKWithPermutation(Graph &graph, program::Sequence &prog, const Tensor &t,
                                              const TopKParams &params, const DebugContext &debugContext) {
  const LibraryCall call(graph, "popops::topK", debugContext, {t});
  call.requireType(t.elementType(), {FLOAT, HALF, INT, UNSIGNED_INT});
  Shape shape = t.shape();
  call.require(!shape.empty() && shape.back() > 0 && params.k <= shape.back(), "cannot take ", params.k,
               " from each row of ", t);
  shape.back() = params.k;
  const Tensor values = call.result(t.elementType(), shape), indices = call.result(UNSIGNED_INT, shape);
  prog.add(
      call.step("topK", {t}, {values, indices}, {params.largest, Int(params.sortOrder), params.stableSort}));
  return {values, indices};
}

Tensor topK(Graph &graph, program::Sequence &prog, const Tensor &t, const TopKParams &params,
            const DebugContext &debugContext) {
  return topKWithPermutation(graph, prog, t, params, debugContext).first;
}

} // namespace popops
