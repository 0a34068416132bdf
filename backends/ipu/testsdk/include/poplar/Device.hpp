// A device that can run an executable.
#pragma once

#include <poplar/Target.hpp>

namespace poplar {

class Device {
public:
  Device() = default;
  Device(Device &&) = default;
  Device &operator=(Device &&) = default;
  static Device createCPUDevice();

  const Target &getTarget() const { return impl.target; }
  unsigned getId() const { return impl.id; }
  bool attach() const;
  void detach() const { impl.attached = false; }
  bool supportsRemoteBuffers() const { return impl.target.getTargetType() == TargetType::IPU; }

  struct {
    Target target;
    unsigned id = 0;
    bool busy = false;
    mutable bool attached = false;
  } impl;
};

} // namespace poplar
