// Each misuse must be refused, and for the right reason.
#include "bench.hpp"
#include <poplin/MatMul.hpp>
#include <popops/ElementWise.hpp>
#include <popops/Pad.hpp>
#include <popops/Zero.hpp>
#include <sstream>

namespace {

void graphs() {
  refuses("variable \"lost\" is not mapped", [](Bench &b) {
    b.g.setTileMapping(b.g.addVariable(FLOAT, {2}, "lost")[0], 0);
    b.load();
  });
  refuses("constant \"<const>\" is not mapped", [](Bench &b) {
    b.g.addConstant(FLOAT, {2}, 1);
    b.load();
  });
  refuses("aliased", [](Bench &b) { Copy(b.variable(FLOAT, {4}), b.variable(FLOAT, {2}).broadcast(2, 0)); });
  refuses("holds constants",
          [](Bench &b) { Copy(b.variable(FLOAT, {3}), popops::pad(b.g, b.variable(FLOAT, {2}), {1}, {0})); });
  refuses("does not convert", [](Bench &b) { Copy(b.variable(FLOAT, {2}), b.variable(INT, {2})); });
  refuses("Out of memory on tile 7: 640000 bytes", [](Bench &b) {
    const Tensor t = b.variable(FLOAT, {160000});
    b.g.setTileMapping(t, 7);
    popops::zero(b.g, t, b.prog);
    b.load();
  });
}

void libraries() {
  using namespace popops::expr;
  refuses("popops::addCodelets", [](Bench &b) {
    Graph bare(b.device);
    popops::zero(bare, bare.addVariable(FLOAT, {1}), b.prog);
  });
  refuses("float and half do not match",
          [](Bench &b) { popops::add(b.g, b.variable(FLOAT, {2}), b.variable(HALF, {2}), b.prog); });
  refuses("cannot be written in parallel",
          [](Bench &b) { popops::mapInPlace(b.g, -_1, {b.variable(FLOAT, {1}).broadcast(2, 0)}, b.prog); });
  refuses("placeholder 0",
          [](Bench &b) { popops::map(b.g, -PlaceHolder(0), {b.variable(FLOAT, {1})}, b.prog); });
  refuses("no codelet", [](Bench &b) { popops::map(b.g, _1 + _1, {b.variable(SIGNED_CHAR, {1})}, b.prog); });
  refuses("from long long to int",
          [](Bench &b) { popops::cast(b.g, b.variable(LONGLONG, {1}), INT, b.prog); });
  refuses("type int is not supported", [](Bench &b) {
    poplin::matMul(b.g, b.variable(INT, {1, 1}), b.variable(INT, {1, 1}), b.prog);
  });
  refuses("outside this virtual graph", [](Bench &b) {
    Graph second = b.g.createVirtualGraph(1472, 2944);
    popops::zero(second, b.variable(FLOAT, {1}), b.prog);
  });
  refuses("unknown vertex type", [](Bench &b) { b.g.addVertex(b.g.addComputeSet(), "Twice"); });
  refuses("field 'out' of vertex Twice is not connected", [](Bench &b) {
    b.g.addCodelets("codelets.cpp");
    const ComputeSet set = b.g.addComputeSet();
    b.g.setTileMapping(b.g.addVertex(set, "Twice", {{"in", b.variable(INT, {})}}), 0);
    b.prog.add(Execute(set));
    b.load();
  });
}

void engines() {
  refuses("limited to 134217728", [](Bench &b) { b.g.addHostToDeviceFIFO("big", FLOAT, (32 << 20) + 1); });
  refuses("'in' is not connected", [](Bench &b) {
    b.prog.add(Copy(b.g.addHostToDeviceFIFO("in", FLOAT, 1), b.variable(FLOAT, {1})));
    b.load().run();
  });
  refuses("more than one IPU", [](Bench &b) {
    const RemoteBuffer buffer = b.g.addRemoteBuffer("r", FLOAT, 1);
    const Tensor t = b.variable(FLOAT, {1});
    b.prog.add(Copy(t, buffer));
    b.prog.add(Copy(buffer, poputil::cloneToIpu(b.g, t, 1)));
    b.load();
  });
  refuses("before its code was copied", [](Bench &b) {
    const Function f = b.g.addFunction(Sequence());
    b.g.addFunctionBuffer(f, FunctionBufferMappingType::REMOTE);
    b.prog.add(Call(f));
    b.load().run();
  });
  refuses("not attached", [](Bench &b) {
    b.device.detach();
    b.load();
  });
  refuses("unrecognised option", [](Bench &b) {
    compileGraph(b.g, {b.prog}, {{"debug.instrumnt", "true"}});
  });
  refuses("damaged", [](Bench &b) {
    std::stringstream whole;
    compileGraph(b.g, {b.prog}).serialize(whole);
    std::stringstream cut(whole.str().substr(0, whole.str().size() - 1));
    Executable::deserialize(cut);
  });
}

void ipuModel() {
  IPUModel model;
  model.numIPUs = 2;
  refuses(
      "only hardware targets support replication", [](Bench &b) { Graph(b.device, replication_factor(2)); },
      model.createDevice());
  refuses(
      "only executables for hardware",
      [](Bench &b) {
        std::stringstream out;
        compileGraph(b.g, {b.prog}).serialize(out);
      },
      model.createDevice());
  refuses(
      "does not support remote buffers",
      [](Bench &b) {
        b.prog.add(Copy(b.variable(FLOAT, {1}), b.g.addRemoteBuffer("r", FLOAT, 1)));
        b.load();
      },
      model.createDevice());
}

} // namespace

int main() {
  graphs();
  libraries();
  engines();
  ipuModel();
  return failures != 0;
}
