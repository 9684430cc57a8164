#include "kernels/cuda/libraries/library_step.h"

#include <algorithm>
#include <bit>

#include "kernels/graph/primitives/contraction.h"
#include "kernels/graph/primitives/map.h"

namespace tensord::cuda {
namespace {

constexpr size_t kScratchAlignment = 256;

uint32_t AlignmentOf(const std::byte* address) {
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(address) | kScratchAlignment);
}

// A row-major matrix is its transpose in column-major order, and that is what op gives.
Gemm::Matrix TransposeOf(const View& view, int batch_axis, const std::byte* address) {
  const int64_t rows = view.shape[view.rank() - 2];
  const int64_t columns = view.shape.back();
  const int64_t row_stride = view.strides[view.rank() - 2];
  const int64_t column_stride = view.strides.back();
  Gemm::Matrix matrix = {.batch_stride = batch_axis < 0 ? 0 : view.strides[batch_axis],
                         .alignment = AlignmentOf(address)};
  // The stride of an axis of one element says nothing.
  if ((columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns)) {
    matrix.rows = columns;
    matrix.columns = rows;
    matrix.leading = rows == 1 ? columns : row_stride;
  } else {
    matrix.rows = rows;
    matrix.columns = columns;
    matrix.leading = columns == 1 ? rows : column_stride;
    matrix.transposed = true;
  }
  return matrix;
}

// x y, row by row, is the transpose of y times that of x, column by column.
std::optional<Gemm> ToGemm(const Step& step, const StepContext& context, const View& sums,
                           const std::byte* sums_at) {
  constexpr int64_t kLargestBatch = 65535;
  int batch_axis = -1;
  for (int axis = 0; axis < sums.rank() - 2; ++axis) {
    if (sums.shape[axis] == 1) continue;
    if (batch_axis >= 0 || sums.shape[axis] > kLargestBatch) return std::nullopt;
    batch_axis = axis;
  }
  const Gemm gemm = {.dtype = step.inputs[0].dtype,
                     .out_dtype = sums.dtype,
                     .batch = static_cast<int32_t>(batch_axis < 0 ? 1 : sums.shape[batch_axis]),
                     .a = TransposeOf(step.inputs[1], batch_axis, context.inputs[1]),
                     .b = TransposeOf(step.inputs[0], batch_axis, context.inputs[0]),
                     .out = TransposeOf(sums, batch_axis, sums_at),
                     .tf32 = step.primitive.As<MatrixProduct>()->allow_tf32 &&
                             step.inputs[0].dtype == DType::kFloat32};
  for (const Gemm::Matrix& matrix : {gemm.a, gemm.b, gemm.out}) {
    if (std::max(matrix.leading, matrix.columns) > INT32_MAX) return std::nullopt;
  }
  return gemm;
}

std::optional<Correlation> ToCorrelation(const Convolution& op, const Step& step,
                                         const StepContext& context, const std::byte* sums_at) {
  // So that the library's own arithmetic on them stays within 32 bits.
  constexpr int64_t kLongestReach = 1 << 20;
  const View& image = op.transposed ? step.outputs[0] : step.inputs[0];
  const View& features = op.transposed ? step.inputs[0] : step.outputs[0];
  const View& filter = step.inputs[1];
  if (image.rank() > 5 ||
      std::max({image.size(), features.size(), filter.size()}) > INT32_MAX / 2 ||
      std::min({AlignmentOf(context.inputs[0]), AlignmentOf(context.inputs[1]),
                AlignmentOf(sums_at)}) < 16) {
    return std::nullopt;
  }
  // One spatial axis becomes the second of two.
  Correlation problem = {.dtype = image.dtype,
                         .backward = op.transposed,
                         .groups = static_cast<int>(op.groups),
                         .rank = std::max(image.rank(), 4),
                         .image = {1, 1, 1, 1, 1},
                         .filter = {1, 1, 1, 1, 1},
                         .features = {1, 1, 1, 1, 1},
                         .strides = {1, 1, 1},
                         .dilations = {1, 1, 1},
                         .tf32 = op.allow_tf32 && image.dtype == DType::kFloat32};
  for (int axis = 0; axis < image.rank(); ++axis) {
    const int to = axis < 2 ? axis : axis + problem.rank - image.rank();
    problem.image[to] = static_cast<int>(image.shape[axis]);
    problem.filter[to] = static_cast<int>(filter.shape[axis]);
    problem.features[to] = static_cast<int>(features.shape[axis]);
    if (axis < 2) continue;
    const int64_t pad = op.pads[axis - 2];
    const int64_t stride = op.strides[axis - 2];
    const int64_t dilation = op.dilations[axis - 2];
    if (pad < 0 || std::max({pad, stride, dilation}) > kLongestReach) return std::nullopt;
    const int64_t room = image.shape[axis] + 2 * pad - (filter.shape[axis] - 1) * dilation - 1;
    if (room < 0 || room / stride + 1 != features.shape[axis]) return std::nullopt;
    problem.pads[to - 2] = static_cast<int>(pad);
    problem.strides[to - 2] = static_cast<int>(stride);
    problem.dilations[to - 2] = static_cast<int>(dilation);
  }
  return problem;
}

MapOp OpOf(Epilogue epilogue) {
  switch (epilogue) {
    case Epilogue::kGelu: return MapOp::kGelu;
    case Epilogue::kGeluTanh: return MapOp::kGeluTanh;
    case Epilogue::kSigmoid: return MapOp::kSigmoid;
    case Epilogue::kTanh: return MapOp::kTanh;
    case Epilogue::kRelu:
    case Epilogue::kNone: break;
  }
  return MapOp::kRelu;
}

Step Finish(const Step& step, const View& sums, Epilogue epilogue) {
  const View& out = step.outputs[0];
  const DType wide = out.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  Map map;
  Views inputs;
  const auto read = [&](const View& view) {
    const int value = map.Add(MapInstruction::Input(view.dtype, static_cast<int>(inputs.size())));
    inputs.push_back(view);
    return view.dtype == wide ? value : map.Add(MapInstruction::Convert(wide, value));
  };
  int value = read(sums);
  if (step.inputs.size() > 2) {
    View addend = step.inputs[2];
    if (step.primitive.Is<Convolution>()) {
      addend.shape = out.shape;
      addend.strides.assign(out.rank(), 0);
      addend.strides[1] = 1;
    }
    const int added = read(addend);
    value = map.Add(MapInstruction::Apply(MapOp::kAdd, wide, value, added));
  }
  if (epilogue != Epilogue::kNone) {
    value = map.Add(MapInstruction::Apply(OpOf(epilogue), wide, value));
  }
  if (out.dtype != wide) map.Add(MapInstruction::Convert(out.dtype, value));
  return {std::move(map), std::move(inputs), {out}};
}

}  // namespace

