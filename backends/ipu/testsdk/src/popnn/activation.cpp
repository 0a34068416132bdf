// Activations, softmax, and the position of a row's extreme.
#include "library.hpp"
#include <popnn/LogSoftmax.hpp>
#include <popnn/Loss.hpp>
#include <popnn/NonLinearity.hpp>

namespace popnn {
using namespace testsdk;

namespace {

using Kind = NonLinearityType;

bool isSoftmax(Kind kind) { return kind == Kind::SOFTMAX || kind == Kind::SOFTMAX_STABLE; }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double normalCdf(double x) { return std::erfc(-x * M_SQRT1_2) / 2; }
constexpr double rootTwoOverPi = M_2_SQRTPI * M_SQRT1_2, geluCubic = 0.044715;
double geluTanh(double x) { return std::tanh(rootTwoOverPi * (x + geluCubic * x * x * x)); }

double activate(Kind kind, double x) {
  switch (kind) {
  case Kind::SIGMOID: return logistic(x);
  case Kind::HARD_SIGMOID: return smaller(larger(0.2 * x + 0.5, 0.0), 1.0);
  case Kind::RELU: return larger(x, 0.0);
  case Kind::TANH: return std::tanh(x);
  case Kind::GELU: return x / 2 * (1 + geluTanh(x));
  case Kind::GELU_ERF: return x * normalCdf(x);
  default: return x * logistic(x);
  }
}

double slope(Kind kind, double a) {
  switch (kind) {
  case Kind::SIGMOID: return a * (1 - a);
  case Kind::HARD_SIGMOID: return std::fabs(a) <= 2.5 ? 0.2 : 0;
  case Kind::RELU: return a > 0;
  case Kind::TANH: return 1 - a * a;
  case Kind::GELU:
    return (1 + geluTanh(a)) / 2 * (1 + a * (1 - geluTanh(a)) * rootTwoOverPi * (1 + 3 * geluCubic * a * a));
  case Kind::GELU_ERF: return normalCdf(a) + a * std::exp(-a * a / 2) * rootTwoOverPi / 2;
  default: return logistic(a) * (1 + a * (1 - logistic(a)));
  }
}

// The ints are the kind, and whether to take the logarithm of a softmax.
const Kernel activationKernel("activation", [](Replica &r, const Step &s) {
  const auto kind = Kind(s.ints[0]);
  auto x = r.read<double>(s.in[0]);
  if (!isSoftmax(kind))
    for (double &value : x) value = activate(kind, value);
  const std::size_t width = isSoftmax(kind) ? s.in[0].shape().back() : 0;
  for (double *row = x.data(); width && row != x.data() + x.size(); row += width) {
    const double shift = kind == Kind::SOFTMAX ? 0 : *std::max_element(row, row + width);
    std::vector<double> powers(width);
    for (std::size_t i = 0; i < width; ++i) powers[i] = std::exp(row[i] - shift);
    if (kind == Kind::SOFTMAX) r.round(s.in[0].elementType(), powers);
    double sum = 0;
    for (double power : powers) sum += power;
    for (std::size_t i = 0; i < width; ++i)
      row[i] = s.ints[1] ? row[i] - shift - std::log(sum) : powers[i] / sum;
  }
  r.write(s.out[0], x);
});

const Kernel activationGradientKernel("activationGradient", [](Replica &r, const Step &s) {
  auto g = r.read<double>(s.in[1]);
  const auto act = r.read<double>(s.in[0]);
  for (std::size_t i = 0; i < g.size(); ++i) g[i] *= slope(Kind(s.ints[0]), act[i]);
  r.write(s.out[0], g);
});

const Kernel argExtremeKernel("argExtreme", [](Replica &r, const Step &s) {
  const auto x = r.read<double>(s.in[0]);
  const std::size_t width = s.in[0].dim(1);
  std::vector<Int> positions;
  for (auto row = x.begin(); row != x.end(); row += width)
    positions.push_back(
        (s.ints[0] ? std::max_element(row, row + width) : std::min_element(row, row + width)) - row);
  r.write(s.out[0], positions);
});

Tensor addActivation(Graph &graph, Kind kind, bool logarithm, const Tensor &t, bool inPlace,
                     program::Sequence &prog, const DebugContext &debugContext) {
  const LibraryCall call(graph, "popnn::nonLinearity", debugContext, {t});
  call.requireType(t.elementType(), {FLOAT, HALF});
  call.require(!isSoftmax(kind) || t.rank() > 0, "softmax needs at least one dimension");
  const Tensor out = inPlace ? t : call.result(t.elementType(), t.shape());
  prog.add(call.step("activation", {t}, {out}, {Int(kind), logarithm}));
  return out;
}

Tensor addArgExtreme(Graph &graph, const Tensor &t, bool largest, program::Sequence &prog,
                     const DebugContext &debugContext) {
  const LibraryCall call(graph, largest ? "popnn::argMax" : "popnn::argMin", debugContext, {t});
  call.requireType(t.elementType(), {FLOAT, HALF, INT, UNSIGNED_INT});
  call.require(t.rank() == 2 && t.dim(1) > 0, t, " must be a matrix with columns");
  const Tensor out = call.result(UNSIGNED_INT, {t.dim(0)});
  prog.add(call.step("argExtreme", {t}, {out}, {largest}));
  return out;
}

} // namespace

Tensor nonLinearity(Graph &graph, Kind type, Tensor t, program::Sequence &prog,
                    const DebugContext &debugContext) {
  return addActivation(graph, type, false, t, false, prog, debugContext);
}
void nonLinearityInPlace(Graph &graph, Kind type, Tensor t, program::Sequence &prog,
                         const DebugContext &debugContext) {
  addActivation(graph, type, false, t, true, prog, debugContext);
}
Tensor logSoftmax(Graph &graph, Tensor t, program::Sequence &prog, const DebugContext &debugContext) {
  return addActivation(graph, Kind::SOFTMAX_STABLE, true, t, false, prog, debugContext);
}
Tensor argMax(Graph &graph, const Tensor &input, program::Sequence &prog, const DebugContext &debugContext) {
  return addArgExtreme(graph, input, true, prog, debugContext);
}
Tensor argMin(Graph &graph, const Tensor &input, program::Sequence &prog, const DebugContext &debugContext) {
  return addArgExtreme(graph, input, false, prog, debugContext);
}

Tensor nonLinearityInputGradient(Graph &graph, Kind type, Tensor act, Tensor outGradient,
                                 program::Sequence &prog, const DebugContext &debugContext) {
  const LibraryCall call(graph, "popnn::nonLinearityInputGradient", debugContext, {act, outGradient});
  call.require(!isSoftmax(type), "softmax has no gradient here");
  call.requireType(act.elementType(), {FLOAT, HALF});
  call.requireTensor(outGradient, act.elementType(), act.shape());
  const Tensor out = call.result(act.elementType(), act.shape());
  prog.add(call.step("activationGradient", {act, outGradient}, {out}, {Int(type)}));
  return out;
}

} // namespace popnn
