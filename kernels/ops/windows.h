// The parameters that convolution and pooling share.
#ifndef TENSORD_KERNELS_OPS_WINDOWS_H_
#define TENSORD_KERNELS_OPS_WINDOWS_H_

#include "kernels/graph/args.h"
#include "kernels/graph/primitives/pooling.h"
#include "kernels/graph/window.h"

namespace tensord {

// Adds auto_pad, dilations, kernel_shape, pads and strides, all optional, to the operator.
Schema& WithWindow(Schema& schema);

// Checks those, and works out the output for an input with these `spatial` sizes. `kernel` is what
// the weights say, or empty if only kernel_shape does. No sum or product of the result's sizes that
// a window's position needs can overflow.
absl::StatusOr<Window> ReadWindow(const Args& args, Dims spatial, Dims kernel,
                                  bool ceil_mode = false);

// One spatial axis of a window, over an input of `size`.
Slide SlideOf(const Window& window, int axis, int64_t size);

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_WINDOWS_H_
