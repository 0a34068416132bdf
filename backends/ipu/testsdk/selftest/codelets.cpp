// Codelets for the self-test.
#include <poplar/Vertex.hpp>

namespace demo {

template <class T> class Scale : public poplar::Vertex {
public:
  poplar::Input<poplar::Vector<T>> x, y;
  poplar::InOut<poplar::Vector<T>> total;
  const float factor;

  bool compute() {
    for (unsigned i = 0; i < x.size(); ++i) total[i] += factor * (x[i] - y[i]);
    return true;
  }
};

template class Scale<float>;
template class Scale<half>;

} // namespace demo

struct Twice : poplar::MultiVertex {
  poplar::Input<int> in;
  poplar::Output<int> out;

  void compute(unsigned worker) {
    if (worker == 0) *out = 2 * in;
  }
};
