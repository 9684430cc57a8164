#include "tests/kernels/reference.h"

#include <algorithm>
#include <cstring>

namespace tensord::testing {
namespace {

template <typename T>
T Load(const std::byte* at) {
  T value;
  memcpy(&value, at, sizeof(T));
  return value;
}

}  // namespace

int64_t LoadInteger(DType dtype, const std::byte* at) {
  return VisitDType(dtype, [&]<typename T>(T) { return ConvertElement<int64_t>(Load<T>(at)); });
}

double Epsilon(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1p-10;
  if (dtype == DType::kBFloat16) return 0x1p-7;
  return dtype == DType::kFloat32 ? 0x1p-23 : 0x1p-52;
}

double LoadReal(DType dtype, const std::byte* at) {
  return VisitDType(dtype, [&]<typename T>(T) { return ConvertElement<double>(Load<T>(at)); });
}

void StoreReal(DType dtype, double value, std::byte* at) {
  VisitDType(dtype, [&]<typename T>(T) {
    const T element = ConvertElement<T>(value);
    memcpy(at, &element, sizeof(T));
  });
}

std::byte* StepData::At(const View& view, int64_t element) const {
  int64_t at = view.offset;
  for (int axis = view.rank() - 1; axis >= 0 && element != 0; element /= view.shape[axis--]) {
    at += element % view.shape[axis] * view.strides[axis];
  }
  return slots_[view.slot].data() + at * SizeOf(view.dtype);
}

double StepData::Real(int input, int64_t element) const {
  return LoadReal(step_.inputs[input].dtype, At(step_.inputs[input], element));
}

int64_t StepData::Integer(int input, int64_t element) const {
  return LoadInteger(step_.inputs[input].dtype, At(step_.inputs[input], element));
}

void StepData::SetReal(int output, int64_t element, double value, double tolerance) {
  StoreReal(step_.outputs[output].dtype, value, At(step_.outputs[output], element));
  SetTolerance(output, element, tolerance);
}

void StepData::SetInteger(int output, int64_t element, int64_t value) {
  memcpy(At(step_.outputs[output], element), &value, SizeOf(step_.outputs[output].dtype));
}

void StepData::Copy(int output, int64_t element, int input, int64_t from) {
  const View& y = step_.outputs[output];
  memmove(At(y, element), At(step_.inputs[input], from), SizeOf(y.dtype));
}

void StepData::SetTolerance(int output, int64_t element, double tolerance) {
  if (tolerances_[output].empty()) tolerances_[output].resize(step_.outputs[output].size());
  tolerances_[output][element] = tolerance;
}

void ReferenceSet::Run(StepData& data) const {
  const auto is_its = [&](const auto& loop) { return loop.first == data.step().primitive.kind(); };
  loops_.at(std::ranges::find_if(loops_, is_its) - loops_.begin()).second(data);
}

Reference RunReference(const Binding& binding, SlotBytes& slots) {
  static const ReferenceSet* const kReferences = [] {
    auto* references = new ReferenceSet;
    for (const auto add : {AddDenseReferences, AddCheckReferences, AddContractionReferences,
                           AddMapReferences, AddMovementReferences, AddRandomReferences,
                           AddReductionReferences, AddRowReferences, AddSpatialReferences}) {
      add(*references);
    }
    return references;
  }();
  Reference reference;
  for (size_t i = 0; i < binding.steps.size() && !reference.fault; ++i) {
    const Step& step = binding.steps[i];
    StepData data(step, slots, reference.tolerances.emplace_back(step.outputs.size()));
    kReferences->Run(data);
    reference.fault = data.fault();
    if (reference.fault) reference.fault->step = static_cast<int>(i);
  }
  return reference;
}

}  // namespace tensord::testing
