// Instructions that pick elements by positions known only at run time.
#include "builder.hpp"

#include <popops/DynamicSlice.hpp>
#include <popops/TopK.hpp>

namespace driver {
namespace {

void sliceable(Builder &b) {
  const poplar::Type type = b.type();
  const Shape shape = b.shape();
  const std::size_t axis = b.integer(), length = b.integer();
  b.define(popops::createSliceableTensor(b.graph(), type, shape, {axis}, {length}, 0, b.name));
}

void dynamicSlice(Builder &b) {
  const Tensor t = b.tensor(), start = b.tensor();
  const std::size_t axis = b.integer(), length = b.integer();
  b.define(popops::dynamicSlice(b.graph(), t, start, {axis}, {length}, b.sequence(), b.name));
}

void dynamicUpdate(Builder &b) {
  const Tensor t = b.tensor(), part = b.tensor(), start = b.tensor();
  const std::size_t axis = b.integer();
  popops::dynamicUpdate(b.graph(), t, part, start, {axis}, {part.dim(axis)}, b.sequence(), b.name);
}

// How rows of a matrix are looked up or, given an operation, updated.
struct Lookup {
  Lookup(Builder &b, const poplar::Type &type, const Shape &shape, std::size_t count,
         const std::string &operation = "")
      : options(optionsFor(operation)),
        plan(popops::embedding::plan(b.graph(), type, shape.at(0), shape.at(1), {count}, options)) {}

  static poplar::OptionFlags optionsFor(const std::string &operation) {
    if (operation.empty()) return {{"usedForUpdate", "false"}};
    return {{"usedForSlice", "false"}, {"operationForUpdate", operation}};
  }

  poplar::OptionFlags options;
  popops::SlicePlan plan;
};

void lookupTable(Builder &b) {
  const poplar::Type type = b.type();
  const Shape shape = b.shape();
  const Lookup lookup(b, type, shape, b.integer());
  b.define(
      popops::createSliceableTensor(b.graph(), type, shape, {0}, {1}, lookup.plan, lookup.options, b.name));
}

void multiSlice(Builder &b) {
  const Tensor t = b.tensor(), rows = b.tensor();
  const Lookup lookup(b, t.elementType(), t.shape(), rows.dim(0));
  b.define(
      popops::multiSlice(b.graph(), t, rows, {0}, {1}, b.sequence(), lookup.plan, lookup.options, b.name));
}

void multiUpdate(Builder &b) {
  const std::string operation(b.word());
  const Tensor t = b.tensor(), updates = b.tensor(), rows = b.tensor();
  const Lookup lookup(b, t.elementType(), t.shape(), rows.dim(0), operation);
  if (operation == "add") {
    popops::multiUpdateAdd(b.graph(), t, updates, rows, b.tensor(), {0}, {1}, b.sequence(), lookup.plan,
                           lookup.options, b.name);
  } else if (operation == "max") {
    popops::multiUpdateMax(b.graph(), t, updates, rows, {0}, {1}, b.sequence(), lookup.plan, lookup.options,
                           b.name);
  } else {
    popops::multiUpdateMul(b.graph(), t, updates, rows, {0}, {1}, b.sequence(), lookup.plan, lookup.options,
                           b.name);
  }
}

void argSort(Builder &b) {
  const Tensor t = b.tensor();
  const bool descending = b.flag(), stable = true;
  const auto order = descending ? popops::SortOrder::DESCENDING : popops::SortOrder::ASCENDING;
  const popops::TopKParams params(t.dim(t.rank() - 1), descending, order, stable);
  b.define(popops::topKWithPermutation(b.graph(), b.sequence(), t, params, b.name).second);
}

} // namespace

const Instruction *indexingInstruction(std::string_view name) {
  static const Named<Instruction> table[] = {
      {"sliceable", sliceable},      {"dynamic_slice", dynamicSlice}, {"dynamic_update", dynamicUpdate},
      {"lookup_table", lookupTable}, {"multi_slice", multiSlice},     {"multi_update", multiUpdate},
      {"argsort", argSort},
  };
  return find(table, name);
}

} // namespace driver
