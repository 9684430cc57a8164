// Exporters order GELU's factors in many ways, so this multiplies the formula out instead of
// matching its steps. The argument of erf or tanh must be the right polynomial in some x, and what
// follows must come to x / 2 + x / 2 times that function.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/graph/lower/map_step.h"
#include "kernels/graph/passes/patterns.h"
#include "kernels/graph/primitives/map.h"

namespace tensord {
namespace {

// The most steps on the way from x to the function, and from that to the result.
constexpr int kLongestChain = 6;

// Coefficients, from the lowest degree up.
using Cubic = std::array<double, 4>;

Cubic Sum(Cubic a, const Cubic& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] += b[i];
  return a;
}

std::optional<Cubic> Times(const Cubic& a, const Cubic& b) {
  Cubic product = {};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

// How far a constant may be off. Some models write the root of 2 with six digits.
double Tolerance(DType dtype) {
  switch (dtype) {
    case DType::kFloat64: return 1e-15;
    case DType::kFloat32: return 3e-6;
    case DType::kFloat16: return 0x1p-10;
    default: return 0x1p-7;
  }
}

class Matcher {
 public:
  explicit Matcher(const Patterns& patterns) : patterns_(patterns) {}

  void TryFrom(Step& function) {
    const std::optional<Operation> operation = patterns_.AsOperation(&function);
    if (!operation || (operation->op != MapOp::kErf && operation->op != MapOp::kTanh)) return;
    const bool exact = operation->op == MapOp::kErf;
    const double slope = std::numbers::inv_sqrtpi * std::numbers::sqrt2;
    const std::optional<Cubic> argument = Expand(operation->operands[0], kLongestChain);
    if (!argument || x_ == nullptr ||
        !IsClose(*argument, exact ? Cubic{0, 1 / std::numbers::sqrt2}
                                  : Cubic{0, slope, 0, slope * 0.044715})) {
      return;
    }
    Step* last = &function;
    for (int i = 0; i < kLongestChain; ++i) {
      parts_.push_back(last);
      Step* next = patterns_.OnlyReader(*last);
      if (!Follow(*last, next)) return;
      last = next;
      if (IsClose(plain_, {0, 0.5}) && IsClose(factor_, {0, 0.5})) {
        return Fuse(exact ? MapOp::kGelu : MapOp::kGeluTanh, *last);
      }
    }
  }

 private:
  bool IsClose(const Cubic& found, const Cubic& wanted) const {
    return std::ranges::equal(found, wanted, [&](double a, double b) {
      return std::abs(a - b) <= Tolerance(x_->dtype) * std::abs(b);
    });
  }

  // x is the first value met that has several readers, as the x of a GELU has.
  std::optional<Cubic> Expand(const Operand& operand, int depth) {
    if (operand.number) return Cubic{*operand.number};
    if (patterns_.Uses(*operand.view) > 1) {
      if (x_ == nullptr) x_ = operand.view;
      return SameElements(*x_, *operand.view) ? std::optional(Cubic{0, 1}) : std::nullopt;
    }
    Step* step = patterns_.Source(*operand.view);
    const std::optional<Operation> operation = patterns_.AsOperation(step);
    if (!operation || depth == 0 || Arity(operation->op) != 2) return std::nullopt;
    parts_.push_back(step);
    const std::optional<Cubic> a = Expand(operation->operands[0], depth - 1);
    const std::optional<Cubic> b = a ? Expand(operation->operands[1], depth - 1) : std::nullopt;
    if (!b) return std::nullopt;
    const std::optional<double> number = operation->operands[1].number;
    if (operation->op == MapOp::kAdd) return Sum(*a, *b);
    if (operation->op == MapOp::kMul) return Times(*a, *b);
    if (operation->op == MapOp::kDiv && number) return Times(*a, {1 / *number});
    if (operation->op != MapOp::kPow || (number != 2 && number != 3)) return std::nullopt;
    const std::optional<Cubic> square = Times(*a, *a);
    return square && number == 3 ? Times(*square, *a) : square;
  }

  // Takes the value from the result of `last` to that of `next`.
  bool Follow(const Step& last, const Step* next) {
    const std::optional<Operation> operation = patterns_.AsOperation(next);
    if (!operation || Arity(operation->op) != 2) return false;
    const auto is_value = [&](const Operand& operand) {
      return operand.view != nullptr && SameElements(*operand.view, last.outputs[0]);
    };
    const int at = is_value(operation->operands[0]) ? 0 : 1;
    if (!is_value(operation->operands[at])) return false;
    const Operand& beside = operation->operands[1 - at];
    std::optional<Cubic> other = Expand(beside, kLongestChain);
    if (!other) return false;
    if (operation->op == MapOp::kAdd) {
      plain_ = Sum(plain_, *other);
      return true;
    }
    if (operation->op == MapOp::kDiv && at == 0 && beside.number) {
      other = Cubic{1 / *beside.number};
    } else if (operation->op != MapOp::kMul) {
      return false;
    }
    const std::optional<Cubic> plain = Times(plain_, *other);
    const std::optional<Cubic> factor = Times(factor_, *other);
    if (!plain || !factor) return false;
    plain_ = *plain;
    factor_ = *factor;
    return true;
  }

  void Fuse(MapOp op, Step& last) const {
    Map map = {
        .code = {MapInstruction::Input(x_->dtype, 0), MapInstruction::Apply(op, x_->dtype, 0)}};
    Replace(last, MapStep(std::move(map), {*x_}, WithShape(last.outputs[0], x_->shape)), parts_);
  }

  const Patterns& patterns_;
  const View* x_ = nullptr;
  // The value so far is plain_(x) + factor_(x) times the function.
  Cubic plain_ = {};
  Cubic factor_ = {1};
  std::vector<Step*> parts_;
};

}  // namespace

void FuseGelu(Binding& binding) {
  const auto is_function = [](const Step& step) {
    const Map* map = step.primitive.As<Map>();
    return map != nullptr &&
           (map->code.back().op == MapOp::kErf || map->code.back().op == MapOp::kTanh);
  };
  if (binding.steps.size() < 4 || std::ranges::none_of(binding.steps, is_function)) return;
  const Patterns patterns(binding);
  for (Step& step : binding.steps) {
    if (is_function(step)) Matcher(patterns).TryFrom(step);
  }
}

}  // namespace tensord
