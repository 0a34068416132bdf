// Building control programs.
#include "core.hpp"

namespace testsdk {

program::Program makeProgram(Step step) { return {std::make_shared<Step>(std::move(step))}; }

void requireWriteable(const std::string &user, const Tensor &t) {
  if (t.containsConstant()) fail<control_program_error>(user, " writes to ", t, ", which holds constants");
  if (t.containsAliases())
    fail<control_program_error>(user, " writes to ", t, ", which has aliased elements");
}

namespace {

Step &begin(program::Program &program, const char *op, const DebugContext &debugContext) {
  program.impl = std::make_shared<Step>();
  program.impl->op = op;
  program.impl->name = debugContext.getPathName();
  return *program.impl;
}

StepPtr stepOf(const program::Program &program) {
  return program.impl ? program.impl : program::Sequence().impl;
}

Tensor scalarOf(const char *user, const Tensor &t) {
  if (t.rank() != 0) fail<control_program_error>(user, " needs a scalar, not ", t);
  return t;
}

void requireMatch(const Tensor &t, const Type &type, std::size_t elements, const Word &other) {
  if (t.elementType() != type)
    fail<control_program_error>("Copy does not convert between ", t, " and ", other.text, " of type ", type);
  if (t.numElements() != elements)
    fail<control_program_error>("Copy between ", t, " and ", other.text, " of ", elements, " elements");
}

void transfer(Step &step, const Channel &channel, const Tensor &t, bool toHost, std::size_t rows = 1) {
  if (channel.handle.empty())
    fail<control_program_error>("Copy of a default-constructed stream or remote buffer");
  requireMatch(t, channel.type, channel.elements * rows, "'" + channel.handle + "'");
  if (!toHost) requireWriteable("Copy", t);
  (toHost ? step.in : step.out).push_back(t);
  step.text = channel.handle;
}

void transferStream(Step &step, const Channel &stream, const Tensor &t, bool toHost) {
  transfer(step, stream, t, toHost);
  if (stream.toHost != toHost)
    fail<control_program_error>("stream '", stream.handle, "' runs in the other direction");
}

void transferRows(Step &step, const Channel &buffer, const Tensor &t, bool toHost, const Tensor &offset) {
  if (!isOneOf(offset.elementType(), {INT, UNSIGNED_INT}) || offset.rank() > 1)
    fail<control_program_error>("a remote buffer's offset must be a 32-bit integer scalar or vector, not ",
                                offset);
  transfer(step, buffer, t, toHost, offset.numElements());
  step.in.push_back(offset);
}

} // namespace
} // namespace testsdk

