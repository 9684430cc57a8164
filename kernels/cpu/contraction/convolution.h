// What the ways of convolving share.
#ifndef TENSORD_KERNELS_CPU_CONTRACTION_CONVOLUTION_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_CONVOLUTION_H_

#include "kernels/cpu/contraction/blocks.h"

namespace tensord::cpu {

// The sizes of a Convolution step, which it borrows.
struct Geometry {
  Geometry(const Step& step, const Convolution& op);

  int axes() const { return static_cast<int>(kernel.size()); }
  double Work() const;  // In multiply-adds.

  const Convolution& op;
  int64_t batch;
  // Of one group.
  int64_t channels;
  int64_t filters;
  // The window slides over the `image`, and stands at the `places`. Those are the spatial sizes of
  // x and of the output, or the other way round if it is transposed.
  Dims image;
  Dims places;
  Dims kernel;
  int64_t image_size;
  int64_t place_count;
  int64_t taps;
};

template <typename T>
struct ConvolutionData {
  const T* x;
  const T* w;
  const T* bias;  // May be null.
  T* out;
  std::byte* scratch;

  // As the addend of a block whose rows are the filters from this one on.
  Matrix<T> Bias(int64_t filter) const { return {bias != nullptr ? bias + filter : nullptr, 1, 0}; }
};

struct Interval {
  int64_t begin;
  int64_t end;
};

// The i below `count` for which first + i * step lies in [0, size).
inline Interval Inside(int64_t first, int64_t step, int64_t count, int64_t size) {
  const int64_t begin = first >= 0 ? 0 : step == 1 ? -first : (-first - 1) / step + 1;
  const int64_t room = size - first;
  const int64_t end = std::min(count, room <= 0 ? 0 : step == 1 ? room : (room - 1) / step + 1);
  return {std::min(begin, end), end};
}

// By the way that suits the sizes best.
size_t ConvolutionScratch(const Step& step, const Convolution& op, int threads);
void ConvolveFloats(const Context& context, const Geometry& g, const ConvolutionData<float>& data);

// Each way but the general one says how much scratch memory it needs, which is 0 if it does not
// suit the sizes.

// Plane by plane, where each filter reads one channel.
size_t DepthwiseScratch(const Geometry& g, int threads);
void ConvolveDepthwise(const Context& context, const Geometry& g,
                       const ConvolutionData<float>& data);

// For 3x3 kernels with many channels. Returns false if it does not suit, or if a result is not
// finite: it subtracts inputs from each other, and so may make NaN of an infinity.
size_t WinogradScratch(const Geometry& g, int threads);
bool ConvolveByWinograd(const Context& context, const Geometry& g,
                        const ConvolutionData<float>& data);

// By oneDNN, in bands of rows. Returns false if that declines or fails.
size_t LibraryScratch(const Geometry& g, int threads);
bool ConvolveByLibrary(const Context& context, const Geometry& g,
                       const ConvolutionData<float>& data);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_CONVOLUTION_H_
