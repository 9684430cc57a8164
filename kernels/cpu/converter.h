#ifndef TENSORD_KERNELS_CPU_CONVERTER_H_
#define TENSORD_KERNELS_CPU_CONVERTER_H_

#include <cstdint>

#include "kernels/cpu/loops.h"
#include "kernels/tensor/dtype.h"

namespace tensord::cpu {

// How many elements pass through the first-level cache at a time between two loops.
inline constexpr int64_t kTileElements = 512;

// ConvertElement over a range, for any two dtypes, by the fastest route that rounds only once: one
// vector loop, two with an exact dtype between them, or a scalar loop.
class Converter {
 public:
  Converter(DType to, DType from);

  void operator()(void* to, const void* from, int64_t count) const;

 private:
  int64_t to_bytes_;
  int64_t from_bytes_;
  ConvertLoop first_ = nullptr;   // Null when the bits stay as they are.
  ConvertLoop second_ = nullptr;  // Null when one loop does it.
};

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONVERTER_H_
