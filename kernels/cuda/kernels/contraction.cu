// Products and convolutions for when cuBLASLt and cuDNN are absent or decline, and to check them
// by.
#include "kernels/cuda/kernels/product_tile.cuh"
#include "kernels/graph/primitives/contraction_math.h"

namespace tensord::cuda {
namespace {

struct TilePlace {
  TENSORD_DEVICE TilePlace(const ProductTiles& tiles, int64_t tile)
      : column(TakeDigit(tile, tiles.across) * kProductTile),
        row(TakeDigit(tile, tiles.down) * kProductTile),
        matrix(tile) {}

  int64_t column;
  int64_t row;
  int64_t matrix;
};

// Calls store(row, column, sum) for this thread's share of the tile.
template <typename T, typename StoreOne>
TENSORD_DEVICE void ForEachSum(const ProductTiles& tiles, const TilePlace& at, TileSums<T>& sums,
                               StoreOne store) {
  TENSORD_NO_UNROLL
  for (int n = 0; n < kShare * kShare && at.row + TileRow(n / kShare) < tiles.m; ++n) {
    const T sum = sums.Next();
    const int64_t column = at.column + TileColumn(n % kShare);
    if (column < tiles.n) store(at.row + TileRow(n / kShare), column, sum);
  }
}

template <typename T>
TENSORD_DEVICE T Finished(Epilogue epilogue, T sum) {
  if constexpr (std::is_floating_point_v<T>) {
    return ApplyEpilogue(epilogue, sum);
  } else {
    return sum;
  }
}

template <typename T>
__global__ void __launch_bounds__(kBlock)
    Multiply(const __grid_constant__ MatrixProductParameters p) {
  if (Skipped(p.guard)) return;
  for (int64_t tile = blockIdx.x; tile < p.tiles.count; tile += gridDim.x) {
    const TilePlace at(p.tiles, tile);
    int64_t x = at.row * p.x.row_stride;
    int64_t y = at.column * p.y.column_stride;
    int64_t addend = 0;
    int64_t rest = at.matrix;
    TENSORD_NO_UNROLL
    for (int axis = 0; axis < p.rank; ++axis) {
      const int64_t i = TakeDigit(rest, p.axes[axis].size);
      x += i * p.axes[axis].x_stride;
      y += i * p.axes[axis].y_stride;
      addend += i * p.axes[axis].addend_stride;
    }
    const auto load_x = [&](int i, int64_t k) {
      return LoadTerm<T>(p.dtype, p.x.data, x + i * p.x.row_stride + k * p.x.column_stride);
    };
    const auto load_y = [&](int j, int64_t k) {
      return LoadTerm<T>(p.dtype, p.y.data, y + k * p.y.row_stride + j * p.y.column_stride);
    };
    TileSums<T> sums;
    AddTileProduct(MakeFactor(p.tiles.m - at.row, p.x.column_stride == 1, load_x),
                   MakeFactor(p.tiles.n - at.column, p.y.row_stride == 1, load_y), p.tiles.k, sums);
    ForEachSum(p.tiles, at, sums, [&](int64_t row, int64_t column, T sum) {
      sum *= static_cast<T>(p.alpha);
      if (p.addend.data != nullptr) {
        sum += LoadTerm<T>(p.dtype, p.addend.data,
                           addend + row * p.addend.row_stride + column * p.addend.column_stride);
      }
      StoreSum(p.dtype, p.out, (at.matrix * p.tiles.m + row) * p.tiles.n + column,
               Finished(p.epilogue, sum));
    });
  }
}

// The element of a plane of x that `tap` joins to `place`, or -1 if there is none.
TENSORD_DEVICE int64_t Source(const ConvolutionParameters& p, int64_t place, int64_t tap) {
  int64_t source = 0;
  int64_t stride = 1;
  TENSORD_NO_UNROLL
  for (int i = 0; i < p.rank; ++i) {
    const ConvolutionParameters::Axis& axis = p.axes[i];
    const int64_t shift = TakeDigit(tap, axis.kernel) * axis.dilation - axis.pad;
    int64_t position = TakeDigit(place, axis.places);
    if (p.transposed) {
      position -= shift;
      if (position < 0 || TakeDigit(position, axis.stride) != 0) return -1;
    } else {
      position = position * axis.stride.value + shift;
    }
    if (position < 0 || position >= axis.size) return -1;
    source += position * stride;
    stride *= axis.size;
  }
  return source;
}

TENSORD_DEVICE int64_t Element(const ConvolutionParameters& p, int64_t image, int64_t channel,
                               int64_t channels, int64_t place, int64_t places) {
  return p.channels_last ? (image * places + place) * channels + channel
                         : (image * channels + channel) * places + place;
}

template <typename T>
__global__ void __launch_bounds__(kBlock, 1)
    Convolve(const __grid_constant__ ConvolutionParameters p) {
  if (Skipped(p.guard)) return;
  for (int64_t tile = blockIdx.x; tile < p.tiles.count; tile += gridDim.x) {
    const TilePlace at(p.tiles, tile);
    const int64_t group = at.matrix;
    const int64_t filters = p.tiles.m;
    const auto load_weight = [&](int i, int64_t k) {
      const int64_t row = (group * filters + at.row + i) * p.tiles.k;
      if (!p.transposed && !p.channels_last) return LoadTerm<T>(p.dtype, p.w, row + k);
      const int64_t tap = TakeDigit(k, p.taps);
      if (p.channels_last) return LoadTerm<T>(p.dtype, p.w, row + tap * p.channels + k);
      return LoadTerm<T>(p.dtype, p.w,
                         ((group * p.channels + k) * filters + at.row + i) * p.taps.value + tap);
    };
    const auto load_patch = [&](int j, int64_t k) {
      int64_t image = at.column + j;
      const int64_t place = TakeDigit(image, p.places);
      const int64_t source = Source(p, place, TakeDigit(k, p.taps));
      if (source < 0) return T{0};
      return LoadTerm<T>(
          p.dtype, p.x,
          Element(p, image, group * p.channels + k, p.groups * p.channels, source, p.plane));
    };
    TileSums<T> sums;
    AddTileProduct(MakeFactor(filters - at.row, true, load_weight),
                   MakeFactor(p.tiles.n - at.column, false, load_patch), p.tiles.k, sums);
    ForEachSum(p.tiles, at, sums, [&](int64_t row, int64_t image, T sum) {
      const int64_t place = TakeDigit(image, p.places);
      const int64_t filter = group * filters + row;
      if (p.bias != nullptr) sum += LoadTerm<T>(p.dtype, p.bias, filter);
      const int64_t to = Element(p, image, filter, p.groups * filters, place, p.places.value);
      if (p.addend != nullptr) sum += LoadTerm<T>(p.dtype, p.addend, to);
      StoreSum(p.dtype, p.out, to, Finished(p.epilogue, sum));
    });
  }
}

// A thread for each result, since neighbouring rows seldom share their weights.
template <typename T>
__global__ void __launch_bounds__(kBlock) MultiplyGrouped(const GroupedProductParameters p) {
  if (Skipped(p.guard)) return;
  for (int64_t i = ThreadInGrid(); i < p.count; i += ThreadsInGrid()) {
    int64_t pick = i;
    const int64_t column = TakeDigit(pick, p.n);
    const int64_t x = Divide(pick, p.picks) * p.k;
    const int64_t w = LoadReadOnly(p.ids + pick) * p.group_stride + column * p.w.column_stride;
    T sum = 0;
    for (int64_t k = 0; k < p.k; ++k) {
      sum = MultiplyAdd(LoadTerm<T>(p.dtype, p.x, x + k),
                        LoadTerm<T>(p.dtype, p.w.data, w + k * p.w.row_stride), sum);
    }
    StoreSum(p.dtype, p.out, i, sum);
  }
}

__global__ void __launch_bounds__(kBlock) Eliminate(const DeterminantParameters p) {
  if (Skipped(p.guard)) return;
  const int64_t n = p.n.value;
  for (int64_t which = blockIdx.x; which < p.count; which += gridDim.x) {
    double* matrix = p.copies + which * n * n;
    for (int64_t i = threadIdx.x; i < n * n; i += blockDim.x) matrix[i] = p.x[which * n * n + i];
    PivotProduct product;
    for (int64_t i = 0; i < n; ++i) {
      __syncthreads();
      double* top = matrix + i * n;
      double* best = top;
      for (int64_t row = i + 1; row < n; ++row) {
        if (IsBetterPivot(matrix[row * n + i], best[i])) best = matrix + row * n;
      }
      const double pivot = best[i];
      product.Multiply(best != top ? -pivot : pivot);
      __syncthreads();
      for (int64_t j = i + threadIdx.x; j < n; j += blockDim.x) {
        const double held = top[j];
        top[j] = best[j];
        best[j] = held;
      }
      __syncthreads();
      for (int64_t place = (i + 1) * n + threadIdx.x; place < n * n; place += blockDim.x) {
        int64_t row = place;
        const int64_t j = TakeDigit(row, p.n);
        if (j > i) matrix[place] -= (pivot == 0 ? 0 : matrix[row * n + i] / pivot) * top[j];
      }
    }
    if (threadIdx.x == 0) p.out[which] = product.Value();
  }
}

}  // namespace

const void* MatrixProductKernel(DType dtype) {
  if (dtype == DType::kInt32) return Entry<Multiply<uint32_t>>();
  if (dtype == DType::kInt64) return Entry<Multiply<uint64_t>>();
  return dtype == DType::kFloat64 ? Entry<Multiply<double>>() : Entry<Multiply<float>>();
}

const void* ConvolutionKernel(DType dtype) {
  if (dtype == DType::kInt32) return Entry<Convolve<uint32_t>>();
  return dtype == DType::kFloat64 ? Entry<Convolve<double>>() : Entry<Convolve<float>>();
}

const void* GroupedProductKernel(DType dtype) {
  return dtype == DType::kFloat64 ? Entry<MultiplyGrouped<double>>()
                                  : Entry<MultiplyGrouped<float>>();
}

const void* DeterminantKernel() { return Entry<Eliminate>(); }

}  // namespace tensord::cuda
