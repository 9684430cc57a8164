// Convert and Affine.
#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cpu/converter.h"
#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/loops.h"
#include "kernels/graph/primitives/copy.h"

namespace tensord::cpu {
namespace {

using Map =
    absl::FunctionRef<void(std::byte* to, const std::byte* from, int64_t count, bool stream)>;
using TileMap = absl::FunctionRef<void(std::byte* to, const std::byte* from, int64_t count)>;

void MapPieces(const Context& context, const Step& step, Map map) {
  const View& x = step.inputs[0];
  const View& y = step.outputs[0];
  const int64_t count = x.size();
  if (count == 0) return;
  const std::byte* from = context.data(x);
  std::byte* to = context.data(y);
  const int64_t from_bytes = ElementBytes(x.dtype);
  const int64_t to_bytes = ElementBytes(y.dtype);
  // In place, the line to write has just been read, so streaming would save nothing.
  const bool stream = to != from && context.ShouldStream(count * to_bytes);
  const int64_t grain = context.ItemsPerPiece(std::max(from_bytes, to_bytes));
  context.ForEachRange(count, grain, [&](int64_t begin, int64_t end) {
    map(to + begin * to_bytes, from + begin * from_bytes, end - begin, stream);
    FinishStreaming(stream);
  });
}

// For a map that cannot stream by itself, and takes at most `longest` elements.
void MapTiles(const Context& context, const Step& step, int64_t longest, TileMap map) {
  const int64_t from_bytes = ElementBytes(step.inputs[0].dtype);
  const int64_t to_bytes = ElementBytes(step.outputs[0].dtype);
  MapPieces(context, step, [&](std::byte* to, const std::byte* from, int64_t count, bool stream) {
    alignas(kLineBytes) std::array<std::byte, kTileElements * 8> tile;
    const int64_t length = stream ? kTileElements : longest;
    for (int64_t i = 0; i < count; i += length) {
      const int64_t size = std::min(length, count - i);
      for (int64_t at = 0; stream && at < size * from_bytes; at += kLineBytes) {
        Prefetch(from, (i + size) * from_bytes + at);
      }
      map(stream ? tile.data() : to + i * to_bytes, from + i * from_bytes, size);
      if (stream) BestMoveLoops().copy(to + i * to_bytes, tile.data(), size * to_bytes, true);
    }
  });
}

template <typename T>
void AffineScalars(const Affine& op, void* to, const void* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(to)[i] = AffineInt64(op, static_cast<const T*>(from)[i]);
  }
}

// Whether AffineInt64 gives float64's result for every element up to this magnitude.
bool Float64IsEnough(const Affine& op, double magnitude) {
  const double growth = (1 + std::abs(op.scale)) * (1 + std::abs(op.alpha));
  return (magnitude + std::abs(op.bias)) * growth < 0x1p52;
}

void RunConvert(const Context& context, const Step& step, const Convert& /*op*/) {
  const Converter convert(step.outputs[0].dtype, step.inputs[0].dtype);
  MapTiles(context, step, step.outputs[0].size(), convert);
}

void RunAffine(const Context& context, const Step& step, const Affine& op) {
  const DType dtype = step.inputs[0].dtype;
  const bool is_float = kFloatTypes.contains(dtype);
  const bool wide = op.wide || !is_float || dtype == DType::kFloat64;
  const DType real = wide ? DType::kFloat64 : DType::kFloat32;
  const MathLoops& loops = BestMathLoops();
  const auto affine = wide ? loops.float64.affine : loops.float32.affine;
  if (dtype == real) {
    MapPieces(context, step, [&](std::byte* to, const std::byte* from, int64_t count, bool stream) {
      affine(op, to, from, count, stream);
    });
    return;
  }

  const Converter widen(real, dtype);
  const Converter narrow(dtype, real);
  MapTiles(context, step, kTileElements, [&](std::byte* to, const std::byte* from, int64_t count) {
    alignas(kLineBytes) std::array<double, kTileElements> tile;
    widen(tile.data(), from, count);
    if (SizeOf(dtype) == 8 && !Float64IsEnough(op, loops.largest_magnitude(tile.data(), count))) {
      (dtype == DType::kInt64 ? AffineScalars<int64_t> : AffineScalars<uint64_t>)(op, to, from,
                                                                                  count);
      return;
    }
    affine(op, tile.data(), tile.data(), count, false);
    narrow(to, tile.data(), count);
  });
}

}  // namespace

void AddConversionKernels(KernelSet& kernels) {
  kernels.Add<Convert, RunConvert>(kAnyType);
  kernels.Add<Affine, RunAffine>(kNumericTypes);
}

}  // namespace tensord::cpu
