#include "formats/files/transpose.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

Shape Reversed(Dims dims) { return {dims.rbegin(), dims.rend()}; }

// Steps the first `axes` of `index` like an odometer. False once it has gone all the way round.
bool Advance(Shape& index, Dims limits, size_t axes) {
  while (axes-- > 0) {
    if (++index[axes] < limits[axes]) return true;
    index[axes] = 0;
  }
  return false;
}

// The least box whose rows, in row-major order, are long enough to be worth a system call.
Shape BoxOfLongRuns(Dims shape) {
  // Not a power of two, so that a column of the box does not fall into one set of the cache.
  constexpr int64_t kRun = 1040;
  Shape box(shape.size());
  int64_t run = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    box[axis] = std::min(shape[axis], (kRun + run - 1) / run);
    run *= box[axis];
  }
  return box;
}

// Visits in order the contiguous runs of a box in a row-major tensor. All counts are of elements.
absl::Status ForEachRun(
    Dims shape, Dims origin, Dims box,
    absl::FunctionRef<absl::Status(int64_t in_tensor, int64_t in_box, int64_t count)> visit) {
  size_t outer = shape.size() - 1;
  while (outer > 0 && box[outer] == shape[outer]) --outer;
  const int64_t run = NumElements(box.subspan(outer));
  const Shape strides = DenseStrides(shape);
  Shape index(shape.size(), 0);
  int64_t done = 0;
  do {
    int64_t first = 0;
    for (size_t a = 0; a <= outer; ++a) first += (origin[a] + index[a]) * strides[a];
    TD_RETURN_IF_ERROR(visit(first, std::exchange(done, done + run), run));
  } while (Advance(index, box, outer));
  return absl::OkStatus();
}

template <size_t kSize>
void TransposeBox(Dims box, const char* from, char* to) {
  const Shape strides = Reversed(DenseStrides(Reversed(box)));
  const size_t last = box.size() - 1;
  const size_t step = strides[last] * kSize;
  Shape index(box.size(), 0);
  do {
    const char* next = from;
    for (size_t a = 0; a < last; ++a) next += index[a] * strides[a] * kSize;
    for (int64_t i = 0; i < box[last]; ++i, to += kSize) std::memcpy(to, next + i * step, kSize);
  } while (Advance(index, box, last));
}

}  // namespace

// Box by box, each with long runs both where it is read and where it is written.
absl::StatusOr<FilePtr> ToRowMajor(const InputFile& file, size_t offset, DType dtype, Dims shape) {
  const size_t size = SizeOf(dtype);
  const size_t rank = shape.size();
  const auto transpose = size == 1   ? TransposeBox<1>
                         : size == 2 ? TransposeBox<2>
                         : size == 4 ? TransposeBox<4>
                                     : TransposeBox<8>;
  const Shape stored = Reversed(shape);
  const Shape for_reading = Reversed(BoxOfLongRuns(stored));
  Shape full = BoxOfLongRuns(shape);
  Shape boxes(rank);
  for (size_t a = 0; a < rank; ++a) {
    full[a] = std::max(full[a], for_reading[a]);
    boxes[a] = (shape[a] + full[a] - 1) / full[a];
  }
  TD_ASSIGN_OR_RETURN(Spool spool, Spool::Create(ByteSize(dtype, shape)));
  std::string from(ByteSize(dtype, full), '\0');
  std::string to = from;
  Shape index(rank, 0);
  Shape origin(rank);
  Shape box(rank);
  const auto read = [&](int64_t in_tensor, int64_t in_box, int64_t count) {
    return file.Read(offset + in_tensor * size, count * size, &from[in_box * size]);
  };
  const auto write = [&](int64_t in_tensor, int64_t in_box, int64_t count) {
    return spool.WriteAt(in_tensor * size, {&to[in_box * size], count * size});
  };
  do {
    for (size_t a = 0; a < rank; ++a) {
      origin[a] = index[a] * full[a];
      box[a] = std::min(full[a], shape[a] - origin[a]);
    }
    TD_RETURN_IF_ERROR(ForEachRun(stored, Reversed(origin), Reversed(box), read));
    transpose(box, from.data(), to.data());
    TD_RETURN_IF_ERROR(ForEachRun(shape, origin, box, write));
  } while (Advance(index, boxes, rank));
  return spool.Finish();
}

}  // namespace tensord::files
