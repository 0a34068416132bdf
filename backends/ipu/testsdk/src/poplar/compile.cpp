// Compiling: the checks that need the whole graph.
#include "core.hpp"
#include <poplar/Engine.hpp>

namespace testsdk {

void forEachStep(const Design &design, const std::function<void(const Step &)> &f) {
  std::set<const Step *> seen;
  std::vector<StepPtr> stack(design.programs.rbegin(), design.programs.rend());
  while (!stack.empty()) {
    const StepPtr step = stack.back();
    stack.pop_back();
    if (!seen.insert(step.get()).second) continue;
    f(*step);
    stack.insert(stack.end(), step->body.rbegin(), step->body.rend());
  }
}

namespace {

void checkMapped(Store &store) {
  for (Variable &variable : store.variables)
    for (const Span &span : variable.spans())
      if (span.tile == noTile)
        fail<invalid_tile_mapping>("element ", span.end - 1, " of ",
                                   variable.constant ? "constant" : "variable", " \"", variable.name,
                                   "\" is not mapped to a tile");
}

void checkComputeSet(const Design &design, const Step &set) {
  View written{design.store, CHAR, {}, {}};
  for (const StepPtr &member : set.body) {
    if (member->op == "vertex") checkVertex(design, *member);
    for (const Tensor &t : member->out)
      written.runs.insert(written.runs.end(), t.impl->runs.begin(), t.impl->runs.end());
  }
  if (makeTensor(written).containsAliases())
    fail<graph_connection_error>("compute set \"", set.name, "\" writes an element twice");
}

void checkSteps(const Design &design) {
  std::map<std::string, int> bufferIpus;
  forEachStep(design, [&](const Step &step) {
    if (step.op == "computeSet") checkComputeSet(design, step);
    for (const auto *tensors : {&step.in, &step.out})
      for (const Tensor &t : *tensors)
        if (viewOf(t).store != design.store) fail<control_program_error>(t, " belongs to another graph");
    if (step.op != "remote") return;
    forEachPiece(step.out.empty() ? step.in[0] : step.out[0], [&](Int, Int, int tile) {
      const int ipu = tile / design.store->target.getTilesPerIPU();
      if (bufferIpus.emplace(step.text, ipu).first->second != ipu)
        fail<control_program_error>("remote buffer '", step.text, "' is used from more than one IPU");
    });
  });
}

void checkFit(const Design &design, const std::string &profilePath) {
  const Target &target = design.store->target;
  const auto fullest = std::max_element(design.tileBytes.begin(), design.tileBytes.end());
  if (target.getTargetType() != TargetType::IPU || *fullest <= target.getBytesPerTile()) return;
  graph_memory_allocation_error error(
      join({"Out of memory on tile ", fullest - design.tileBytes.begin(), ": ", *fullest,
            " bytes used but tiles only have ", target.getBytesPerTile(), " bytes of memory"}));
  error.profilePath = profilePath;
  throw error;
}

} // namespace

void requireFit(const Design &design) {
  checkFit(design, isTrue(design.options, "debug.allowOutOfMemory", isTrue(design.options, "autoReport.all"))
                       ? writeReport(design)
                       : "");
}

} // namespace testsdk

namespace poplar {
using namespace testsdk;

Executable compileGraph(const Graph &graph, ArrayRef<program::Program> progs, const OptionFlags &options,
                        ProgressFunc progressCallBack, const DebugContext &) {
  const auto progress = [&](int done) {
    if (progressCallBack) progressCallBack(done, 100);
  };
  if (graph.impl->tiles.size() != graph.impl->localTiles.size())
    fail("only a top-level graph can be compiled");
  progress(0);
  const auto design = std::make_shared<Design>(*graph.impl->design);
  design->options = engineOptions({}, options);
  for (const program::Program &prog : progs) design->programs.push_back(program::Sequence({prog}).impl);
  checkMapped(*design->store);
  checkSteps(*design);
  progress(50);
  design->tileBytes = peakTileBytes(*design);
  // With debug.allowOutOfMemory the error waits for the Engine's constructor.
  if (!isTrue(design->options, "debug.allowOutOfMemory")) requireFit(*design);
  writeReport(*design);
  progress(100);
  Executable executable;
  executable.impl = design;
  return executable;
}

} // namespace poplar
