// Requests that find a device, or a target without one.
#include "server.hpp"
#include "unverified.hpp"

#include <poplar/DeviceManager.hpp>

namespace driver {
namespace {

std::string describe(const poplar::Target &target, bool remoteMemory) {
  if (target.getTypeSize(poplar::HALF) != 2)
    throw std::runtime_error("this device's half is not two bytes wide");
  return quote(unverified::architecture(target)) + " " + std::to_string(target.getNumIPUs()) + " " +
         std::to_string(target.getTilesPerIPU()) + " " + std::to_string(remoteMemory);
}

} // namespace

std::string Server::version(Words &) {
  return quote(poplar::versionString()) + " " + quote(poplar::packageHash());
}

// Attaching is the only way to learn whether a device is free.
std::string Server::devices(Words &) {
  for (poplar::Device &single :
       poplar::DeviceManager::createDeviceManager().getDevices(poplar::TargetType::IPU, 1)) {
    const bool free = single.attach();
    send("device " + std::to_string(single.getId()) + " " + std::to_string(free) + " " +
         describe(single.getTarget(), free && single.supportsRemoteBuffers()));
    if (free) single.detach();
  }
  return "";
}

std::string Server::attach(Words &request) {
  const unsigned ipus = request.integer();
  auto candidates = poplar::DeviceManager::createDeviceManager().getDevices(poplar::TargetType::IPU, ipus);
  for (poplar::Device &candidate : candidates) {
    if (!candidate.attach()) continue;
    device.emplace(std::move(candidate));
    return describe(target.emplace(device->getTarget()), device->supportsRemoteBuffers());
  }
  throw Refusal(candidates.empty() ? "no_device" : "busy", "no device could be attached");
}

std::string Server::model(Words &request) {
  const std::string arch = request.text();
  poplar::IPUModel simulated(arch.c_str());
  simulated.numIPUs = request.integer();
  simulated.tilesPerIPU = request.integer();
  simulated.compileIPUCode = request.flag();
  device.emplace(unverified::modelWithTwoByteHalves(simulated));
  return describe(target.emplace(device->getTarget()), device->supportsRemoteBuffers());
}

std::string Server::offline(Words &request) {
  const std::string arch = request.text();
  return describe(target.emplace(unverified::targetWithoutDevice(request.integer(), arch)), true);
}

} // namespace driver
