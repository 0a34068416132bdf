// A graph on simulated hardware, and the two kinds of assertion.
#pragma once

#include <cmath>
#include <iostream>
#include <poplar/DeviceManager.hpp>
#include <poplar/Engine.hpp>
#include <poplar/IPUModel.hpp>
#include <poplin/codelets.hpp>
#include <popnn/codelets.hpp>
#include <popops/Cast.hpp>
#include <popops/codelets.hpp>
#include <poputil/TileMapping.hpp>

using namespace poplar;
using namespace poplar::program;
using Floats = std::vector<float>;

inline int failures = 0;

inline Device hardware(unsigned ipus = 1) {
  Device device = std::move(DeviceManager::createDeviceManager().getDevices(TargetType::IPU, ipus)[0]);
  device.attach();
  return device;
}

struct Bench {
  explicit Bench(Device d = hardware(), unsigned replicas = 1)
      : device(std::move(d)), g(device, replication_factor(replicas)) {
    popops::addCodelets(g);
    poplin::addCodelets(g);
    popnn::addCodelets(g);
  }

  Tensor variable(Type type, std::vector<std::size_t> shape, const Floats &values = {}) {
    const Tensor t = g.addVariable(type, shape, "v");
    poputil::mapTensorLinearly(g, t);
    if (!values.empty()) g.setInitialValue<float>(t, values);
    return t;
  }

  Engine load() {
    Engine engine(g, prog);
    engine.load(device);
    return engine;
  }

  // Runs the program so far, and returns t from each replica in turn.
  Floats values(const Tensor &t) {
    const std::string handle = "read" + std::to_string(reads++);
    g.createHostRead(handle, popops::cast(g, t, FLOAT, prog));
    Floats result(t.numElements() * g.getReplicationFactor());
    Engine engine = load();
    engine.run();
    engine.readTensor(handle, result.data(), result.data() + result.size());
    return result;
  }

  Device device;
  Graph g;
  Sequence prog;
  int reads = 0;
};

inline void expect(const char *name, const Floats &got, const Floats &want) {
  bool same = got.size() == want.size();
  for (std::size_t i = 0; same && i < got.size(); ++i)
    same =
        std::isnan(want[i]) ? std::isnan(got[i]) : std::fabs(got[i] - want[i]) <= 1e-5 * std::fabs(want[i]);
  if (same) return;
  ++failures;
  std::cout << name << ": got";
  for (float x : got) std::cout << " " << x;
  std::cout << "\n";
}

inline void refuses(const std::string &reason, void (*misuse)(Bench &), Device device = hardware(2)) {
  std::string outcome = "no error";
  try {
    Bench bench(std::move(device));
    misuse(bench);
  } catch (const std::exception &e) {
    outcome = e.what();
  }
  if (outcome.find(reason) != outcome.npos) return;
  ++failures;
  std::cout << "wanted \"" << reason << "\" but got: " << outcome << "\n";
}
