// Pooling and its gradients. A step's ints are the pooling type, whether ties share, and the taps.
#include "library.hpp"
#include "taps.hpp"
#include <popnn/Pooling.hpp>

namespace popnn::pooling {
using namespace testsdk;

namespace {

std::vector<Int> geometry(const PoolParams &p, bool scaled) {
  std::vector<Int> ints{Int(p.poolingType), scaled};
  const Shape outputs = p.getOutputFieldShape();
  for (std::size_t d = 0; d < outputs.size(); ++d) {
    const Tap sizes{Int(outputs[d]), Int(p.inputFieldShape[d]), Int(p.kernelShape[d])};
    std::vector<Tap> taps;
    for (Int o = 0; o < sizes.out; ++o)
      for (Int k = 0; k < sizes.kernel; ++k)
        if (const Int i = o * p.stride[d] + k - p.inputTruncationOrPaddingLower[d]; i >= 0 && i < sizes.in)
          taps.push_back({o, i, k});
    packAxis(ints, taps, sizes);
  }
  return ints;
}

// Calls f(output element, input element) for every tap of every channel.
template <class F> void forEachTap(const Step &s, const Tensor &in, const Tensor &out, F f) {
  const std::size_t planes = in.dim(0) * in.dim(1);
  const auto taps = unpackTaps(s.ints, 2);
  for (std::size_t plane = 0; plane < planes; ++plane) {
    const std::size_t outBase = plane * (out.numElements() / planes),
                      inBase = plane * (in.numElements() / planes);
    for (const Tap &tap : taps) f(outBase + tap.out, inBase + tap.in);
  }
}

const Kernel poolKernel("pool", [](Replica &r, const Step &s) {
  const auto type = PoolingType(s.ints[0]);
  const auto x = r.read<double>(s.in[0]);
  std::vector<double> y(s.out[0].numElements()), counts = y;
  forEachTap(s, s.in[0], s.out[0], [&](Int o, Int i) {
    y[o] = counts[o]++ == 0 ? x[i] : type == PoolingType::MAX ? larger(y[o], x[i]) : y[o] + x[i];
  });
  if (type == PoolingType::AVG)
    for (std::size_t o = 0; o < y.size(); ++o) y[o] /= std::max(counts[o], 1.0);
  r.write(s.out[0], y);
});

const Kernel poolGradientKernel("poolGradient", [](Replica &r, const Step &s) {
  const bool isMax = PoolingType(s.ints[0]) == PoolingType::MAX, shared = s.ints[1];
  const auto g = r.read<double>(s.in[0]);
  const auto x = isMax ? r.read<double>(s.in[1]) : std::vector<double>(),
             y = isMax ? r.read<double>(s.in[2]) : x;
  std::vector<double> dx(s.out[0].numElements()), counts(g.size());
  forEachTap(s, s.out[0], s.in[0], [&](Int o, Int i) { counts[o] += !isMax || x[i] == y[o]; });
  forEachTap(s, s.out[0], s.in[0], [&](Int o, Int i) {
    if (!isMax || x[i] == y[o]) dx[i] += shared ? g[o] / counts[o] : g[o];
  });
  r.write(s.out[0], dx);
});

Shape inputShape(const PoolParams &p) {
  return activationShape(p.batchSize, p.numChannels, p.inputFieldShape);
}
Shape outputShape(const PoolParams &p) {
  return activationShape(p.batchSize, p.numChannels, p.getOutputFieldShape());
}

LibraryCall poolCall(Graph &graph, const char *function, const PoolParams &params,
                     const std::vector<Tensor> &operands, const DebugContext &debugContext,
                     const OptionFlags &options) {
  const LibraryCall call(graph, function, debugContext, operands);
  call.options(options, "poolUseIntrospectiveMapping optimizeForSpeed useFloatPartialsWhereBeneficial");
  call.requireType(params.dType, {FLOAT, HALF});
  return call;
}

} // namespace

PoolParams::PoolParams(PoolingType poolingType, Shape inputFieldShape, Shape kernelShape,
                       std::vector<unsigned> stride, std::vector<int> lower, std::vector<int> upper,
                       std::size_t numChannels, std::size_t batchSize, Type dType)
    : poolingType(poolingType), inputFieldShape(inputFieldShape), kernelShape(kernelShape), stride(stride),
      inputTruncationOrPaddingLower(lower), inputTruncationOrPaddingUpper(upper), numChannels(numChannels),
      batchSize(batchSize), dType(dType) {}

Shape PoolParams::getOutputFieldShape() const {
  const auto &lower = inputTruncationOrPaddingLower, &upper = inputTruncationOrPaddingUpper;
  if (Shape{kernelShape.size(), stride.size(), lower.size(), upper.size()} !=
      Shape(4, inputFieldShape.size()))
    fail<poputil::poplibs_error>("PoolParams: every list needs one entry for each field dimension");
  Shape shape;
  for (std::size_t d = 0; d < stride.size(); ++d) {
    const Int slack = Int(inputFieldShape[d]) + lower[d] + upper[d] - Int(kernelShape[d]);
    if (slack < 0 || stride[d] == 0)
      fail<poputil::poplibs_error>("PoolParams: the window does not fit dimension ", d);
    shape.push_back(slack / stride[d] + 1);
  }
  return shape;
}

Tensor pool(Graph &graph, const PoolParams &params, const Tensor &in, program::Sequence &prog,
            const DebugContext &debugContext, const OptionFlags &options) {
  const LibraryCall call = poolCall(graph, "popnn::pool", params, {in}, debugContext, options);
  call.requireTensor(in, params.dType, inputShape(params));
  const Tensor out = call.result(params.dType, outputShape(params));
  prog.add(call.step("pool", {in}, {out}, geometry(params, false)));
  return out;
}

Tensor poolInputGradient(Graph &graph, const PoolParams &params, const Tensor &in, const Tensor &pooled,
                         const Tensor &pooledGradient, bool useScaledGradient, program::Sequence &prog,
                         const DebugContext &debugContext, const OptionFlags &options) {
  const LibraryCall call = poolCall(graph, "popnn::poolInputGradient", params, {in, pooled, pooledGradient},
                                    debugContext, options);
  call.requireTensor(in, params.dType, inputShape(params));
  call.requireTensor(pooled, params.dType, outputShape(params));
  call.requireTensor(pooledGradient, params.dType, outputShape(params));
  const Tensor out = call.result(params.dType, inputShape(params));
  const bool shared =
      params.poolingType == PoolingType::MAX ? useScaledGradient : params.poolingType == PoolingType::AVG;
  prog.add(call.step("poolGradient", {pooledGradient, in, pooled}, {out}, geometry(params, shared)));
  return out;
}

Tensor poolInputGradient(Graph &graph, const PoolParams &params, unsigned fwdChansPerGroup,
                         const Tensor &pooledGradient, program::Sequence &prog,
                         const DebugContext &debugContext, const OptionFlags &options) {
  const LibraryCall call =
      poolCall(graph, "popnn::poolInputGradient", params, {pooledGradient}, debugContext, options);
  call.require(params.poolingType != PoolingType::MAX, "max pooling needs the forward tensors");
  call.require(fwdChansPerGroup > 0 && params.numChannels % fwdChansPerGroup == 0,
               "fwdChansPerGroup must divide the channels");
  call.requireTensor(pooledGradient, params.dType, outputShape(params));
  const Tensor out = call.result(params.dType, inputShape(params));
  prog.add(call.step("poolGradient", {pooledGradient}, {out},
                     geometry(params, params.poolingType == PoolingType::AVG)));
  return out;
}

} // namespace popnn::pooling
