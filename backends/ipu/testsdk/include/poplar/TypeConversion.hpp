// Conversions between host numbers and the bytes that IPU hardware uses.
#pragma once

#include <poplar/ArrayRef.hpp>
#include <poplar/Type.hpp>

namespace poplar {

void convertToDeviceType(const Type &type, ArrayRef<float> src, void *dst);
void convertFromDeviceType(const Type &type, const void *src, std::vector<float> &dst);

} // namespace poplar
