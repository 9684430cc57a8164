#include "kernels/cuda/libraries/library_step.h"

#include <algorithm>
#include <bit>

#include "kernels/graph/primitives/convolution_nhwc.h"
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

// `terms` are to be added, and have the shape of the sums.
Step FinishingMap(const View& sums, const Views& terms, Epilogue epilogue, const View& out) {
  const DType wide = out.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  Map map;
  Views inputs;
  const auto read = [&](const View& view) {
    const int value = map.Add(MapInstruction::Input(view.dtype, static_cast<int>(inputs.size())));
    inputs.push_back(view);
    return view.dtype == wide ? value : map.Add(MapInstruction::Convert(wide, value));
  };
  int value = read(sums);
  for (const View& term : terms) {
    const int added = read(term);
    value = map.Add(MapInstruction::Apply(MapOp::kAdd, wide, value, added));
  }
  if (epilogue != Epilogue::kNone) {
    value = map.Add(MapInstruction::Apply(OpOf(epilogue), wide, value));
  }
  if (out.dtype != wide) map.Add(MapInstruction::Convert(out.dtype, value));
  return {std::move(map), std::move(inputs), {out}};
}

// The step's inputs from the third on, in the shape of its output.
Views TermsOf(const Step& step) {
  Views terms(step.inputs.begin() + 2, step.inputs.end());
  if (terms.empty() || step.primitive.Is<MatrixProduct>()) return terms;
  View& bias = terms[0];
  bias.shape = step.outputs[0].shape;
  bias.strides.assign(bias.rank(), 0);
  bias.strides[step.primitive.Is<Convolution>() ? 1 : 3] = 1;
  return terms;
}

bool RepeatsOneRow(const View& x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] != 1 && x.strides[axis] != (axis == x.rank() - 1 ? 1 : 0)) return false;
  }
  return true;
}

// cuDNN finishes these at no cost, while it may have only slow engines for others.
bool FinishesWell(const Step& step) {
  if (UseOf(step) == LibraryUse::kProduct) return true;
  if (const auto* nhwc = step.primitive.As<ConvolutionNhwc>()) {
    return nhwc->groups == 1 && step.inputs[1].shape[0] % 8 == 0;
  }
  const auto& op = *step.primitive.As<Convolution>();
  return op.groups == 1 && step.inputs[1].shape[0] % 8 == 0 && !op.transposed && !op.allow_tf32 &&
         op.pads.size() == 2 && step.inputs.size() > 2 && step.inputs[0].dtype == DType::kFloat32;
}

// All that follows the sums, or nothing if the library cannot do all of it. Half of it would save
// no pass over the output.
Finishing FinishingOf(const Step& step, const Views& terms, const StepContext& context,
                      Fusing fusing) {
  const Epilogue epilogue = EpilogueOf(step);
  const bool relu = epilogue == Epilogue::kRelu && fusing == Fusing::kTermsAndRelu;
  if (fusing == Fusing::kNothing || !FinishesWell(step) || (epilogue != Epilogue::kNone && !relu)) {
    return {};
  }
  Finishing finishing = {.relu = relu};
  for (size_t i = 0; i < terms.size(); ++i) {
    const bool is_bias = i == 0 && (!step.primitive.Is<MatrixProduct>() || RepeatsOneRow(terms[i]));
    if (AlignmentOf(context.inputs[2 + i]) < 16 || (!is_bias && !terms[i].dense())) return {};
    (is_bias ? finishing.bias : finishing.addend) = true;
  }
  return finishing;
}

bool IsPointwise(const ConvolutionNhwc& op, const Step& step) {
  const Shape& image = step.inputs[0].shape;
  const Shape& features = step.outputs[0].shape;
  const auto all_are = [](const std::vector<int64_t>& list, int64_t value) {
    return list[0] == value && list[1] == value;
  };
  return op.groups == 1 && step.inputs[1].size() == features[3] * image[3] &&
         all_are(op.strides, 1) && all_are(op.pads, 0) && image[1] == features[1] &&
         image[2] == features[2];
}

// The sums of a ConvolutionNhwc, as a step of the primitive whose problem they are.
Step Restated(const ConvolutionNhwc& op, const Step& step) {
  const auto shaped = [&](const Shape& shape) {
    return View{0, step.outputs[0].dtype, shape, DenseStrides(shape)};
  };
  if (IsPointwise(op, step)) {
    const int64_t channels = step.inputs[0].shape[3];
    const int64_t filters = step.outputs[0].shape[3];
    const int64_t pixels = step.outputs[0].size() / filters;
    View weights = shaped({channels, filters});
    weights.strides = {1, channels};
    return {MatrixProduct{.allow_tf32 = op.allow_tf32},
            {shaped({pixels, channels}), weights},
            {shaped({pixels, filters})}};
  }
  const auto turned = [&](const View& x) {
    return shaped({x.shape[0], x.shape[3], x.shape[1], x.shape[2]});
  };
  return {static_cast<const Convolution&>(op),
          {turned(step.inputs[0]), turned(step.inputs[1])},
          {turned(step.outputs[0])}};
}

