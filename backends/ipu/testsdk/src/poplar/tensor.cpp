// Views. Each is a list of strided runs, so a large contiguous tensor costs nothing to describe.
#include "core.hpp"
#include <numeric>

namespace testsdk {

const View &viewOf(const Tensor &t) {
  if (!t.valid()) fail<tensor_creation_error>("use of a default-constructed tensor");
  return *t.impl;
}

Tensor makeTensor(View view) { return {std::make_shared<View>(std::move(view))}; }

std::size_t product(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), std::size_t(1), std::multiplies<>());
}

void appendRun(std::vector<Run> &runs, Run run) {
  if (run.count == 0) return;
  if (run.count == 1) run.stride = 1;
  if (!runs.empty() && runs.back().variable == run.variable) {
    Run &last = runs.back();
    const Int stride = last.count == 1 ? run.start - last.start : last.stride;
    if (run.start == last.start + last.count * stride && (run.count == 1 || run.stride == stride)) {
      last.stride = stride;
      last.count += run.count;
      return;
    }
  }
  runs.push_back(run);
}

namespace {

// Finds a view's elements by their row-major position.
class Locator {
public:
  explicit Locator(const View &view) : runs(view.runs) {
    Int end = 0;
    for (const Run &run : runs) ends.push_back(end += run.count);
  }

  // Appends the elements at positions at, at + step, ...
  void pick(std::vector<Run> &out, Int at, Int count, Int step) const {
    while (count > 0) {
      const std::size_t i = std::upper_bound(ends.begin(), ends.end(), at) - ends.begin();
      const Run &run = runs[i];
      const Int offset = at - (ends[i] - run.count);
      const Int room = step > 0 ? (run.count - 1 - offset) / step + 1 : step < 0 ? offset / -step + 1 : count;
      const Int taken = std::min(count, room);
      appendRun(out, {run.variable, run.start + offset * run.stride, taken, step * run.stride});
      at += taken * step;
      count -= taken;
    }
  }

private:
  const std::vector<Run> &runs;
  std::vector<Int> ends;
};

// A strided selection from a tensor, which starts as the whole of it.
struct Selection {
  explicit Selection(const Tensor &t) : source(viewOf(t)), shape(source.shape), strides(shape.size(), 1) {
    for (std::size_t d = shape.size(); d-- > 1;) strides[d - 1] = strides[d] * shape[d];
  }

  void narrow(std::size_t d, std::size_t begin, std::size_t end) {
    if (begin > end || end > shape[d])
      fail<index_error>("slice [", begin, ",", end, ") is outside dimension ", d, " of ", shape);
    offset += begin * strides[d];
    shape[d] = end - begin;
  }

  Tensor tensor() const {
    View view{source.store, source.type, shape, {}};
    if (product(shape) == 0) return makeTensor(view);
    // The innermost dimensions merge into one row for as long as their strides agree.
    std::size_t outer = shape.size();
    Int count = 1, step = 1;
    for (; outer > 0; --outer) {
      if (count == 1) step = strides[outer - 1];
      else if (shape[outer - 1] != 1 && strides[outer - 1] != step * count) break;
      count *= shape[outer - 1];
    }
    const Locator locator(source);
    for (Int row = 0, rows = product(shape) / count; row < rows; ++row) {
      Int at = offset, rest = row;
      for (std::size_t d = outer; d-- > 0; rest /= shape[d]) at += rest % Int(shape[d]) * strides[d];
      locator.pick(view.runs, at, count, step);
    }
    return makeTensor(std::move(view));
  }

  const View &source;
  Shape shape;
  std::vector<Int> strides;
  Int offset = 0;
};

// A set of elements of variables.
class ElementSet {
public:
  // Returns whether any element of the view was there already.
  bool visit(const View &view, bool insert) {
    bool seen = false;
    for (const Run &run : view.runs) {
      std::vector<bool> &members = variables[run.variable];
      members.resize(view.store->variables[run.variable].size);
      for (Int i = 0; i < run.count; ++i) {
        auto member = members[run.start + i * run.stride];
        seen |= member;
        member = member || insert;
      }
    }
    return seen;
  }

private:
  std::map<Int, std::vector<bool>> variables;
};

} // namespace
} // namespace testsdk

