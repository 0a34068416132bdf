// Compiling a graph and running its programs.
#pragma once

#include <poplar/Executable.hpp>
#include <poplar/Graph.hpp>
#include <poplar/StreamCallback.hpp>

namespace testsdk {
struct Machine;
}

namespace poplar {

using ProgressFunc = std::function<void(int, int)>;

Executable compileGraph(const Graph &graph, ArrayRef<program::Program> progs, const OptionFlags &options = {},
                        ProgressFunc progressCallBack = {}, const DebugContext &debugContext = {});

class Engine {
public:
  using ProgressFunc = poplar::ProgressFunc;

  Engine(Executable &&exe, const OptionFlags &options = {});
  Engine(const Graph &graph, ArrayRef<program::Program> progs, const OptionFlags &options = {},
         ProgressFunc progressCallBack = {}, const DebugContext &debugContext = {});
  Engine(const Graph &graph, program::Program prog, const OptionFlags &options = {},
         ProgressFunc progressCallBack = {}, const DebugContext &debugContext = {});
  Engine(Engine &&);
  ~Engine();

  void load(const Device &device);
  void run(unsigned prog = 0, const std::string &debugName = "");
  void loadAndRun(const Device &device, unsigned prog = 0);

  void connectStream(StringRef handle, void *p);
  void connectStream(StringRef handle, void *begin, void *end);
  void connectStreamToCallback(StringRef handle, StreamCallbackHandle f);
  void connectStreamToCallback(StringRef handle, unsigned index, StreamCallbackHandle f);
  void writeTensor(StringRef handle, const void *begin, const void *end);
  void readTensor(StringRef handle, void *begin, void *end);
  void copyToRemoteBuffer(void *w, StringRef handle, int repeatIndex, unsigned replicationIndex = 0);
  void copyFromRemoteBuffer(StringRef handle, void *w, int repeatIndex, unsigned replicationIndex = 0);

  void printProfileSummary(std::ostream &out, const OptionFlags &options = {});

private:
  std::unique_ptr<testsdk::Machine> impl;
};

} // namespace poplar
