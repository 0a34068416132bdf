// Custom codelets. A vertex is a step: its text is the class, its ints are the tile and the cycle
// estimate (-1 until set), and its tensors are the fields it reads and writes, in their order.
#include "kernel.hpp"
#include "shell.hpp"
#include <dlfcn.h>
#include <fstream>

namespace testsdk {
namespace {

// The tensors of a vertex that hold one field.
struct Slot {
  const VertexField *field;
  std::size_t in, out;
  const Tensor &of(const Step &vertex) const { return field->read ? vertex.in[in] : vertex.out[out]; }
};

std::vector<Slot> slotsOf(const Design &design, const std::string &vertexClass) {
  const auto found = design.vertexClasses.find(vertexClass);
  if (found == design.vertexClasses.end())
    fail<unknown_vertex_type>("unknown vertex type '", vertexClass, "': add its codelets first");
  std::vector<Slot> slots;
  std::size_t in = 0, out = 0;
  for (const VertexField *field = found->second->fields; field->name; ++field) {
    slots.push_back({field, in, out});
    in += field->read;
    out += field->written;
  }
  return slots;
}

Slot slotOf(const Design &design, const FieldRef &ref, bool isEdge) {
  for (const Slot &slot : slotsOf(design, ref.impl->text))
    if (slot.field->name == ref.implField && slot.field->isEdge == isEdge) return slot;
  fail<unknown_field>("vertex ", ref.impl->text, " has no ", isEdge ? "Input, Output or InOut" : "plain",
                      " field '", ref.implField, "'");
}

std::string withoutSpaces(std::string name) {
  name.erase(std::remove(name.begin(), name.end(), ' '), name.end());
  return name;
}

Bytes readFile(const std::string &path) {
  std::ifstream in(path, std::ios::binary);
  if (!in) fail<file_load_error>("cannot read the codelet file '", path, "'");
  return Bytes(std::istreambuf_iterator<char>(in), {});
}

// popc lies beside the directory that this library was loaded from.
std::string popcPath() {
  Dl_info info;
  dladdr(reinterpret_cast<void *>(&packageHash), &info);
  const std::string library = info.dli_fname;
  return library.substr(0, library.rfind('/')) + "/../bin/popc";
}

Bytes compileCodelets(const std::string &source, const std::string &flags) {
  readFile(source);
  const TemporaryFile object, log;
  if (!runShell(shellQuote(popcPath()) + " " + flags + " " + shellQuote(source) + " -o " +
                shellQuote(object.path) + " >" + shellQuote(log.path) + " 2>&1")) {
    const Bytes output = readFile(log.path);
    fail<graph_program_compilation_error>("cannot compile '", source, "':\n",
                                          std::string(output.begin(), output.end()));
  }
  return readFile(object.path);
}

// Codelets always see two-byte halves, even where the target stores them wider.
Bytes recode(const Type &from, const Type &to, Bytes bytes) {
  return from == to ? bytes : encode(to, decode<double>(from, bytes));
}

const Kernel vertexKernel("vertex", [](Replica &r, const Step &s) {
  const VertexClass &type = *r.design.vertexClasses.at(s.text);
  const std::unique_ptr<void, void (*)(void *)> vertex(type.create(), type.destroy);
  const std::vector<Slot> slots = slotsOf(r.design, s.text);
  std::deque<Bytes> buffers;
  for (const Slot &slot : slots) {
    const Tensor &t = slot.of(s);
    Bytes &buffer =
        buffers.emplace_back(recode(r.design.store->encoding(t.elementType()), t.elementType(), r.load(t)));
    if (!slot.field->read) buffer.assign(buffer.size(), poison);
    slot.field->bind(vertex.get(), buffer.data(), t.numElements());
  }
  try {
    if (!type.compute(vertex.get())) throw std::runtime_error("compute() returned false");
  } catch (const std::exception &e) {
    fail<application_runtime_error>("vertex ", s.text, " on tile ", s.ints[0], ": ", e.what());
  }
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const Tensor &t = slots[i].of(s);
    if (slots[i].field->written)
      r.deferredWrites.emplace_back(
          t, recode(t.elementType(), r.design.store->encoding(t.elementType()), buffers[i]));
  }
  r.cycles += std::max<Int>(s.ints[1], 0);
});

} // namespace

