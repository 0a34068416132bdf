// Instructions for places, control flow, the tiles' modes and custom vertices.
#include "builder.hpp"
#include "unverified.hpp"

#include <poplar/CSRFunctions.hpp>
#include <poprand/RandomGen.hpp>

namespace driver {
namespace {

void on(Builder &b) {
  const unsigned ipu = b.integer();
  b.moveTo(ipu, b.flag());
}

void endRepeat(Builder &b) {
  const program::Sequence body = b.finishSequence();
  b.sequence().add(program::Repeat(b.integer(), body, b.name));
}

void loadCode(Builder &b) {
  const std::size_t index = b.integer();
  const poplar::Function &function = b.functions.at(index);
  if (!b.functionBuffers.count(index))
    b.functionBuffers.emplace(index,
                              b.root.addFunctionBuffer(function, poplar::FunctionBufferMappingType::REMOTE));
  b.sequence().add(program::Copy(b.functionBuffers.at(index), function, b.name));
}

// No exception traps, as in the IR.
void floatModes(Builder &b) {
  const bool stochasticRounding = b.flag(), nanOnOverflow = b.flag();
  const poplar::FloatingPointBehaviour modes(false, false, false, stochasticRounding, nanOnOverflow);
  poplar::setFloatingPointBehaviour(b.root, b.sequence(), modes, b.name);
}

// The words are the class, the tile, the cycles (0 if unknown), and then a name and a tensor for each field.
void vertex(Builder &b) {
  poplar::Graph &graph = b.graph();
  const poplar::ComputeSet set = graph.addComputeSet(b.name);
  const poplar::VertexRef v = graph.addVertex(set, b.text());
  graph.setTileMapping(v, b.integer());
  if (const std::uint64_t cycles = b.integer()) graph.setPerfEstimate(v, cycles);
  while (!b.done()) {
    const std::string field = b.text();
    graph.connect(v[field], b.tensor());
  }
  b.sequence().add(program::Execute(set));
}

} // namespace

const Instruction *controlInstruction(std::string_view name) {
  static const Named<Instruction> table[] = {
      {"io_tiles", [](Builder &b) { b.ioTiles = b.integer(); }},
      {"on", on},
      {"name", [](Builder &b) { b.name = b.text(); }},
      {"begin", [](Builder &b) { b.open.emplace_back(); }},
      {"end_program", [](Builder &b) { b.programs.push_back(b.finishSequence()); }},
      {"end_function", [](Builder &b) { b.functions.push_back(b.root.addFunction(b.finishSequence())); }},
      {"end_repeat", endRepeat},
      {"call", [](Builder &b) { b.sequence().add(program::Call(b.functions.at(b.integer()), b.name)); }},
      {"load_code", loadCode},
      {"clock", [](Builder &b) { b.define(unverified::readClock(b.graph(), b.sequence(), b.name)); }},
      {"float_modes", floatModes},
      {"seed", [](Builder &b) { poprand::setSeed(b.root, b.tensor(), 0, b.sequence(), b.name); }},
      {"codelets", [](Builder &b) { b.root.addCodelets(b.codeletFiles.at(b.integer())); }},
      {"vertex", vertex},
  };
  return find(table, name);
}

} // namespace driver