namespace poplar {
using namespace testsdk;

Type Tensor::elementType() const { return viewOf(*this).type; }
Shape Tensor::shape() const { return viewOf(*this).shape; }
unsigned Tensor::rank() const { return viewOf(*this).shape.size(); }
std::size_t Tensor::numElements() const { return product(viewOf(*this).shape); }
std::string Tensor::shapeToString() const { return Word(shape()).text; }

std::size_t Tensor::dim(unsigned i) const {
  if (i >= rank()) fail<index_error>("tensor ", *this, " has no dimension ", i);
  return impl->shape[i];
}

Tensor Tensor::operator[](std::size_t i) const { return slice(i, i + 1).squeeze({0}); }

Tensor Tensor::slice(std::size_t begin, std::size_t end, unsigned dimension) const {
  dim(dimension);
  Selection selection(*this);
  selection.narrow(dimension, begin, end);
  return selection.tensor();
}

Tensor Tensor::slice(ArrayRef<std::size_t> begin, ArrayRef<std::size_t> end) const {
  if (begin.size() != end.size() || begin.size() > rank())
    fail<index_error>("the bounds of a slice do not match the rank of ", *this);
  Selection selection(*this);
  for (std::size_t d = 0; d < begin.size(); ++d) selection.narrow(d, begin[d], end[d]);
  return selection.tensor();
}

Tensor Tensor::reshape(ArrayRef<std::size_t> shape) const {
  View view = viewOf(*this);
  view.shape.assign(shape.begin(), shape.end());
  if (product(view.shape) != numElements())
    fail<tensor_creation_error>("cannot reshape ", *this, " to ", view.shape);
  return makeTensor(std::move(view));
}

Tensor Tensor::reshapePartial(unsigned beginIndex, unsigned endIndex, ArrayRef<std::size_t> newDims) const {
  if (beginIndex > endIndex || endIndex > rank())
    fail<index_error>("tensor ", *this, " has no dimensions [", beginIndex, ",", endIndex, ")");
  Shape dims = shape();
  dims.insert(dims.erase(dims.begin() + beginIndex, dims.begin() + endIndex), newDims.begin(), newDims.end());
  return reshape(dims);
}

Tensor Tensor::flatten() const { return reshape({numElements()}); }

Tensor Tensor::flatten(unsigned dimBegin, unsigned dimEnd) const {
  if (dimBegin >= dimEnd) fail<index_error>("no dimensions of ", *this, " to flatten");
  std::size_t size = 1;
  for (unsigned d = dimBegin; d < dimEnd; ++d) size *= dim(d);
  return reshapePartial(dimBegin, dimEnd, {size});
}

Tensor Tensor::expand(ArrayRef<std::size_t> indices) const {
  Shape dims;
  for (std::size_t d = 0; d <= rank(); ++d) {
    dims.insert(dims.end(), std::count(indices.begin(), indices.end(), d), 1);
    if (d < rank()) dims.push_back(dim(d));
  }
  if (dims.size() != rank() + indices.size()) fail<index_error>("cannot expand ", *this, " beyond its rank");
  return reshape(dims);
}

Tensor Tensor::squeeze(ArrayRef<std::size_t> indices) const {
  for (std::size_t d : indices)
    if (dim(d) != 1) fail<index_error>("cannot squeeze dimension ", d, " of ", *this);
  Shape dims;
  for (std::size_t d = 0; d < rank(); ++d)
    if (!std::count(indices.begin(), indices.end(), d)) dims.push_back(dim(d));
  return reshape(dims);
}

Tensor Tensor::dimShuffle(ArrayRef<unsigned> permutation) const {
  const Selection whole(*this);
  Selection selection = whole;
  for (unsigned d = 0; d < std::max<std::size_t>(rank(), permutation.size()); ++d)
    if (permutation.size() != rank() || std::count(permutation.begin(), permutation.end(), d) != 1)
      fail<index_error>("not a permutation of the dimensions of ", *this);
  for (unsigned d = 0; d < rank(); ++d) {
    selection.shape[d] = whole.shape[permutation[d]];
    selection.strides[d] = whole.strides[permutation[d]];
  }
  return selection.tensor();
}

Tensor Tensor::dimRoll(unsigned dimIdx, unsigned newIdx) const {
  dim(std::max(dimIdx, newIdx));
  std::vector<unsigned> permutation;
  for (unsigned d = 0; d < rank(); ++d)
    if (d != dimIdx) permutation.push_back(d);
  permutation.insert(permutation.begin() + newIdx, dimIdx);
  return dimShuffle(permutation);
}

Tensor Tensor::transpose() const { return dimShuffle({1, 0}); }

Tensor Tensor::broadcast(unsigned N, unsigned dimension) const {
  const std::size_t size = dim(dimension);
  Selection selection(*this);
  selection.shape.insert(selection.shape.begin() + dimension, N);
  selection.strides.insert(selection.strides.begin() + dimension, 0);
  return selection.tensor().reshapePartial(dimension, dimension + 2, {N * size});
}

Tensor Tensor::reverse(unsigned dimension) const {
  const Int size = dim(dimension);
  Selection selection(*this);
  selection.offset = (size - 1) * selection.strides[dimension];
  selection.strides[dimension] *= -1;
  return selection.tensor();
}

Tensor Tensor::subSample(unsigned stride, unsigned dimension) const {
  if (stride == 0) fail<index_error>("subSample needs a positive stride");
  const std::size_t size = dim(dimension);
  Selection selection(*this);
  selection.shape[dimension] = (size + stride - 1) / stride;
  selection.strides[dimension] *= stride;
  return selection.tensor();
}

Tensor Tensor::reinterpret(const Type &type) const {
  View view = viewOf(*this);
  if (view.store->target.getTypeSize(type) != view.store->target.getTypeSize(view.type))
    fail<type_error>("cannot reinterpret ", *this, " as ", type, ", which has another size");
  view.type = type;
  return makeTensor(std::move(view));
}

bool Tensor::isContiguous() const {
  const auto &runs = viewOf(*this).runs;
  return runs.empty() || (runs.size() == 1 && runs[0].stride == 1);
}

bool Tensor::containsAliases() const { return !isContiguous() && ElementSet().visit(*impl, true); }

bool Tensor::containsConstant() const {
  for (const Run &run : viewOf(*this).runs)
    if (impl->store->variables[run.variable].constant) return true;
  return false;
}

bool Tensor::intersectsWith(const Tensor &other) const {
  ElementSet elements;
  elements.visit(viewOf(*this), true);
  return elements.visit(viewOf(other), false);
}

Tensor concat(ArrayRef<Tensor> ts, unsigned dimension) {
  if (ts.empty()) fail<tensor_creation_error>("concat needs at least one tensor");
  View view{viewOf(ts[0]).store, ts[0].elementType(), ts[0].shape(), {}};
  std::vector<Locator> parts;
  std::size_t total = 0;
  for (const Tensor &t : ts) {
    ts[0].dim(dimension);
    total += view.shape[dimension] = t.dim(dimension);
    if (t.elementType() != view.type || t.shape() != view.shape || t.impl->store != view.store)
      fail<tensor_creation_error>("cannot concatenate ", ts[0], " and ", t, " along dimension ", dimension);
    parts.emplace_back(*t.impl);
  }
  view.shape[dimension] = total;
  const Int rows = product(Shape(view.shape.begin(), view.shape.begin() + dimension));
  for (Int row = 0; row < rows; ++row)
    for (std::size_t i = 0; i < ts.size(); ++i) {
      const Int width = ts[i].numElements() / rows;
      parts[i].pick(view.runs, row * width, width, 1);
    }
  return makeTensor(std::move(view));
}

} // namespace poplar
