// Group normalisation. Each kernel sees one group of one sample as one row.
#include "library.hpp"
#include <popnn/GroupNorm.hpp>

namespace popnn::gn {
using namespace testsdk;

namespace {

Tensor byGroup(const LibraryCall &call, const Tensor &acts, std::size_t groups, const OptionFlags &options) {
  call.requireType(acts.elementType(), {FLOAT, HALF});
  call.require(acts.rank() >= 2 && acts.numElements() > 0 && groups > 0 && acts.dim(1) % groups == 0,
               "cannot divide the channels of ", acts, " into ", groups, " groups");
  const bool strided = isTrue(call.options(options, "groupNormStridedChannelGrouping"),
                              "groupNormStridedChannelGrouping", true);
  const Tensor grouped =
      strided ? acts.reshapePartial(1, 2, {acts.dim(1) / groups, groups}).dimRoll(2, 1) : acts;
  return grouped.reshape({acts.dim(0) * groups, acts.numElements() / acts.dim(0) / groups});
}

// The ints say whether the variance is unbiased and the algorithm stable. The unstable one
// subtracts two rounded squares, and so cancels when the mean is large.
const Kernel statisticsKernel("normStatistics", [](Replica &r, const Step &s) {
  const auto x = r.read<double>(s.in[0]);
  const std::size_t n = s.in[0].dim(1);
  std::vector<double> means, inverses;
  for (const double *row = x.data(); row != x.data() + x.size(); row += n) {
    double mean = 0, variance = 0;
    for (std::size_t i = 0; i < n; ++i) mean += row[i];
    mean /= n;
    for (std::size_t i = 0; i < n; ++i) variance += (row[i] - mean) * (row[i] - mean) / n;
    if (!s.ints[1]) variance = larger(float(variance + mean * mean) - float(mean) * float(mean), 0.0);
    if (s.ints[0] && n > 1) variance *= n / (n - 1.0);
    means.push_back(mean);
    inverses.push_back(1 / std::sqrt(variance + s.reals[0]));
  }
  r.write(s.out[0], means);
  r.write(s.out[1], inverses);
});

const Kernel whitenKernel("whiten", [](Replica &r, const Step &s) {
  auto x = r.read<double>(s.in[0]);
  const auto means = r.read<double>(s.in[1]), inverses = r.read<double>(s.in[2]);
  const std::size_t n = s.in[0].dim(1);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = (x[i] - means[i / n]) * inverses[i / n];
  r.write(s.out[0], x);
});

const Kernel affineKernel("channelAffine", [](Replica &r, const Step &s) {
  auto x = r.read<double>(s.in[0]);
  const auto gamma = r.read<double>(s.in[1]), beta = r.read<double>(s.in[2]);
  const std::size_t field = x.size() / s.in[0].dim(0) / gamma.size();
  for (std::size_t i = 0; i < x.size(); ++i)
    x[i] = x[i] * gamma[i / field % gamma.size()] + beta[i / field % gamma.size()];
  r.write(s.out[0], x);
});

} // namespace

std::pair<Tensor, Tensor> groupNormStatistics(Graph &graph, Tensor acts, float eps, program::Sequence &prog,
                                              unsigned numGroups, bool unbiasedVarEstimate, bool stableAlgo,
                                              const Type &, const DebugContext &debugContext,
                                              const OptionFlags &options) {
  const LibraryCall call(graph, "popnn::groupNormStatistics", debugContext, {acts});
  const Tensor rows = byGroup(call, acts, numGroups, options);
  const Tensor mean = call.result(acts.elementType(), {rows.dim(0)}),
               invStdDev = call.result(acts.elementType(), {rows.dim(0)});
  prog.add(call.step("normStatistics", {rows}, {mean, invStdDev}, {unbiasedVarEstimate, stableAlgo}, {eps}));
  return {mean, invStdDev};
}

Tensor groupNormWhiten(Graph &graph, const Tensor &acts, const Tensor &mean, const Tensor &invStdDev,
                       program::Sequence &prog, const DebugContext &debugContext,
                       const OptionFlags &options) {
  const LibraryCall call(graph, "popnn::groupNormWhiten", debugContext, {acts, mean, invStdDev});
  const std::size_t groups = mean.numElements() / std::max<std::size_t>(acts.dim(0), 1);
  const Tensor rows = byGroup(call, acts, groups, options),
               out = call.result(acts.elementType(), acts.shape());
  call.requireTensor(mean, acts.elementType(), {rows.dim(0)});
  call.requireTensor(invStdDev, acts.elementType(), {rows.dim(0)});
  prog.add(call.step("whiten", {rows, mean, invStdDev}, {byGroup(call, out, groups, options)}));
  return out;
}

std::pair<Tensor, Tensor> groupNormalise(Graph &graph, const Tensor &acts, const Tensor &gamma,
                                         const Tensor &beta, const Tensor &mean, const Tensor &invStdDev,
                                         program::Sequence &prog, const DebugContext &debugContext,
                                         const OptionFlags &options) {
  const LibraryCall call(graph, "popnn::groupNormalise", debugContext, {gamma, beta});
  call.requireTensor(gamma, acts.elementType(), {acts.dim(1)});
  call.requireTensor(beta, acts.elementType(), {acts.dim(1)});
  const Tensor whitened = groupNormWhiten(graph, acts, mean, invStdDev, prog, debugContext, options);
  const Tensor out = call.result(acts.elementType(), acts.shape());
  prog.add(call.step("channelAffine", {whitened, gamma, beta}, {out}));
  return {out, whitened};
}

} // namespace popnn::gn
