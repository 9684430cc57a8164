// The primitives as plain scalar loops.
#ifndef TENSORD_TESTS_KERNELS_REFERENCE_H_
#define TENSORD_TESTS_KERNELS_REFERENCE_H_

#include <functional>
#include <optional>
#include <vector>

#include "tests/kernels/cases.h"

namespace tensord::testing {

// One element of any dtype, by ConvertElement. An integer is sign-extended if its dtype is signed.
double LoadReal(DType dtype, const std::byte* at);
int64_t LoadInteger(DType dtype, const std::byte* at);
void StoreReal(DType dtype, double value, std::byte* at);

// The distance from 1 to the next float.
double Epsilon(DType dtype);

// How far each element of each output of a step may be off. Empty if the bits must be the same.
using Tolerances = std::vector<std::vector<double>>;

// A step's operands. Elements are counted in row-major order, whatever a view's strides.
class StepData {
 public:
  StepData(const Step& step, SlotBytes& slots, Tolerances& tolerances)
      : step_(step), slots_(slots), tolerances_(tolerances) {}

  const Step& step() const { return step_; }
  const View& input(int i) const { return step_.inputs[i]; }
  const View& output(int i) const { return step_.outputs[i]; }

  std::byte* At(const View& view, int64_t element) const;

  double Real(int input, int64_t element) const;
  int64_t Integer(int input, int64_t element) const;

  // Rounds to the output's dtype. Any NaN matches any other; 0 matches -0 only with a tolerance.
  void SetReal(int output, int64_t element, double value, double tolerance = 0);
  // Keeps the low bits.
  void SetInteger(int output, int64_t element, int64_t value);
  void Copy(int output, int64_t element, int input, int64_t from);
  // For an element that was written through At.
  void SetTolerance(int output, int64_t element, double tolerance);

  void Raise(const Fault& fault) { fault_ = fault; }
  const std::optional<Fault>& fault() const { return fault_; }

 private:
  const Step& step_;
  SlotBytes& slots_;
  Tolerances& tolerances_;
  std::optional<Fault> fault_;
};

class ReferenceSet {
 public:
  template <typename P>
  void Add(void (*loop)(const P& op, StepData& data)) {
    loops_.emplace_back(&kKindOf<P>,
                        [loop](StepData& data) { loop(*data.step().primitive.As<P>(), data); });
  }

  void Run(StepData& data) const;

 private:
  std::vector<std::pair<const PrimitiveKind*, std::function<void(StepData&)>>> loops_;
};

void AddDenseReferences(ReferenceSet& references);
void AddCheckReferences(ReferenceSet& references);
void AddContractionReferences(ReferenceSet& references);
void AddMapReferences(ReferenceSet& references);
void AddMovementReferences(ReferenceSet& references);
void AddRandomReferences(ReferenceSet& references);
void AddReductionReferences(ReferenceSet& references);
void AddRowReferences(ReferenceSet& references);
void AddSpatialReferences(ReferenceSet& references);

struct Reference {
  std::optional<Fault> fault;
  std::vector<Tolerances> tolerances;  // For each step that ran.
};

// Stops at the first fault.
Reference RunReference(const Binding& binding, SlotBytes& slots);

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_KERNELS_REFERENCE_H_
