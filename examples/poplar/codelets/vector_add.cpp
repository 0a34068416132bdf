#include <poplar/Vertex.hpp>

// The ipu backend runs this in place of the function vector_add of program.ir.
class VectorAdd : public poplar::Vertex {
public:
  poplar::Input<poplar::Vector<float>> x, y;
  poplar::Output<poplar::Vector<float>> z;

  bool compute() {
    for (unsigned i = z.size(); i-- > 0;) z[i] = x[i] + y[i];
    return true;
  }
};
