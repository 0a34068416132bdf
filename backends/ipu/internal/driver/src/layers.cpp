// Instructions for poplin's products and popnn's layers.
#include "builder.hpp"

#include <poplin/ConvUtil.hpp>
#include <poplin/MatMul.hpp>
#include <popnn/LayerNorm.hpp>
#include <popnn/LogSoftmax.hpp>
#include <popnn/NonLinearity.hpp>
#include <popnn/Pooling.hpp>

namespace driver {
namespace {

void matMulOperand(Builder &b) {
  const bool right = b.flag();
  const poplar::Type type = b.type();
  const Shape lhs = b.shape(), rhs = b.shape();
  b.define(right
               ? poplin::createMatMulGroupedInputRHS(b.graph(), type, type, lhs, rhs, b.name, {}, &b.plans)
               : poplin::createMatMulGroupedInputLHS(b.graph(), type, type, lhs, rhs, b.name, {}, &b.plans));
}

void matMul(Builder &b) {
  const Tensor lhs = b.tensor(), rhs = b.tensor();
  b.define(poplin::matMulGrouped(b.graph(), lhs, rhs, b.sequence(), lhs.elementType(), b.name, {}, &b.plans));
}

// The words describe the forward convolution, with channels counted per group.
poplin::ConvParams convParams(Builder &b) {
  const poplar::Type type = b.type();
  const std::size_t batch = b.integer();
  const Shape field = b.shape(), kernel = b.shape();
  const std::size_t inChannels = b.integer(), outChannels = b.integer(), groups = b.integer();
  poplin::ConvParams params(type, batch, field, kernel, inChannels, outChannels, groups);
  params.outputTransform.stride = b.list<unsigned>();
  params.kernelTransform.dilation = b.list<unsigned>();
  params.inputTransform.paddingLower = b.list<unsigned>();
  params.inputTransform.paddingUpper = b.list<unsigned>();
  return params;
}

void convOperand(Builder &b) {
  const bool weights = b.flag();
  const poplin::ConvParams params = convParams(b);
  b.define(weights ? poplin::createWeights(b.graph(), params, b.name, {}, &b.plans)
                   : poplin::createInput(b.graph(), params, b.name, {}, &b.plans));
}

void conv(Builder &b) {
  const Tensor x = b.tensor(), weights = b.tensor();
  b.define(
      poplin::convolution(b.graph(), x, weights, convParams(b), false, b.sequence(), b.name, {}, &b.plans));
}

void convTranspose(Builder &b) {
  const Tensor gradient = b.tensor(), weights = b.tensor();
  const poplin::ConvParams params = poplin::getGradientParams(convParams(b));
  b.define(
      poplin::convolution(b.graph(), gradient, weights, params, true, b.sequence(), b.name, {}, &b.plans));
}

void convWeights(Builder &b) {
  const Tensor x = b.tensor(), gradient = b.tensor();
  b.define(poplin::calculateWeightDeltas(b.graph(), gradient, x, convParams(b), b.sequence(), b.name, {},
                                         &b.plans));
}

popnn::pooling::PoolParams poolParams(Builder &b, const Tensor &x) {
  const Named<popnn::PoolingType> kinds[] = {{"max", popnn::PoolingType::MAX},
                                             {"sum", popnn::PoolingType::SUM}};
  const popnn::PoolingType kind = lookUp(kinds, b.word());
  const Shape shape = x.shape(), window = b.shape();
  const auto strides = b.list<unsigned>();
  const auto before = b.list<int>(), after = b.list<int>();
  const Shape field(shape.begin() + 2, shape.end());
  return {kind, field, window, strides, before, after, x.dim(1), x.dim(0), x.elementType()};
}

void pool(Builder &b) {
  const Tensor x = b.tensor();
  b.define(popnn::pooling::pool(b.graph(), poolParams(b, x), x, b.sequence(), b.name));
}

void sumPoolGradient(Builder &b) {
  const Tensor x = b.tensor(), gradient = b.tensor();
  const unsigned channelsPerGroup = b.integer();
  b.define(popnn::pooling::poolInputGradient(b.graph(), poolParams(b, x), channelsPerGroup, gradient,
                                             b.sequence(), b.name));
}

void nonLinearity(Builder &b) {
  using Kind = popnn::NonLinearityType;
  const Named<Kind> kinds[] = {
      {"gelu", Kind::GELU_ERF}, {"gelu_tanh", Kind::GELU}, {"softmax", Kind::SOFTMAX_STABLE}};
  const Kind kind = lookUp(kinds, b.word());
  b.define(popnn::nonLinearity(b.graph(), kind, b.tensor(), b.sequence(), b.name));
}

void normalize(Builder &b) {
  const Tensor rows = b.tensor();
  const float eps = floatFromBits(b.integer());
  const bool unbiased = false, stable = true;
  const auto [mean, inverseDeviation] = popnn::ln::layerNormStatistics(
      b.graph(), rows, eps, b.sequence(), unbiased, stable, poplar::FLOAT, b.name);
  b.define(popnn::ln::layerNormWhiten(b.graph(), rows, mean, inverseDeviation, b.sequence(), b.name));
}

} // namespace

const Instruction *layerInstruction(std::string_view name) {
  static const Named<Instruction> table[] = {
      {"matmul_operand", matMulOperand},
      {"matmul", matMul},
      {"conv_operand", convOperand},
      {"conv", conv},
      {"conv_transpose", convTranspose},
      {"conv_weights", convWeights},
      {"pool", pool},
      {"sum_pool_gradient", sumPoolGradient},
      {"nonlinearity", nonLinearity},
      {"log_softmax",
       [](Builder &b) { b.define(popnn::logSoftmax(b.graph(), b.tensor(), b.sequence(), b.name)); }},
      {"normalize", normalize},
  };
  return find(table, name);
}

} // namespace driver
