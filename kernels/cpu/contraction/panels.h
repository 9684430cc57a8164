// The product of rows with weights that were packed ahead, on the calling thread.
#ifndef TENSORD_KERNELS_CPU_CONTRACTION_PANELS_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_PANELS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/graph/primitives/packed.h"

namespace tensord::cpu {

// out [m, n] = epilogue(x [m, k] times y [k, n] + bias + addend). No size is 0. The elements of a
// row are adjacent, and strides are in elements.
struct PanelProduct {
  int64_t m;
  int64_t n;
  int64_t k;
  const float* x;
  int64_t x_stride;
  // Panels, each [k, kPanelColumns], of one of kPanelTypes. The last is whole, whatever n.
  DType y_dtype;
  const std::byte* y;
  int64_t panel_stride;
  float* out;
  int64_t out_stride;
  const float* bias = nullptr;    // [n].
  const float* addend = nullptr;  // [m, n]. May be `out` itself.
  int64_t addend_stride = 0;
  Epilogue epilogue = Epilogue::kNone;
  // The panel that the thread will read next, to be fetched ahead; null for the one after the last.
  const std::byte* next = nullptr;
};

// Blocks for the caches itself, best with up to about 200 rows. Cannot be stopped.
void MultiplyPanels(const PanelProduct& product);

// As PackedIntegerProduct, for part of its rows and panels.
struct IntegerPanelProduct {
  int64_t m;
  int64_t n;
  int64_t groups;
  DType x_dtype;
  const std::byte* x;
  const std::byte* y;
  const int32_t* bias;  // May be null.
  int32_t* out;
  int64_t out_stride;
};

void MultiplyPanels(const IntegerPanelProduct& product);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_PANELS_H_
