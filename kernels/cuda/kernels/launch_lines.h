// How lines are shared out among teams; and the scan, which the radix sort uses too.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_LINES_H_
#define TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_LINES_H_

#include <algorithm>

#include "kernels/cuda/kernels/launcher.h"
#include "kernels/cuda/kernels/line_parameters.h"

namespace tensord::cuda {

inline constexpr int kWarpShift = 5, kBlockShift = 8;
static_assert(1 << kWarpShift == kWarp && 1 << kBlockShift == kBlock);

struct Lines {
  static Lines Of(const View& x) { return {x.shape[0], x.shape[1], x.rank() > 2 ? x.shape[2] : 1}; }

  int64_t size() const { return outer * length * inner; }
  int64_t Tiles(int column_shift) const { return CeilDiv(inner, int64_t{1} << column_shift); }

  LineLayout Layout(int column_shift, int team_shift, int64_t chunk) const {
    const int64_t chunks = CeilDiv(length, chunk);
    return {.length = length,
            .inner = inner,
            .teams = outer * chunks * Tiles(column_shift),
            .tiles = MakeDivisor(Tiles(column_shift)),
            .chunks = MakeDivisor(chunks),
            .chunk = static_cast<int>(std::min(chunk, length)),
            .column_shift = column_shift,
            .team_shift = team_shift};
  }

  // A warp's width of columns, or less if that would leave many threads or multiprocessors idle.
  int ColumnShift() const {
    constexpr int kNarrowest = 3;
    int shift = std::min(kWarpShift, ShiftFor(inner));
    const bool few = size() <= 32 * kManyThreads && length > 64;
    while (shift > kNarrowest &&
           (7 * (Tiles(shift) << shift) > 8 * inner || (few && outer * Tiles(shift) < 128))) {
      --shift;
    }
    return shift;
  }

  // For kernels that loop along a chunk. A line stays whole if that is `whole` items for a thread.
  LineLayout Looping(int64_t whole) const {
    // Few enough for the sums of floats to stay accurate, and for one line to fill the GPU.
    constexpr int64_t kMostByThread = 64;
    const int column_shift = ColumnShift();
    const bool small = size() <= 2 * kManyThreads;
    // A warp joins its lanes without a barrier.
    const int most = inner == 1 && length <= 1024 && !small ? kWarpShift : kBlockShift;
    // On short rows, finding a seat and joining would cost more than a few elements do.
    const int each = small                                        ? kLineLoads
                     : inner == 1 && length > 32 && length <= 128 ? 4 * kLineLoads
                                                                  : 2 * kLineLoads;
    const int team_shift = std::min(most, column_shift + ShiftFor(CeilDiv(length, each)));
    const int lane_shift = team_shift - column_shift;
    const int64_t by_thread = std::clamp<int64_t>(
        int64_t{1} << ShiftFor(CeilDiv(size(), kManyThreads)), kLineLoads, kMostByThread);
    return Layout(column_shift, team_shift,
                  length <= whole << lane_shift ? length : by_thread << lane_shift);
  }
  LineLayout Uncut() const { return Looping(kLongestRow); }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

inline Grid GridFor(const LineLayout& layout, int block = kBlock) {
  return {.x = CeilDiv(layout.teams, block >> layout.team_shift), .block = block};
}

inline bool HasPacks(DType dtype, uint64_t addresses) {
  return dtype == DType::kFloat32 && addresses % kWidestWord == 0;
}

size_t ScanScratchBytes(const Lines& lines);
// y may be x.
void LaunchScanOf(const Lines& lines, const ScanAxis& op, DType dtype, const std::byte* x,
                  std::byte* y, std::byte* scratch, const Launcher& launcher);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_LINES_H_
