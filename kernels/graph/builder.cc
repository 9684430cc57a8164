#include "kernels/graph/builder.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "kernels/graph/folder.h"
#include "kernels/graph/passes/passes.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/error.h"
#include "kernels/tensor/host_memory.h"

namespace tensord {
namespace {

constexpr size_t kMostCopiedBytes = size_t{16} << 20;

// Of the elements that a view reaches, each counted once if it is broadcast.
size_t DistinctBytes(const View& x) {
  if (x.size() == 0) return 0;
  size_t bytes = SizeOf(x.dtype);
  for (int axis = 0; axis < x.rank(); ++axis) bytes *= x.strides[axis] != 0 ? x.shape[axis] : 1;
  return bytes;
}

}  // namespace

class Builder::Folder : public tensord::Folder {
 public:
  using tensord::Folder::Folder;

  size_t copied_bytes = 0;
  std::map<std::pair<DType, uint64_t>, int> scalar_slots;
};

Builder::Builder(BuildOptions options)
    : options_(options), folder_(std::make_unique<Folder>(binding_, options_)) {}

Builder::~Builder() = default;

void Builder::Fail(absl::Status status) { status_.Update(std::move(status)); }

View Builder::AddInput(DType dtype, Dims shape) {
  ++binding_.num_inputs;
  return NewValue(dtype, shape);
}

View Builder::NewValue(DType dtype, Dims shape) {
  View y{.slot = static_cast<int>(binding_.slots.size()),
         .dtype = dtype,
         .shape = Shape(shape.begin(), shape.end())};
  const absl::StatusOr<size_t> bytes = CheckedByteSize(dtype, shape);
  if (!bytes.ok()) {
    Fail(Within("the result", bytes.status()));
    std::ranges::fill(y.shape, 0);
  }
  y.strides = DenseStrides(y.shape);
  binding_.slots.push_back({.bytes = bytes.value_or(0)});
  return y;
}

View Builder::AddConstant(const Tensor& tensor) {
  View y = NewValue(tensor.dtype, tensor.shape);
  folder_->AddConstant(y.slot, tensor);
  binding_.constants.push_back({.slot = y.slot, .tensor = tensor});
  return y;
}

View Builder::AddConstant(DType dtype, Dims shape, const void* elements) {
  const size_t bytes = CheckedByteSize(dtype, shape).value_or(SIZE_MAX);
  folder_->copied_bytes = SaturatingAdd(folder_->copied_bytes, bytes);
  if (folder_->copied_bytes > kMostCopiedBytes && bytes != SIZE_MAX) {
    Fail(absl::ResourceExhaustedError(
        absl::StrCat("the tables that these arguments need pass ", FormatBytes(kMostCopiedBytes))));
  }
  if (!ok() || bytes == SIZE_MAX) return NewValue(dtype, shape);
  absl::StatusOr<BufferPtr> buffer = AllocateHost(bytes);
  if (!buffer.ok()) {
    Fail(buffer.status());
    return NewValue(dtype, shape);
  }
  if (bytes != 0) std::memcpy((*buffer)->data(), elements, bytes);
  return AddConstant(
      {.dtype = dtype, .shape = Shape(shape.begin(), shape.end()), .buffer = *std::move(buffer)});
}

View Builder::AddScalar(DType dtype, double value) {
  uint64_t bits = 0;
  VisitDType(dtype, [&]<typename T>(T) {
    const T element = ConvertElement<T>(value);
    std::memcpy(&bits, &element, sizeof(T));
  });
  const auto [it, is_new] = folder_->scalar_slots.try_emplace({dtype, bits});
  if (is_new) it->second = AddConstant(dtype, {}, &bits).slot;
  return {.slot = it->second, .dtype = dtype};
}

View Builder::AddInts(Dims values) {
  return AddConstant(DType::kInt64, {std::ssize(values)}, values.data());
}

void Builder::Emit(Step step) {
  if (!ok()) return;
  const auto is_empty = [](const View& x) { return x.size() == 0; };
  if (std::ranges::all_of(step.outputs, is_empty) && step.labels.empty()) return;
  if (step.work_bytes == 0) {
    for (const View& x : step.inputs) {
      step.work_bytes = SaturatingAdd(step.work_bytes, DistinctBytes(x));
    }
    for (const View& y : step.outputs) step.work_bytes = SaturatingAdd(step.work_bytes, y.bytes());
    if (step.work_bytes == 0) return;
  }
  step.origin = origin_;
  const absl::StatusOr<bool> folded = folder_->Offer(step);
  if (!folded.ok()) return Fail(folded.status());
  if (*folded) {
    for (const View& y : step.outputs) {
      binding_.constants.push_back({.slot = y.slot, .tensor = folder_->Known(y.slot)});
    }
    return;
  }
  binding_.steps.push_back(std::move(step));
  if (std::ssize(binding_.steps) > options_.max_steps) {
    Fail(LimitExceeded("max-nodes", absl::StrCat("the plan needs more steps than the limit of ",
                                                 options_.max_steps)));
  }
}

View Builder::Emit(Primitive primitive, Views inputs, DType dtype, Dims shape, size_t work_bytes) {
  View y = NewValue(dtype, shape);
  Emit({.primitive = std::move(primitive),
        .inputs = std::move(inputs),
        .outputs = {y},
        .work_bytes = work_bytes});
  return y;
}

absl::StatusOr<Tensor> Builder::Evaluate(const View& x) {
  TD_RETURN_IF_ERROR(status_);
  Tensor y{.dtype = x.dtype, .shape = x.shape};
  TD_ASSIGN_OR_RETURN(y.buffer, AllocateHost(y.bytes()));
  if (x.size() == 0) return y;
  TD_RETURN_IF_ERROR(folder_->Demand(x.slot).status());
  const std::byte* from = folder_->Known(x.slot).data();
  const size_t width = SizeOf(x.dtype);
  for (int64_t i = 0; i < x.size(); ++i) {
    int64_t at = x.offset;
    for (int64_t axis = x.rank() - 1, rest = i; axis >= 0; rest /= x.shape[axis--]) {
      at += rest % x.shape[axis] * x.strides[axis];
    }
    std::memcpy(y.data() + i * width, from + at * width, width);
  }
  return y;
}

void Builder::MakeOutputsDense(Views& outputs, absl::Span<const bool> kept) {
  // All copies out of one slot make one step, so that the parts of a split take one pass.
  std::vector<Step> copies;
  std::map<std::pair<int, DType>, size_t> copy_of;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const View x = outputs[i];
    const bool pins = i < kept.size() && kept[i] && x.bytes() < binding_.slots[x.slot].bytes;
    if (x.size() != 0 && x.dense() && !pins) continue;
    outputs[i] = NewValue(x.dtype, x.shape);
    if (x.size() == 0) continue;
    const auto [it, is_new] = copy_of.try_emplace({x.slot, x.dtype}, copies.size());
    if (is_new) copies.push_back({.primitive = StridedCopy{}});
    copies[it->second].inputs.push_back(x);
    copies[it->second].outputs.push_back(outputs[i]);
  }
  for (Step& copy : copies) Emit(std::move(copy));
}

absl::StatusOr<Binding> Builder::Finish(Views outputs, absl::Span<const bool> kept) && {
  MakeOutputsDense(outputs, kept);
  TD_RETURN_IF_ERROR(status_);
  binding_.outputs = std::move(outputs);
  DropDeadSteps(binding_);
  if (options_.optimize) {
    const auto run = [&](std::initializer_list<void (*)(Binding&)> passes) {
      for (const auto pass : passes) {
        pass(binding_);
        DropDeadSteps(binding_);
      }
    };
    run({FuseGatherReduce, FuseGelu, FuseNormalization, FuseAttention});
    if (options_.precision == Precision::kBFloat16 || options_.precision == Precision::kFloat16) {
      run({NarrowAttention, FuseNormalizedSums});
    }
    run({FuseEpilogues, FuseResiduals, FuseMaps});
  }
  PlanMemory(binding_, options_.optimize);
  // Bindings are cached by their size, and most of what these two once held is gone.
  binding_.steps.shrink_to_fit();
  binding_.constants.shrink_to_fit();
  return std::move(binding_);
}

}  // namespace tensord
