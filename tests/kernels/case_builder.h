// Lays out the slots and steps of one case, and fills its operands with seeded values.
#ifndef TENSORD_TESTS_KERNELS_CASE_BUILDER_H_
#define TENSORD_TESTS_KERNELS_CASE_BUILDER_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tests/kernels/cases.h"

namespace tensord::testing {

enum class Values : uint8_t {
  // Any bits, among them extremes, infinities, NaNs, subnormals and ties for every dtype.
  kSpecial,
  // Floats in [-4, 4); integers have any bits.
  kModerate,
  // The same, with a few infinities and NaNs.
  kSprinkled,
  // In [1, 3), so that a sum's rounding errors have nothing to cancel against.
  kPositive,
};

using Numbers = std::vector<int64_t>;

// All inputs must be added before the first step.
class CaseBuilder {
 public:
  // `aligned` puts views at multiples of 64 bytes into their slots, rather than at odd elements.
  CaseBuilder(uint64_t seed, bool aligned) : state_(seed), aligned_(aligned) {}

  // In [0, limit).
  int64_t Below(int64_t limit);
  Numbers Ids(int64_t count, int64_t rows);
  // The offsets of `count` segments of 0 to `longest` things.
  Numbers Offsets(int64_t count, int64_t longest);

  View Input(DType dtype, const Shape& shape, Values values = Values::kSpecial);
  // `dtype` is int32 or int64.
  View Index(DType dtype, const Numbers& numbers);

  // Adds a step with one new output, which it returns.
  View Apply(const Primitive& primitive, const std::vector<View>& inputs, DType dtype,
             const Shape& shape);
  // Adds a step that overwrites an earlier step's output.
  void ApplyInPlace(const Primitive& primitive, const View& view);
  // For a step with several outputs, or none: each is from NewView, or an earlier step's.
  void AddStep(const Primitive& primitive, const std::vector<View>& inputs,
               const std::vector<View>& outputs);
  View NewView(DType dtype, const Shape& shape);
  // Where a view begins, to give an input other values.
  std::byte* data(const View& view) { return slots_[view.slot].data() + view.byte_offset(); }
  // Adds a StridedCopy, and returns its first output. With `one_slot` the outputs lie side by side.
  View Copy(const std::vector<View>& parts, bool one_slot = false);

  KernelCase::Data Finish() &&;

 private:
  uint64_t Next();

  uint64_t state_;
  bool aligned_;
  Binding binding_;
  SlotBytes slots_;
};

class CaseTable {
 public:
  using Build = std::function<void(CaseBuilder&)>;

  // Each adds two cases: one with misaligned views, and one whose name ends in ",aligned".
  void Add(const std::string& name, const Build& build) { AddBoth(name, build, false); }
  void AddLarge(const std::string& name, const Build& build) { AddBoth(name, build, true); }

  std::vector<KernelCase> Take() && { return std::move(cases_); }

 private:
  void AddBoth(const std::string& name, const Build& build, bool large);

  std::vector<KernelCase> cases_;
};

void AddDenseCases(CaseTable& table);
void AddIndexedCases(CaseTable& table);
void AddCheckCases(CaseTable& table);
void AddContractionCases(CaseTable& table);
void AddMapCases(CaseTable& table);
void AddMovementCases(CaseTable& table);
void AddPackedCases(CaseTable& table);
void AddRandomCases(CaseTable& table);
void AddReductionCases(CaseTable& table);
void AddRowCases(CaseTable& table);
void AddSpatialCases(CaseTable& table);

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_KERNELS_CASE_BUILDER_H_
