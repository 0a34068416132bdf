// The convolution that gives another's input gradient.
#pragma once

#include <poplin/ConvParams.hpp>

namespace poplin {

ConvParams getGradientParams(const ConvParams &params);

} // namespace poplin
