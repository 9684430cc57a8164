#include "kernels/cuda/kernels/kernel_set.h"
#include "kernels/cuda/kernels/random_parameters.h"

namespace tensord::cuda {
namespace {

void LaunchRandom(const Random& op, const Launcher& launcher) {
  const View& y = launcher.step.outputs[0];
  std::byte* out = launcher.context.outputs[0];
  launcher.Launch("random", RandomKernel(y.dtype),
                  {CeilDiv(static_cast<int64_t>(y.bytes()), kBlock * kWidestWord)},
                  RandomParameters{.op = op,
                                   .out = out,
                                   .count = y.size(),
                                   .aligned = Address(out) % kWidestWord == 0,
                                   .guard = launcher.guard()});
}

void LaunchDrawClasses(const DrawClasses& op, const Launcher& launcher) {
  const View& y = launcher.step.outputs[0];
  const DrawClassesParameters p = {
      .op = op,
      .totals = reinterpret_cast<const double*>(launcher.context.inputs[0]),
      .classes = launcher.step.inputs[0].shape[1],
      .out = reinterpret_cast<int64_t*>(launcher.context.outputs[0]),
      .count = y.size(),
      .samples = MakeDivisor(y.shape[1]),
      .guard = launcher.guard()};
  launcher.Launch("draw_classes", DrawClassesKernel(), {CeilDiv(p.count, kBlock)}, p);
}

}  // namespace

void AddRandomKernels(KernelSet& kernels) {
  kernels.Add<Random, LaunchRandom>({DType::kFloat32, DType::kFloat64});
  kernels.Add<DrawClasses, LaunchDrawClasses>({DType::kFloat64});
}

}  // namespace tensord::cuda
