// Targets, the simulated hardware and the IPU Model.
#include "core.hpp"
#include <cstdlib>
#include <poplar/DeviceManager.hpp>
#include <poplar/IPUModel.hpp>

namespace testsdk {
namespace {

Hardware chipNamed(const std::string &name) {
  if (name == "ipu1") return {TargetType::IPU, 1, 1, 1216, 262144, false};
  if (name == "ipu2") return {TargetType::IPU, 2, 1, 1472, 638976, false};
  if (name == "ipu21") return {TargetType::IPU, 21, 1, 1472, 638976, false};
  fail<invalid_machine_model>("unknown IPU architecture '", name, "'");
}

bool isPowerOfTwo(unsigned n) { return n != 0 && (n & (n - 1)) == 0; }

unsigned fromEnvironment(const char *variable, unsigned otherwise) {
  const char *value = std::getenv(variable);
  return value && *value ? std::atoi(value) : otherwise;
}

} // namespace
} // namespace testsdk

namespace poplar {
using namespace testsdk;

std::string toString(TargetType type) {
  return type == TargetType::IPU ? "IPU" : type == TargetType::CPU ? "CPU" : "IPU_MODEL";
}

Target Target::createIPUTarget(unsigned numIPUs, StringRef systemType, const OptionFlags &) {
  if (!isPowerOfTwo(numIPUs))
    fail<invalid_machine_model>("hardware has a power of two of IPUs, not ", numIPUs);
  Target target{chipNamed(systemType)};
  target.impl.ipus = numIPUs;
  return target;
}

StringRef Target::getTargetArchString() const {
  return impl.type == TargetType::CPU ? "cpu" : join({"ipu", impl.chip});
}

Device Device::createCPUDevice() {
  Device device;
  device.impl.target.impl.wideHalf = true;
  return device;
}

bool Device::attach() const { return impl.attached = !impl.busy; }

// Devices are numbered as on a real system: the single IPUs first, then pairs, and so on.
std::vector<Device> DeviceManager::getDevices(const OptionFlags &) const {
  const unsigned total = fromEnvironment("POPLAR_TESTSDK_IPUS", 16),
                 busy = fromEnvironment("POPLAR_TESTSDK_BUSY_IPUS", 0);
  std::vector<Device> devices;
  for (unsigned size = 1; size <= total; size *= 2)
    for (unsigned first = 0; first + size <= total; first += size) {
      Device device;
      device.impl.target = Target::createIPUTarget(size, "ipu2");
      device.impl.id = devices.size();
      device.impl.busy = first < busy;
      devices.push_back(std::move(device));
    }
  return devices;
}

std::vector<Device> DeviceManager::getDevices(TargetType type, unsigned requiredNumIPUs,
                                              const OptionFlags &options) const {
  std::vector<Device> matches;
  for (Device &device : getDevices(options))
    if (type == TargetType::IPU && device.getTarget().getNumIPUs() == requiredNumIPUs)
      matches.push_back(std::move(device));
  return matches;
}

IPUModel::IPUModel(const char *IPUVersion) {
  const Hardware hardware = chipNamed(IPUVersion);
  tilesPerIPU = hardware.tilesPerIpu;
  memoryBytesPerTile = hardware.bytesPerTile;
  chip = hardware.chip;
}

Device IPUModel::createDevice(OptionFlags, bool accurateHalf, unsigned) {
  if (numIPUs == 0 || tilesPerIPU == 0) fail<invalid_machine_model>("an IPU Model needs at least one tile");
  Device device;
  device.impl.target.impl = {TargetType::IPU_MODEL, chip,         numIPUs, tilesPerIPU,
                             memoryBytesPerTile,    !accurateHalf};
  return device;
}

} // namespace poplar
