// Checks that several families of operators share.
#ifndef TENSORD_KERNELS_OPS_CHECKS_H_
#define TENSORD_KERNELS_OPS_CHECKS_H_

#include "kernels/graph/args.h"
#include "kernels/graph/builder.h"
#include "kernels/graph/lower/views.h"
#include "kernels/tensor/error.h"

namespace tensord {

inline Named NamedInput(const Args& args, std::string_view name) {
  return {.name = name, .view = args.Input(name)};
}

// Checks only the shape: the kernel that reads the entries checks them.
inline absl::StatusOr<Named> OffsetsInput(const Args& args, std::string_view name) {
  Named offsets = NamedInput(args, name);
  if (offsets.view.rank() == 1 && offsets.view.size() > 0) return offsets;
  return Invalid(name, " has shape ", FormatDims(offsets.view.shape),
                 ", but must be a flat list that starts with 0");
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_CHECKS_H_