namespace poplar::program {
using namespace testsdk;

bool Program::isEmpty() const { return !impl || (impl->op == "sequence" && impl->body.empty()); }

Sequence::Sequence(const DebugContext &debugContext) { begin(*this, "sequence", debugContext); }

Sequence::Sequence(std::initializer_list<Program> programs, const DebugContext &debugContext)
    : Sequence(debugContext) {
  for (const Program &p : programs) add(p);
}

void Sequence::add(const Program &p) {
  const StepPtr child = stepOf(p);
  if (impl.use_count() > 1) impl = std::make_shared<Step>(*impl);
  impl->body.push_back(child);
}

Repeat::Repeat(unsigned count, const Program &prog, const DebugContext &debugContext) {
  Step &step = begin(*this, "repeat", debugContext);
  step.ints = {count};
  step.body = {stepOf(prog)};
}

RepeatWhileTrue::RepeatWhileTrue(const Program &cond, Tensor predicate, const Program &body,
                                 const DebugContext &debugContext) {
  Step &step = begin(*this, "while", debugContext);
  step.in = {scalarOf("RepeatWhileTrue", predicate)};
  step.body = {stepOf(cond), stepOf(body)};
}

// A switch holds one value for each of its bodies but the last, which is the default.
If::If(Tensor predicate, const Program &trueBody, const Program &falseBody,
       const DebugContext &debugContext) {
  Step &step = begin(*this, "switch", debugContext);
  step.in = {scalarOf("If", predicate)};
  step.ints = {0};
  step.body = {stepOf(falseBody), stepOf(trueBody)};
}

Switch::Switch(Tensor control, const std::vector<std::pair<int, Program>> &cases,
               const DebugContext &debugContext)
    : Switch(control, cases, Sequence(), debugContext) {}

Switch::Switch(Tensor control, const std::vector<std::pair<int, Program>> &cases,
               const Program &defaultCaseBody, const DebugContext &debugContext) {
  Step &step = begin(*this, "switch", debugContext);
  step.in = {scalarOf("Switch", control)};
  for (const auto &[value, body] : cases) {
    step.ints.push_back(value);
    step.body.push_back(stepOf(body));
  }
  step.body.push_back(stepOf(defaultCaseBody));
}

Execute::Execute(ComputeSet cs, const DebugContext &debugContext) {
  if (!cs.impl) fail<control_program_error>("Execute of a default-constructed compute set");
  begin(*this, "sequence", debugContext).body = {cs.impl};
}

Call::Call(Function f, const DebugContext &debugContext) {
  if (!f.impl) fail<control_program_error>("Call of a default-constructed function");
  begin(*this, "sequence", debugContext).body = {f.impl};
}

Copy::Copy(Tensor src, Tensor dst, bool, const DebugContext &debugContext) {
  requireMatch(src, dst.elementType(), dst.numElements(), dst);
  requireWriteable("Copy", dst);
  Step &step = begin(*this, "copy", debugContext);
  step.in = {src};
  step.out = {dst};
}

Copy::Copy(const DataStream &stream, Tensor dst, bool, const DebugContext &debugContext) {
  transferStream(begin(*this, "stream", debugContext), stream.impl, dst, false);
}
Copy::Copy(Tensor src, const DataStream &stream, bool, const DebugContext &debugContext) {
  transferStream(begin(*this, "stream", debugContext), stream.impl, src, true);
}
Copy::Copy(const RemoteBuffer &buffer, Tensor dst, const DebugContext &debugContext) {
  transfer(begin(*this, "remote", debugContext), buffer.impl, dst, false);
}
Copy::Copy(Tensor src, const RemoteBuffer &buffer, const DebugContext &debugContext) {
  transfer(begin(*this, "remote", debugContext), buffer.impl, src, true);
}
Copy::Copy(const RemoteBuffer &buffer, Tensor dst, Tensor offset, const DebugContext &debugContext) {
  transferRows(begin(*this, "remote", debugContext), buffer.impl, dst, false, offset);
}
Copy::Copy(Tensor src, const RemoteBuffer &buffer, Tensor offset, const DebugContext &debugContext) {
  transferRows(begin(*this, "remote", debugContext), buffer.impl, src, true, offset);
}

Copy::Copy(const FunctionBuffer &buffer, const Function &function, const DebugContext &debugContext) {
  if (!buffer.impl || buffer.impl != function.impl)
    fail<control_program_error>("the function buffer belongs to another function");
  begin(*this, "loadCode", debugContext).body = {function.impl};
}

Sync::Sync(SyncType, const DebugContext &debugContext) { begin(*this, "sequence", debugContext); }

WriteUndef::WriteUndef(Tensor t, const DebugContext &debugContext) {
  if (t.containsConstant()) fail<control_program_error>("WriteUndef of ", t, ", which holds constants");
  begin(*this, "writeUndef", debugContext).out = {t};
}

AssumeEqualAcrossReplicas::AssumeEqualAcrossReplicas(Tensor t, const DebugContext &debugContext) {
  begin(*this, "assumeEqual", debugContext).in = {t};
}

PrintTensor::PrintTensor(StringRef title, Tensor t, const DebugContext &debugContext) {
  Step &step = begin(*this, "print", debugContext);
  step.in = {t};
  step.text = title;
}

Abort::Abort(const DebugContext &debugContext) : Abort("", debugContext) {}
Abort::Abort(const std::string &message, const DebugContext &debugContext) {
  begin(*this, "abort", debugContext).text = message;
}

AbortOnCondition::AbortOnCondition(Tensor predicate, const DebugContext &debugContext)
    : AbortOnCondition(predicate, "", debugContext) {}

AbortOnCondition::AbortOnCondition(Tensor predicate, const std::string &message,
                                   const DebugContext &debugContext) {
  Step &step = begin(*this, "abort", debugContext);
  step.in = {scalarOf("AbortOnCondition", predicate)};
  step.text = message;
}

} // namespace poplar::program
