// Results against values derived from the definitions, PopLibs' surprising defaults among them.
#include "bench.hpp"
#include <gcl/Collectives.hpp>
#include <gcl/TileAllocation.hpp>
#include <numeric>
#include <poplar/CSRFunctions.hpp>
#include <poplar/CycleCount.hpp>
#include <poplin/ConvUtil.hpp>
#include <poplin/Convolution.hpp>
#include <poplin/MatMul.hpp>
#include <popnn/GroupNorm.hpp>
#include <popnn/NonLinearity.hpp>
#include <popnn/Pooling.hpp>
#include <popops/DynamicSlice.hpp>
#include <popops/ElementWise.hpp>
#include <popops/Encoding.hpp>
#include <popops/Pad.hpp>
#include <popops/Reduce.hpp>
#include <popops/ScaledAdd.hpp>
#include <popops/TopK.hpp>
#include <sstream>

namespace {

using namespace popops::expr;

void views() {
  Bench b;
  const Tensor t = b.variable(FLOAT, {2, 3}, {1, 2, 3, 4, 5, 6});
  expect("views", b.values(concat(t.transpose().reverse(0), t[1].expand({1}), 1).subSample(2, 0)),
         {3, 6, 4, 1, 4, 6});
  expect("pad", b.values(popops::pad(b.g, t, {0, 1}, {-1, 1}, 9.0f)), {9, 1, 2, 3, 9});
  expect("reflect", b.values(popops::pad(t[0], {2}, {2}, popops::padding::Type::REFLECT)),
         {3, 2, 1, 2, 3, 2, 1});
  expect("clone copies no data", b.values(b.g.clone(t[0][0])), {NAN});
}

void elementwise() {
  Bench b;
  const Tensor x = b.variable(FLOAT, {3}, {0.5, 2.5, -1.5}), i = b.variable(INT, {2}, {-7, 7});
  expect("select", b.values(popops::map(b.g, Select(Round(_1), NearbyInt(_1), _1 < 1), {x}, b.prog)),
         {1, 2, -2});
  expect("integers", b.values(popops::map(b.g, _1 / 2 * 10 + _1 % 2 + (_1 >> 28), {i}, b.prog)), {-16, 31});
  const Tensor h = b.variable(HALF, {4}, {2048, 2050, 65504, -6e-8f}),
               step = b.variable(HALF, {4}, {1, 1, 32, 0});
  expect("half", b.values(popops::add(b.g, h, step, b.prog)), {2048, 2052, 65504, -5.9604645e-8f});
  setFloatingPointBehaviour(b.g, b.prog, {false, false, false, false, true});
  expect("nanoo", b.values(popops::add(b.g, h, step, b.prog)[2]), {NAN});
}

void libraries() {
  Bench b;
  const Tensor t = b.variable(FLOAT, {2, 3}, {1, 2, 3, 4, 5, 6}),
               rows = b.variable(UNSIGNED_INT, {3, 1}, {1, 5, 1});
  expect("reduce", b.values(popops::reduce(b.g, t, {0}, popops::Operation::MUL, b.prog)), {4, 10, 18});
  expect("matMul", b.values(poplin::matMul(b.g, t, t.transpose(), b.prog)), {14, 32, 32, 77});
  expect("multiSlice", b.values(popops::multiSlice(b.g, t, rows, {1}, {1}, b.prog, {}, {})),
         {2, 5, NAN, NAN, 2, 5});
  expect("dynamicSlice", b.values(popops::dynamicSlice(b.g, t, rows[1], {1}, {2}, b.prog)), {3, 1, 6, 4});
  const Tensor table = b.variable(FLOAT, {2, 1}, {10, 20});
  popops::multiUpdateAdd(b.g, table, t[0].reshape({3, 1, 1}), rows, t[0][1], {0}, {1}, b.prog, {}, {});
  expect("multiUpdateAdd", b.values(table), {10, 28});
  const Tensor ties = b.variable(FLOAT, {1, 1, 4}, {1, 3, 3, 2});
  expect(
      "topK",
      b.values(popops::topKWithPermutation(b.g, b.prog, ties, {3, true, popops::SortOrder::DESCENDING, true})
                   .second),
      {1, 2, 3});
  const popnn::pooling::PoolParams max(popnn::PoolingType::MAX, {4}, {3}, {2}, {0}, {1}, 1, 1, FLOAT);
  const Tensor pooled = popnn::pooling::pool(b.g, max, ties, b.prog);
  expect("tied maxima",
         b.values(popnn::pooling::poolInputGradient(b.g, max, ties, pooled, pooled, false, b.prog)),
         {0, 3, 6, 0});
  expect("strided groups",
         b.values(popnn::gn::groupNormStatistics(b.g, t.reshape({1, 6}), 0, b.prog, 2, false).first), {3, 4});
  const Tensor large = b.variable(FLOAT, {2}, {100, 100});
  expect("softmax", b.values(popnn::nonLinearity(b.g, popnn::NonLinearityType::SOFTMAX, large, b.prog)),
         {NAN, NAN});
  expect("stable softmax",
         b.values(popnn::nonLinearity(b.g, popnn::NonLinearityType::SOFTMAX_STABLE, large, b.prog)),
         {0.5, 0.5});
}

void convolutions() {
  Bench b;
  poplin::ConvParams line(FLOAT, 1, {4}, {2}, 1, 1, 1);
  line.inputTransform.paddingLower = {1};
  line.kernelTransform.dilation = line.outputTransform.stride = {2};
  expect("convolution",
         b.values(poplin::convolution(b.g, b.variable(FLOAT, {1, 1, 4}, {1, 2, 3, 4}),
                                      b.variable(FLOAT, {1, 1, 1, 2}, {10, 1}), line, false, b.prog)),
         {2, 24});

  // A convolution is linear in each operand, so <y, g> = <x, dx> = <w, dw>.
  poplin::ConvParams p(FLOAT, 2, {6, 5}, {2, 3}, 3, 2, 2);
  p.inputTransform = {{1, 0}, {0, 1}, {1, 2}, {2, 0}, {1, 1}, {false, true}};
  p.kernelTransform = {{0, 1}, {0, 0}, {2, 1}, {1, 0}, {0, 0}, {true, false}};
  p.outputTransform = {{0, 1}, {1, 0}, {2, 4}, {0, 1}, {1, 0}};
  unsigned state = 1;
  const auto filled = [&](const Tensor &t) {
    Floats values(t.numElements());
    for (float &value : values) value = (state = state * 69069 + 1) >> 29;
    return b.variable(FLOAT, t.shape(), values);
  };
  const auto dot = [&](const Tensor &s, const Tensor &t) {
    const Floats u = b.values(s), v = b.values(t);
    return Floats{std::inner_product(u.begin(), u.end(), v.begin(), 0.0f)};
  };
  const Tensor x = filled(poplin::createInput(b.g, p)), w = filled(poplin::createWeights(b.g, p));
  const Tensor y = poplin::convolution(b.g, x, w, p, false, b.prog), g = filled(y);
  expect("input gradient", dot(x, poplin::convolution(b.g, g, w, poplin::getGradientParams(p), true, b.prog)),
         dot(y, g));
  expect("weight gradient", dot(w, poplin::calculateWeightDeltas(b.g, g, x, p, b.prog)), dot(y, g));
}

void replicas() {
  Bench b(hardware(2), 2);
  const Tensor index = b.g.addReplicationIndexConstant();
  b.g.setTileMapping(index, 0);
  const Tensor x =
      popops::map(b.g, _1 + Cast(_2, FLOAT) * 10, {b.variable(FLOAT, {3}, {1, 2, 3}), index}, b.prog);
  const Tensor shard = gcl::reduceScatterCrossReplica(b.g, x, gcl::CollectiveOperator::ADD, b.prog, {});
  expect("reduceScatter", b.values(shard), {12, 14, 16, 0});
  expect("allGather", b.values(gcl::allGatherCrossReplica(b.g, shard, b.prog, {})),
         {12, 14, 16, 0, 12, 14, 16, 0});
  expect("allReduce",
         b.values(gcl::allReduceCrossReplica(b.g, x[0], gcl::CollectiveOperator::ADD, b.prog, {})), {12, 12});
  const RemoteBuffer buffer = b.g.addRemoteBuffer("r", FLOAT, 1, 2);
  b.prog.add(Copy(x[0], buffer, index));
  b.prog.add(Copy(buffer, x[1]));
  expect("remote rows", b.values(x[1]), {1, NAN});
}

// Temporaries that are never live together share a tile's memory.
void liveness() {
  Bench b;
  Tensor last = b.variable(FLOAT, {}, {7});
  for (int i = 0; i < 3; ++i) {
    const Tensor big = b.g.addVariable(FLOAT, {70000});
    b.g.setTileMapping(big, 0);
    b.prog.add(Copy(last.flatten().broadcast(70000, 0), big));
    last = big[i];
  }
  const Tensor cycles = cycleCount(b.g, b.prog, 0, SyncType::INTERNAL);
  expect("liveness", b.values(last), {7});
  expect("cycles", {float(b.values(cycles)[0] > 0)}, {1});
}

void control() {
  Bench b;
  const Tensor n = b.variable(INT, {}, {0}), more = b.variable(BOOL, {});
  Sequence test, increment;
  popops::mapWithOutput(b.g, _1 < 5, {n}, more, test);
  popops::mapInPlace(b.g, _1 + 1, {n}, increment);
  const Function f = b.g.addFunction(increment);
  b.prog.add(Copy(b.g.addFunctionBuffer(f, FunctionBufferMappingType::REMOTE), f));
  b.prog.add(RepeatWhileTrue(test, more, Call(f)));
  b.prog.add(If(more, Abort(), increment));
  b.prog.add(Switch(n, {{5, Abort()}, {6, Repeat(2, increment)}}, Abort()));
  expect("control", b.values(n), {8});
}

void ioTiles() {
  Bench b(hardware(2));
  Graph second = b.g.createVirtualGraph(1472, 2944);
  Graph io = second.createVirtualGraph(gcl::perIPUTiles(second, 0, 32));
  const Tensor x = b.variable(INT, {4});
  popops::iota(b.g, x, 1, b.prog);
  const Tensor moved = poputil::copyToIpu(b.g, x, b.prog, 1);
  popops::scaledAddTo(io, moved, moved.reverse(0), 10, b.prog);
  popops::dynamicUpdate(b.g, moved, x.slice(0, 1), b.variable(UNSIGNED_INT, {1}, {2}), {0}, {1}, b.prog);
  expect("IO tiles", b.values(moved), {41, 32, 1, 14});
}

void savedCodelets() {
  Bench b;
  b.g.addCodelets("codelets.cpp");
  const Tensor x = b.variable(FLOAT, {2}), total = b.variable(HALF, {2}, {0, 100});
  Sequence body{Copy(b.g.addHostToDeviceFIFO("in", FLOAT, 2), x)};
  const Tensor h = popops::cast(b.g, x, HALF, body);
  const ComputeSet set = b.g.addComputeSet();
  const VertexRef vertex =
      b.g.addVertex(set, "demo::Scale<half>", {{"x", h}, {"y", h.reverse(0)}, {"total", total}});
  b.g.setInitialValue(vertex["factor"], 3);
  b.g.setTileMapping(vertex, 1);
  body.add(Execute(set));
  b.prog.add(Repeat(2, Call(b.g.addFunction(body))));
  b.prog.add(Copy(popops::cast(b.g, total, FLOAT, b.prog), b.g.addDeviceToHostFIFO("out", FLOAT, 2)));

  std::stringstream file;
  compileGraph(b.g, {b.prog}).serialize(file);
  Engine engine(Executable::deserialize(file));
  Floats in{1, 2, 8, 4}, out;
  engine.connectStream("in", in.data(), in.data() + in.size());
  engine.connectStreamToCallback(
      "out", [&](void *p) { out.assign(static_cast<float *>(p), static_cast<float *>(p) + 2); });
  engine.loadAndRun(b.device);
  expect("saved codelets", out, {9, 91});
}

} // namespace

int main() {
  for (auto test :
       {views, elementwise, libraries, convolutions, replicas, liveness, control, ioTiles, savedCodelets})
    test();
  return failures != 0;
}
