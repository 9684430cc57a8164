// The cases of Random and DrawClasses. The generator's own bits are checked through the server,
// against published values.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/str_cat.h"
#include "kernels/graph/primitives/random.h"
#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

using enum DType;

constexpr RandomKey kKey = {.seed = 0x0123456789abcdef, .stream = 0xfedcba9876543210};

double Fraction(RandomKey key, DType dtype, int64_t i) {
  if (dtype == kFloat32) return std::ldexp(Philox(key, i / 4).words[i % 4] >> 8, -24);
  const RandomBits bits = Philox(key, i / 2);
  return std::ldexp(bits.words[i % 2 * 2], -32) + std::ldexp(bits.words[i % 2 * 2 + 1] >> 11, -53);
}

void RandomReference(const Random& op, StepData& data) {
  const DType dtype = data.output(0).dtype;
  for (int64_t i = 0; i < data.output(0).size(); ++i) {
    double z = Fraction(op.key, dtype, i);
    double largest = 1;
    if (op.normal) {
      const double radius = std::sqrt(-2 * std::log(1 - Fraction(op.key, dtype, i & ~1)));
      const double angle = 2 * std::numbers::pi * Fraction(op.key, dtype, i | 1);
      z = radius * (i % 2 == 0 ? std::cos(angle) : std::sin(angle));
      largest = 8 * radius;
    }
    data.SetReal(0, i, std::min(op.offset + op.scale * z, op.highest),
                 (std::abs(op.offset) + op.scale * largest) * Epsilon(dtype));
  }
}

void DrawClassesReference(const DrawClasses& op, StepData& data) {
  const int64_t classes = data.input(0).shape[1];
  for (int64_t i = 0; i < data.output(0).size(); ++i) {
    const int64_t row = i / data.output(0).shape[1] * classes;
    const double mark = Fraction(op.key, kFloat64, 2 * i) * data.Real(0, row + classes - 1);
    int64_t drawn = 0;
    while (drawn < classes - 1 && data.Real(0, row + drawn) <= mark) ++drawn;
    data.SetInteger(0, i, drawn);
  }
}

CaseTable::Build DrawCase(int64_t batch, int64_t classes, int64_t samples) {
  return [=](CaseBuilder& b) {
    const View totals = b.Input(kFloat64, {batch, classes});
    double total = 0;
    for (int64_t i = 0; i < batch * classes; ++i) {
      total = (i % classes == 0 ? 0 : total) + static_cast<double>(b.Below(3));
      StoreReal(kFloat64, total, b.data(totals) + i * sizeof(double));
    }
    b.Apply(DrawClasses{kKey}, {totals}, kInt64, {batch, samples});
  };
}

}  // namespace

void AddRandomCases(CaseTable& table) {
  for (const DType dtype : {kFloat32, kFloat64}) {
    const auto add = [&](const char* name, const Random& op, int64_t size) {
      table.Add(absl::StrCat("random/", dtype, "/", name),
                [=](CaseBuilder& b) { b.Apply(op, {}, dtype, {size}); });
    };
    add("one", {.key = kKey}, 1);
    add("uniform", {.key = kKey, .offset = -2, .scale = 5, .highest = 2.5}, 2503);
    add("normal", {.key = kKey, .normal = true, .offset = 1, .scale = 3}, 2501);
  }
  table.Add("draw_classes/float64/one_class", DrawCase(2, 1, 3));
  table.Add("draw_classes/float64/classes=37", DrawCase(3, 37, 201));
}

void AddRandomReferences(ReferenceSet& references) {
  references.Add(RandomReference);
  references.Add(DrawClassesReference);
}

}  // namespace tensord::testing
