// Writes the CUDA source of a kernel for one Map program. The text is made of fixed words and small
// numbers: immediates, sizes and strides are the kernel's parameters, and no name reaches it.
#ifndef TENSORD_KERNELS_CUDA_CODEGEN_MAP_SOURCE_H_
#define TENSORD_KERNELS_CUDA_CODEGEN_MAP_SOURCE_H_

#include <string>

#include "kernels/cuda/kernels/launch_map.h"

namespace tensord::cuda {

// The one kernel in each source.
inline constexpr char kGeneratedKernelName[] = "GeneratedMap";

std::string MapSource(const Map& map, const MapLayout& layout);

// Short, and the same only where the sources are.
std::string MapSourceKey(const Map& map, const MapLayout& layout);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_CODEGEN_MAP_SOURCE_H_