// The shared object stays loaded for the life of the process.
void loadCodelets(Design &design, Bytes file) {
  const TemporaryFile copy;
  std::ofstream(copy.path, std::ios::binary).write(file.data(), file.size());
  void *library = dlopen(copy.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void *entry = library ? dlsym(library, "testsdkVertices") : nullptr;
  if (!entry) fail<file_load_error>("not a codelet file from this popc: ", dlerror());
  for (const VertexClass *type = reinterpret_cast<const VertexClass *(*)()>(entry)(); type->name; ++type)
    if (!design.vertexClasses.emplace(withoutSpaces(type->name), type).second)
      fail<graph_program_compilation_error>("vertex ", type->name, " is defined twice");
  design.codeletFiles.push_back(std::move(file));
}

void checkVertex(const Design &design, const Step &vertex) {
  if (vertex.ints[0] == noTile)
    fail<invalid_tile_mapping>("vertex ", vertex.text, " is not mapped to a tile");
  for (const Slot &slot : slotsOf(design, vertex.text)) {
    const Tensor &t = slot.of(vertex);
    if (!t.valid())
      fail<graph_connection_error>("field '", slot.field->name, "' of vertex ", vertex.text,
                                   slot.field->isEdge ? " is not connected" : " has no value");
    if (!slot.field->isEdge) placeTensor(t, {{1, int(vertex.ints[0])}});
  }
}

} // namespace testsdk

namespace poplar {
using namespace testsdk;

bool Graph::addCodelets(StringRef src, CodeletFileType type, StringRef compileFlags) {
  const std::string path = src;
  if (!impl->design->libraries.insert("file " + path).second) return false;
  const bool compiled =
      type == CodeletFileType::Object || (path.size() > 3 && path.substr(path.size() - 3) == ".gp");
  loadCodelets(*impl->design, compiled ? readFile(path) : compileCodelets(path, compileFlags));
  return true;
}

bool Graph::hasCodelet(StringRef codeletName) const {
  return impl->design->vertexClasses.count(withoutSpaces(codeletName));
}

ComputeSet Graph::addComputeSet(const DebugContext &debugContext) {
  return {makeProgram({"computeSet", debugContext.getPathName(), {}, {}, {}, {}, "", {}}).impl};
}

VertexRef Graph::addVertex(ComputeSet cs, StringRef vertexType) {
  Step vertex{"vertex", vertexType, {}, {}, {noTile, -1}, {}, withoutSpaces(vertexType), {}};
  for (const Slot &slot : slotsOf(*impl->design, vertex.text)) {
    vertex.in.resize(slot.in + slot.field->read);
    vertex.out.resize(slot.out + slot.field->written);
  }
  return {cs.impl->body.emplace_back(makeProgram(vertex).impl)};
}

VertexRef Graph::addVertex(ComputeSet cs, StringRef vertexType,
                           std::initializer_list<std::pair<StringRef, Tensor>> connections) {
  const VertexRef vertex = addVertex(cs, vertexType);
  for (const auto &[field, t] : connections) connect(vertex[field], t);
  return vertex;
}

void Graph::connect(FieldRef field, const Tensor &tensor) {
  const Slot slot = slotOf(*impl->design, field, true);
  const std::string user = join({"field '", field.implField, "' of vertex ", field.impl->text});
  if (tensor.elementType() != typeNamed(slot.field->type) || tensor.rank() != slot.field->isVector)
    fail<graph_connection_error>(user, " is a ", slot.field->isVector ? "vector" : "scalar", " of ",
                                 slot.field->type, " and cannot take ", tensor);
  if (slot.field->read) field.impl->in[slot.in] = tensor;
  if (slot.field->written) {
    requireWriteable(user, tensor);
    field.impl->out[slot.out] = tensor;
  }
}

void Graph::initialise(const FieldRef &field, Numbers value) {
  const Slot slot = slotOf(*impl->design, field, false);
  field.impl->in[slot.in] = constant(typeNamed(slot.field->type), {}, value, true, field.implField);
  setTileMapping(field.impl->in[slot.in], 0); // checkVertex moves it to the vertex's tile
}

void Graph::setPerfEstimate(const VertexRef &v, std::uint64_t cycles, std::uint64_t) {
  v.impl->ints[1] = cycles;
}

} // namespace poplar
