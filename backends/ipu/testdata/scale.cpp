#include <poplar/Vertex.hpp>

struct Scale : poplar::Vertex {
  poplar::InOut<poplar::Vector<float>> data;
  poplar::Input<float> by;

  bool compute() {
    for (unsigned i = 0; i < data.size(); ++i) data[i] *= *by;
    return true;
  }
};
