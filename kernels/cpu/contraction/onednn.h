// oneDNN's float32 convolutions, as calls on one thread. Our own pool runs many of them side by
// side, each on a block of a few milliseconds, which is what lets a job be stopped.
#ifndef TENSORD_KERNELS_CPU_CONTRACTION_ONEDNN_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_ONEDNN_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace tensord::cpu::onednn {

using Pair = std::array<int64_t, 2>;

// x [height, width, channels] gives out [height, width, filters], both dense. Only the width is
// padded, by `pad` before it and as much as the output needs after it.
struct ConvolutionShape {
  int64_t channels;
  int64_t filters;
  Pair input;
  Pair kernel;
  Pair output;
  Pair strides;
  Pair dilations;
  int64_t pad;
};

// Generated code for one shape. Thread-safe. A call that returns false has failed, and has left
// anything in its output.
class Routine {
 public:
  virtual ~Routine() = default;

  virtual size_t scratch_bytes() const = 0;
  virtual bool Run(const float* x, const float* y, float* out, std::byte* scratch) const = 0;

  // Turns dense weights [filters, channels, kernel...] into the `y` of Run.
  virtual size_t weight_bytes() const = 0;
  virtual bool Arrange(const float* weights, float* y) const = 0;
};

// Null if oneDNN is not built in, or has no fast kernel for the shape. Making a routine takes
// milliseconds and maps memory for its code, so a bounded number are kept, for all steps to share.
std::shared_ptr<const Routine> Find(const ConvolutionShape& shape);

}  // namespace tensord::cpu::onednn

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_ONEDNN_H_
