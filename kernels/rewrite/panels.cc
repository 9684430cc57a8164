#include <algorithm>

#include "kernels/graph/primitives/packed.h"
#include "kernels/rewrite/rules.h"

namespace tensord {
namespace {

// A few rows of every panel at a time, so that either order of `from` is read by whole lines.
template <typename T>
void Pack(const float* from, int64_t k, int64_t n, int64_t k_stride, int64_t n_stride, T* to) {
  const int64_t band = n_stride == 1 ? 16 : k;
  for (int64_t first = 0; first < k; first += band) {
    for (int64_t column = 0; column < n; column += kPanelColumns) {
      const int64_t width = std::min(kPanelColumns, n - column);
      for (int64_t i = first; i < std::min(k, first + band); ++i) {
        const float* source = from + i * k_stride + column * n_stride;
        T* row = to + column * k + i * kPanelColumns;
        if constexpr (std::is_same_v<T, float>) {
          if (n_stride == 1 && width == kPanelColumns) {
            std::copy_n(source, kPanelColumns, row);
            continue;
          }
        }
        for (int64_t j = 0; j < kPanelColumns; ++j) {
          row[j] = ConvertElement<T>(j < width ? source[j * n_stride] : 0.0F);
        }
      }
    }
  }
}

}  // namespace

DType PanelType(const Editor& editor) {
  switch (editor.options().precision) {
    case Precision::kBFloat16: return DType::kBFloat16;
    case Precision::kFloat16: return DType::kFloat16;
    default: return DType::kFloat32;
  }
}

int64_t PanelCount(int64_t columns) { return (columns + kPanelColumns - 1) / kPanelColumns; }

void PackPanels(const float* from, int64_t k, int64_t n, int64_t k_stride, int64_t n_stride,
                DType dtype, std::byte* to) {
  switch (dtype) {
    case DType::kBFloat16:
      return Pack(from, k, n, k_stride, n_stride, reinterpret_cast<BFloat16*>(to));
    case DType::kFloat16:
      return Pack(from, k, n, k_stride, n_stride, reinterpret_cast<Float16*>(to));
    default: return Pack(from, k, n, k_stride, n_stride, reinterpret_cast<float*>(to));
  }
}

}  // namespace tensord
