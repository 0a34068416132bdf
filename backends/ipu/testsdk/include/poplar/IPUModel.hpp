// The IPU Model: no replicas, remote memory, seeds, cycle counts or saved executables.
#pragma once

#include <poplar/Device.hpp>

namespace poplar {

struct IPUModel {
  explicit IPUModel(const char *IPUVersion = "ipu2");
  Device createDevice(OptionFlags options = {}, bool accurateHalf = false, unsigned deviceManagerId = ~0u);

  unsigned numIPUs = 1;
  unsigned tilesPerIPU;
  unsigned memoryBytesPerTile;
  bool compileIPUCode = true;

private:
  unsigned chip;
};

} // namespace poplar
