// Control programs. They are values: handing one on takes a snapshot.
#pragma once

#include <poplar/DataStream.hpp>
#include <poplar/DebugContext.hpp>
#include <poplar/GraphElements.hpp>
#include <poplar/SyncType.hpp>
#include <poplar/Tensor.hpp>

namespace poplar {
namespace program {

struct Program {
  bool isEmpty() const;

  std::shared_ptr<testsdk::Step> impl;
};

struct Sequence : Program {
  Sequence(const DebugContext &debugContext = {});
  Sequence(std::initializer_list<Program> programs, const DebugContext &debugContext = {});
  void add(const Program &p);
};

struct Repeat : Program {
  Repeat(unsigned count, const Program &prog, const DebugContext &debugContext = {});
};

struct RepeatWhileTrue : Program {
  RepeatWhileTrue(const Program &cond, Tensor predicate, const Program &body,
                  const DebugContext &debugContext = {});
};

struct If : Program {
  If(Tensor predicate, const Program &trueBody, const Program &falseBody,
     const DebugContext &debugContext = {});
};

struct Switch : Program {
  Switch(Tensor control, const std::vector<std::pair<int, Program>> &cases,
         const DebugContext &debugContext = {});
  Switch(Tensor control, const std::vector<std::pair<int, Program>> &cases, const Program &defaultCaseBody,
         const DebugContext &debugContext = {});
};

struct Execute : Program {
  explicit Execute(ComputeSet cs, const DebugContext &debugContext = {});
};

struct Call : Program {
  explicit Call(Function f, const DebugContext &debugContext = {});
};

struct Copy : Program {
  Copy(Tensor src, Tensor dst, bool dontOutline = false, const DebugContext &debugContext = {});
  Copy(const DataStream &stream, Tensor dst, bool optimiseMemory = false,
       const DebugContext &debugContext = {});
  Copy(Tensor src, const DataStream &stream, bool optimiseMemory = false,
       const DebugContext &debugContext = {});
  Copy(const RemoteBuffer &buffer, Tensor dst, const DebugContext &debugContext = {});
  Copy(const RemoteBuffer &buffer, Tensor dst, Tensor offset, const DebugContext &debugContext = {});
  Copy(Tensor src, const RemoteBuffer &buffer, const DebugContext &debugContext = {});
  Copy(Tensor src, const RemoteBuffer &buffer, Tensor offset, const DebugContext &debugContext = {});
  Copy(const FunctionBuffer &buffer, const Function &function, const DebugContext &debugContext = {});
};

struct Sync : Program {
  explicit Sync(SyncType type, const DebugContext &debugContext = {});
};

struct WriteUndef : Program {
  explicit WriteUndef(Tensor t, const DebugContext &debugContext = {});
};

struct AssumeEqualAcrossReplicas : Program {
  explicit AssumeEqualAcrossReplicas(Tensor t, const DebugContext &debugContext = {});
};

struct PrintTensor : Program {
  PrintTensor(StringRef title, Tensor t, const DebugContext &debugContext = {});
};

struct Abort : Program {
  explicit Abort(const DebugContext &debugContext = {});
  Abort(const std::string &message, const DebugContext &debugContext = {});
};

struct AbortOnCondition : Program {
  explicit AbortOnCondition(Tensor predicate, const DebugContext &debugContext = {});
  AbortOnCondition(Tensor predicate, const std::string &message, const DebugContext &debugContext = {});
};

} // namespace program
} // namespace poplar