// Sets the problem, and how the step's operands meet it.
bool SetProblem(const Step& step, const StepContext& context, DType sums, const std::byte* sums_at,
                const Finishing& finishing, LibraryStep& result) {
  if (const auto* nhwc = step.primitive.As<ConvolutionNhwc>()) {
    if (!SetProblem(Restated(*nhwc, step), context, sums, sums_at, finishing, result)) return false;
    if (auto* correlation = std::get_if<Correlation>(&result.problem)) {
      correlation->channels_last = true;
    }
    return true;
  }
  if (const auto* product = step.primitive.As<MatrixProduct>()) {
    const Shape& shape = step.outputs[0].shape;
    std::optional<Gemm> gemm =
        ToGemm(step, context, {0, sums, shape, DenseStrides(shape)}, sums_at);
    if (!gemm) return false;
    gemm->finishing = finishing;
    if (finishing.addend) {
      gemm->out.alignment = std::min(gemm->out.alignment, AlignmentOf(context.inputs.back()));
    }
    result = {.problem = *gemm, .swapped = true, .alpha = product->alpha};
    return true;
  }
  std::optional<Correlation> correlation =
      ToCorrelation(*step.primitive.As<Convolution>(), step, context, sums_at);
  if (!correlation) return false;
  correlation->finishing = finishing;
  result = {.problem = *correlation};
  return true;
}

}  // namespace

bool SuitsLibrary(const Step& step) {
  return (step.primitive.Is<MatrixProduct>() || step.primitive.Is<Convolution>() ||
          step.primitive.Is<ConvolutionNhwc>()) &&
         kFloatTypes.contains(step.outputs[0].dtype) && step.outputs[0].size() != 0;
}

LibraryUse UseOf(const Step& step) {
  if (const auto* nhwc = step.primitive.As<ConvolutionNhwc>()) {
    return IsPointwise(*nhwc, step) ? LibraryUse::kProduct : LibraryUse::kChannelsLast;
  }
  const auto* convolution = step.primitive.As<Convolution>();
  if (convolution == nullptr) return LibraryUse::kProduct;
  return convolution->transposed ? LibraryUse::kTransposedConvolution : LibraryUse::kConvolution;
}

Epilogue EpilogueOf(const Step& step) {
  if (const auto* product = step.primitive.As<MatrixProduct>()) return product->epilogue;
  if (const auto* nhwc = step.primitive.As<ConvolutionNhwc>()) return nhwc->epilogue;
  return step.primitive.As<Convolution>()->epilogue;
}

std::optional<LibraryStep> ToLibraryStep(const Step& step, const StepContext& context,
                                         bool spare_output, Fusing fusing) {
  Views terms = TermsOf(step);
  Epilogue epilogue = EpilogueOf(step);
  const Finishing finishing = FinishingOf(step, terms, context, fusing);
  if (finishing.any()) {
    terms.clear();
    epilogue = Epilogue::kNone;
  }
  const bool has_more = !terms.empty() || epilogue != Epilogue::kNone;
  const View& out = step.outputs[0];
  // A product of half floats should round once, at the end. cuDNN cannot give its sums as float32.
  const bool widens = step.primitive.Is<MatrixProduct>() && has_more && SizeOf(out.dtype) == 2;
  const bool staged =
      spare_output || widens || std::ranges::count(context.inputs, context.outputs[0]) != 0;
  const View sums = {.dtype = widens ? DType::kFloat32 : out.dtype,
                     .shape = out.shape,
                     .strides = DenseStrides(out.shape)};
  // Null is as well aligned as the scratch, which is not allocated yet.
  const std::byte* sums_at = staged ? nullptr : context.outputs[0];

  LibraryStep result;
  if (!SetProblem(step, context, sums.dtype, sums_at, finishing, result)) return std::nullopt;
  if (staged) {
    result.staged_bytes =
        (sums.bytes() + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
  }
  if (staged || has_more) result.finish = FinishingMap(sums, terms, epilogue, out);
  return result;
}

std::string KeyOf(const LibraryProblem& problem) {
  std::string key;
  const auto add = [&](const auto&... fields) {
    (key.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
  };
  add(problem.index());
  if (const auto* gemm = std::get_if<Gemm>(&problem)) {
    add(gemm->dtype, gemm->out_dtype, gemm->batch, gemm->tf32, gemm->finishing);
    for (const Gemm::Matrix& m : {gemm->a, gemm->b, gemm->out}) {
      add(m.rows, m.columns, m.leading, m.batch_stride, m.alignment, m.transposed);
    }
  } else {
    const auto& c = std::get<Correlation>(problem);
    add(c.dtype, c.backward, c.groups, c.rank, c.image, c.filter, c.features, c.pads, c.strides,
        c.dilations, c.tf32, c.channels_last, c.finishing);
  }
  return key;
}

}  // namespace tensord::cuda
