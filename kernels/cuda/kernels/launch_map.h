// Launches a Map step on a kernel that was generated for it, if there is one.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_MAP_H_
#define TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_MAP_H_

#include <array>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/cuda/launch.h"
#include "kernels/graph/primitives/map.h"

namespace tensord::cuda {

// What a generated kernel is specialised for, beside its program. It holds no size.
struct MapLayout {
  // How a thread reads its elements of an input: in one access, one for all, or one by one.
  enum class Access : uint8_t { kStrided, kPacked, kRepeated };

  uint8_t rank = 1;   // Once the axes are merged.
  uint8_t lanes = 1;  // The neighbouring elements that a thread takes.
  std::array<Access, kMaxMapInputs> access = {};
};

// Gives a kernel built from MapSource(map, layout), or null to have the program interpreted.
using FindMapKernel = absl::FunctionRef<const void*(const Map& map, const MapLayout& layout)>;

// ForEachLaunch, for a step of any primitive.
void ForEachLaunch(const Step& step, const StepContext& context, FindMapKernel find,
                   absl::FunctionRef<void(const KernelLaunch&)> launch);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_MAP_H_
