// What `conv` shares with the operator that takes its place once the weights are packed.
#ifndef TENSORD_KERNELS_OPS_CONVOLUTION_H_
#define TENSORD_KERNELS_OPS_CONVOLUTION_H_

#include "kernels/ops/windows.h"

namespace tensord {

// Adds all of conv's parameters.
Schema& WithConvParameters(Schema& schema);

// Checks them, for weights of shape `w`.
absl::StatusOr<Window> ReadConvWindow(const Args& args, Dims w);

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_CONVOLUTION_H_