bool SuitsLibrary(const Step& step) {
  return (step.primitive.Is<MatrixProduct>() || step.primitive.Is<Convolution>()) &&
         kFloatTypes.contains(step.outputs[0].dtype) && step.outputs[0].size() != 0;
}

std::optional<LibraryStep> ToLibraryStep(const Step& step, const StepContext& context,
                                         bool spare_output) {
  const auto* product = step.primitive.As<MatrixProduct>();
  const auto* convolution = step.primitive.As<Convolution>();
  const Epilogue epilogue = product != nullptr ? product->epilogue : convolution->epilogue;
  const bool has_more = step.inputs.size() > 2 || epilogue != Epilogue::kNone;
  const View& out = step.outputs[0];
  // Half floats should round once, at the end. cuDNN cannot give their sums as float32.
  const bool widens = product != nullptr && has_more && SizeOf(out.dtype) == 2;
  const bool staged =
      spare_output || widens || std::ranges::count(context.inputs, context.outputs[0]) != 0;
  const View sums = {.dtype = widens ? DType::kFloat32 : out.dtype,
                     .shape = out.shape,
                     .strides = DenseStrides(out.shape)};
  // Null is as well aligned as the scratch, which is not allocated yet.
  const std::byte* sums_at = staged ? nullptr : context.outputs[0];

  std::optional<LibraryProblem> problem;
  if (product != nullptr) {
    problem = ToGemm(step, context, sums, sums_at);
  } else {
    problem = ToCorrelation(*convolution, step, context, sums_at);
  }
  if (!problem) return std::nullopt;
  LibraryStep result = {.problem = *problem,
                        .swapped = product != nullptr,
                        .alpha = product != nullptr ? product->alpha : 1};
  if (staged) {
    result.staged_bytes =
        (sums.bytes() + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
  }
  if (staged || has_more) result.finish = Finish(step, sums, epilogue);
  return result;
}

std::string KeyOf(const LibraryProblem& problem) {
  std::string key;
  const auto add = [&](const auto&... fields) {
    (key.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
  };
  add(problem.index());
  if (const auto* gemm = std::get_if<Gemm>(&problem)) {
    add(gemm->dtype, gemm->out_dtype, gemm->batch, gemm->tf32);
    for (const Gemm::Matrix& m : {gemm->a, gemm->b, gemm->out}) {
      add(m.rows, m.columns, m.leading, m.batch_stride, m.alignment, m.transposed);
    }
  } else {
    const auto& c = std::get<Correlation>(problem);
    add(c.dtype, c.backward, c.groups, c.rank, c.image, c.filter, c.features, c.pads, c.strides,
        c.dilations, c.tf32);
  }
  return key;
}

}  // namespace tensord::cuda
