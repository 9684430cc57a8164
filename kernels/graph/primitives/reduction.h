// Primitives that work along one axis. Most take x as [outer, length, inner] and treat each of its
// outer * inner lines of `length` elements alone. x is never empty. Floats add in blocks, in an
// order that depends on the shape and the device but not on the number of threads.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_REDUCTION_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_REDUCTION_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/graph/primitives/fold_op.h"
#include "kernels/tensor/dtype.h"

namespace tensord {

// The lowering casts other dtypes to these, and the results back.
inline constexpr DTypeSet kRealLineTypes = {DType::kFloat32, DType::kFloat64};
inline constexpr DTypeSet kLineTypes = kRealLineTypes | DTypeSet{DType::kInt64};
inline constexpr DTypeSet kSortTypes =
    kLineTypes | DTypeSet{DType::kInt32, DType::kUInt32, DType::kUInt64};

// What a sum or a mean takes of each element.
enum class Summand : uint8_t { kPlain, kAbs, kSquare };

// y[o, i] = the fold of x[o, :, i].
// Inputs: x [outer, length, inner], of kLineTypes. Outputs: y [outer, inner], of the same dtype.
// kMean is only for floats, and a summand other than kPlain only for their kSum and kMean.
struct ReduceAxis {
  static constexpr std::string_view kName = "reduce";

  FoldOp op = FoldOp::kSum;
  Summand summand = Summand::kPlain;

  std::string Describe() const {
    constexpr const char* kOps[] = {"sum", "mean", "product", "max", "min"};
    constexpr const char* kSummands[] = {"", " of magnitudes", " of squares"};
    return std::string(kOps[static_cast<int>(op)]) + kSummands[static_cast<int>(summand)];
  }
};

// y[o, i] = the position of the first (or last) extreme of x[o, :, i]. NaN is more extreme than any
// number, in both directions.
// Inputs: x [outer, length, inner], of kLineTypes. Outputs: y [outer, inner], int64.
struct ArgReduceAxis {
  static constexpr std::string_view kName = "arg_reduce";

  bool largest = true;
  bool last = false;
};

// How two partial results become one. kLogSumExp is log(exp(a) + exp(b)), for floats.
enum class JoinOp : uint8_t { kSum, kProduct, kMax, kMin, kLogSumExp };

// y[o, j, i] = the join of x[o, 0..j, i]; if `exclusive`, without j itself; if `reverse`, from the
// other end. The running result of floats is a float64.
// Inputs: x [outer, length, inner], of kLineTypes. Outputs: y, like x.
struct ScanAxis {
  static constexpr std::string_view kName = "scan_axis";

  JoinOp op = JoinOp::kSum;
  bool exclusive = false;
  bool reverse = false;
};

// One thread, or one block of a GPU, takes a whole line of the next two primitives. Longer lines
// are lowered to reductions and element-wise steps, which share a line out.
inline constexpr int64_t kLongestRow = int64_t{1} << 18;
inline constexpr int64_t kLongestColumn = 4096;

// y = exp(x - max) / sum(exp(x - max)) along each line, or its logarithm. A line that holds NaN or
// +infinity, or only -infinity, gives NaN. `length` is at most kLongestRow, or kLongestColumn if
// inner is not 1.
// Inputs: x [outer, length, inner], of kRealLineTypes. Outputs: y, like x, which it may overwrite.
struct SoftmaxAxis {
  static constexpr std::string_view kName = "softmax";

  bool log = false;
};

enum class Norm : uint8_t {
  kStandard,        // (x - mean) / sqrt(variance + epsilon).
  kRootMeanSquare,  // x / sqrt(mean(x * x) + epsilon).
  kUnitLength,      // x / sqrt(sum(x * x)), safe from overflow and underflow; zeros stay.
};

// Normalises each row, multiplies it by `scale` and adds `bias`. Element j of row r takes those at
// [r % groups, j / (length / channels)].
// Inputs: x [rows, length], of kRealLineTypes, with `length` at most kLongestRow; then, of the same
// dtype, nothing, or scale [groups, channels], or scale and bias [groups, channels].
// Outputs: y, like x, which it may overwrite; then, for kStandard, perhaps both the mean [rows] and
// 1 / sqrt(variance + epsilon) [rows].
struct NormalizeRows {
  static constexpr std::string_view kName = "normalize";
  static constexpr int kScale = 1, kBias = 2;

  Norm norm = Norm::kStandard;
  double epsilon = 0;
};

// The first k elements of each row in a stable order, in which NaN is the largest and -0 equals 0.
// The values keep their bits.
// Inputs: x [rows, length], of kSortTypes; `length` is below 2^32 if the elements have 4 bytes.
// Outputs: values [rows, k]; then their positions [rows, k], int64, which only a step whose k is
// `length` may leave out.
struct SortRows {
  static constexpr std::string_view kName = "sort";

  bool descending = false;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_REDUCTION_H_
