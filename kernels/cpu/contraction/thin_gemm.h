// Gemm's float32 products with so few rows or columns that reading the operands is the limit.
#ifndef TENSORD_KERNELS_CPU_CONTRACTION_THIN_GEMM_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_THIN_GEMM_H_

#include "kernels/cpu/contraction/gemm.h"

namespace tensord::cpu {

// As Gemm, but for the product's `finish`. Returns false, and does nothing, unless it is thin.
bool ThinGemm(const BlockProduct<float>& product, std::byte* scratch);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_THIN_GEMM_H_
