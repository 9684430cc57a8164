#include "absl/strings/str_cat.h"
#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

void RangeLoop(const CheckRange& op, StepData& data) {
  for (int64_t i = 0; i < data.input(0).size(); ++i) {
    const int64_t value = data.Integer(0, i);
    bool allowed = op.lowest <= value && value <= op.highest;
    if (op.has_exception && value == op.exception) allowed = !allowed;
    if (!allowed) return data.Raise({.position = i, .value = value});
  }
}

void OffsetsLoop(const CheckOffsets& op, StepData& data) {
  const int64_t count = data.input(0).size();
  for (int64_t i = 0, previous = 0; i < count; previous = data.Integer(0, i++)) {
    const int64_t value = data.Integer(0, i);
    const int64_t lowest = op.exact_end && i == count - 1 ? op.total : previous;
    if (value < lowest || value > (i == 0 ? 0 : op.total)) {
      return data.Raise({.position = i, .value = value, .previous = previous});
    }
  }
}

}  // namespace

void AddCheckCases(CaseTable& table) {
  const CheckRange divisor{INT64_MIN, INT64_MAX, true, 0};
  const std::pair<const char*, CheckRange> ranges[] = {
      {"all", {-5, 999}},      {"fault=low", {-4, 999}},        {"fault=high", {-5, 998}},
      {"fault=none", {0, -1}}, {"ignored", {0, 999, true, -5}}, {"fault=divisor", divisor}};
  const std::pair<const char*, Numbers> offsets[] = {
      {"good", {0, 2, 2, 7}},        {"short", {0, 2, 6}},    {"fault=long", {0, 8, 8}},
      {"fault=falls", {0, 3, 2, 7}}, {"fault=start", {1, 7}}, {"lone", {0}}};
  for (const DType dtype : {DType::kInt32, DType::kInt64}) {
    for (const auto& [name, op] : ranges) {
      table.Add(absl::StrCat("check_range/", dtype, "/", name), [=](CaseBuilder& b) {
        Numbers numbers = b.Ids(3000, 999);
        numbers[1234] = numbers[2999] = -5;
        numbers[2001] = 999;
        numbers[2500] = 0;
        b.AddStep(op, {b.Index(dtype, numbers)}, {});
      });
    }
    for (const auto& [name, numbers] : offsets) {
      for (const bool exact : {false, true}) {
        const char* ending = numbers.back() < 7 ? ",fault=exact" : ",exact";
        table.Add(absl::StrCat("check_offsets/", dtype, "/", name, exact ? ending : ""),
                  [=](CaseBuilder& b) {
                    b.AddStep(CheckOffsets{7, exact}, {b.Index(dtype, numbers)}, {});
                  });
      }
    }
  }
}

void AddCheckReferences(ReferenceSet& references) {
  references.Add(RangeLoop);
  references.Add(OffsetsLoop);
}

}  // namespace tensord::testing
