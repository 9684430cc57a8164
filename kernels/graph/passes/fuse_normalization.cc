// Finds d / sqrt(mean(d * d) + epsilon) along rows, where d is x less its mean or x itself, and the
// scale and the shift that may follow.
#include <algorithm>

#include "kernels/graph/passes/patterns.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/reduction.h"

namespace tensord {
namespace {

bool IsMeanOfRows(const Step& step) {
  const auto* reduce = step.primitive.As<ReduceAxis>();
  if (reduce == nullptr || reduce->op != FoldOp::kMean) return false;
  const Shape& shape = step.inputs[0].shape;
  return shape[2] == 1 && shape[1] <= kLongestRow;
}

class Matcher {
 public:
  explicit Matcher(const Patterns& patterns) : patterns_(patterns) {}

  // `last` would divide by the deviation or multiply by its inverse, or end the expanded form.
  void TryEndingWith(Step& last) {
    const std::optional<Operation> operation = patterns_.AsOperation(&last);
    if (!operation) return;
    const auto& [first, second, unused] = operation->operands;
    if (operation->op == MapOp::kAdd) {
      if (!FuseExpanded(first, second, last)) FuseExpanded(second, first, last);
      return;
    }
    const bool multiplies = operation->op == MapOp::kMul;
    if (!multiplies && operation->op != MapOp::kDiv) return;
    if (Match(first, second, multiplies) || (multiplies && Match(second, first, true))) Fuse(last);
  }

 private:
  bool Match(const Operand& centered, const Operand& deviation, bool inverted) {
    const View* squared = DeviationOf(deviation, inverted);
    if (squared == nullptr || centered.view == nullptr) return false;
    // Some exporters subtract the mean twice.
    const View* x = Uncentered(*squared);
    const View* again = x != nullptr ? Uncentered(*centered.view) : nullptr;
    if (again != nullptr && SameElements(Uncopied(*x), Uncopied(*again))) {
      x_ = x;
      op_.norm = Norm::kStandard;
      return true;
    }
    x_ = squared;
    op_.norm = Norm::kRootMeanSquare;
    return SameElements(Uncopied(*squared), Uncopied(*centered.view));
  }

  // TensorFlow's form: x * f + (shift - mean * f), where f is the scale over the deviation.
  bool FuseExpanded(const Operand& scaled, const Operand& offset, Step& last) {
    const std::optional<Operation> rest = patterns_.As(MapOp::kSub, SourceOf(offset));
    const std::optional<Operation> product = patterns_.As(MapOp::kMul, SourceOf(scaled));
    if (!rest || !product) return false;
    const View* shift = rest->operands[0].view;
    for (int i = 0; i < 4 && shift != nullptr; ++i) {
      const Operand& f = product->operands[i / 2];
      const std::optional<Operation> factors = patterns_.As(MapOp::kMul, SourceOf(f));
      const View* centered = factors ? DeviationOf(factors->operands[i % 2], true) : nullptr;
      x_ = centered != nullptr ? Uncentered(*centered) : nullptr;
      if (x_ == nullptr) continue;
      const View* scale = factors->operands[1 - i % 2].view;
      const View* x = product->operands[1 - i / 2].view;
      const View* means = FactorBeside(*f.view, rest->operands[1]);
      if (scale == nullptr || x == nullptr || means == nullptr || !AreMeansOf(*means, *x) ||
          !SameElements(Uncopied(*x), Uncopied(*x_)) || !Spreads(*scale, 1) ||
          !Spreads(*shift, 1)) {
        continue;
      }
      parts_.insert(parts_.end(),
                    {SourceOf(f), SourceOf(scaled), SourceOf(rest->operands[1]), SourceOf(offset)});
      op_.norm = Norm::kStandard;
      Write(last, {*scale, *shift});
      return true;
    }
    return false;
  }

  // What `factor` is multiplied by to give `product`.
  const View* FactorBeside(const View& factor, const Operand& product) const {
    const std::optional<Operation> operation = patterns_.As(MapOp::kMul, SourceOf(product));
    for (int i = 0; operation && i < 2; ++i) {
      const View* one = operation->operands[i].view;
      if (one != nullptr && SameElements(*one, factor)) return operation->operands[1 - i].view;
    }
    return nullptr;
  }

  // Begins a match. Gives d, if each row of `deviation` repeats the root mean square of d's row.
  const View* DeviationOf(const Operand& deviation, bool inverted) {
    if (deviation.view == nullptr) return nullptr;
    parts_.clear();
    const Step* mean = MeanUnderRoot(patterns_.Writer(*deviation.view), inverted);
    if (mean == nullptr) return nullptr;
    shape_ = {mean->inputs[0].shape[0], mean->inputs[0].shape[1]};
    return Spreads(*deviation.view, 0) ? Squared(*mean) : nullptr;
  }

  Step* Note(Step* step) {
    if (step != nullptr) parts_.push_back(step);
    return step;
  }

  Step* SourceOf(const Operand& operand) const {
    return operand.view != nullptr ? patterns_.Source(*operand.view) : nullptr;
  }

  // The mean that `step` takes the root of, or the inverse of that. Sets the epsilon.
  Step* MeanUnderRoot(Step* step, bool inverted) {
    std::optional<Operation> operation = patterns_.AsOperation(step);
    if (!operation) return nullptr;
    const auto& [first, second, unused] = operation->operands;
    if (inverted && operation->op == MapOp::kReciprocal) {
      Note(step);
      return MeanUnderRoot(SourceOf(first), false);
    }
    if (inverted && operation->op == MapOp::kDiv && first.number == 1) {
      Note(step);
      return MeanUnderRoot(SourceOf(second), false);
    }
    const bool is_root = operation->op == MapOp::kPow ? second.number == (inverted ? -0.5 : 0.5)
                                                      : operation->op == MapOp::kSqrt && !inverted;
    if (!is_root) return nullptr;
    Note(step);
    step = Note(SourceOf(first));
    op_.epsilon = 0;
    if (const std::optional<Operation> sum = patterns_.As(MapOp::kAdd, step)) {
      const auto terms = sum->WithNumber();
      if (!terms || !(terms->second >= 0)) return nullptr;
      op_.epsilon = terms->second;
      step = Note(patterns_.Source(*terms->first));
    }
    return step != nullptr && IsMeanOfRows(*step) ? step : nullptr;
  }

  // What `mean` takes the squares of.
  const View* Squared(const Step& mean) {
    const Summand summand = mean.primitive.As<ReduceAxis>()->summand;
    if (summand != Summand::kPlain)
      return summand == Summand::kSquare ? mean.inputs.data() : nullptr;
    const std::optional<Operation> square =
        patterns_.AsOperation(Note(patterns_.Source(mean.inputs[0])));
    if (!square) return nullptr;
    const auto& [first, second, unused] = square->operands;
    const bool by_itself = square->op == MapOp::kMul && first.view != nullptr &&
                           second.view != nullptr && SameElements(*first.view, *second.view);
    return by_itself || (square->op == MapOp::kPow && second.number == 2) ? first.view : nullptr;
  }

  // x, if `centered` is x less the means of its rows.
  const View* Uncentered(const View& centered) {
    Step* step = patterns_.Source(centered);
    const std::optional<Operation> difference = patterns_.As(MapOp::kSub, step);
    if (!difference) return nullptr;
    const View* x = difference->operands[0].view;
    const View* means = difference->operands[1].view;
    if (x == nullptr || means == nullptr || !AreMeansOf(*means, *x)) return nullptr;
    Note(step);
    return Note(patterns_.Writer(*means))->inputs.data();
  }

  bool AreMeansOf(const View& means, const View& x) const {
    const Step* mean = patterns_.Writer(means);
    return mean != nullptr && IsMeanOfRows(*mean) && mean->inputs[0].shape[1] == shape_[1] &&
           mean->primitive.As<ReduceAxis>()->summand == Summand::kPlain && Spreads(means, 0) &&
           SameElements(Uncopied(mean->inputs[0]), Uncopied(x));
  }

  View Uncopied(const View& x) const {
    const Step* step = patterns_.Source(x);
    return step != nullptr && step->primitive.Is<StridedCopy>() ? step->inputs[0] : x;
  }

  // Whether `x`, seen as rows, has adjacent elements along that axis and repeats along the other.
  // One for each row must begin its slot.
  bool Spreads(const View& x, int axis) const {
    if (x.size() != NumElements(shape_) || (axis == 0 && x.offset != 0)) return false;
    const std::optional<View> rows = InShape(x, shape_);
    return rows && rows->strides[1 - axis] == 0 && (rows->strides[axis] == 1 || shape_[axis] == 1);
  }

  // If the one reader of `last` applies `op` with a number for each column, adds those to `columns`
  // and moves on to it.
  bool Extend(MapOp op, Step*& last, Views& columns) {
    Step* next = patterns_.OnlyReader(*last);
    const std::optional<Operation> operation = patterns_.As(op, next);
    for (int i = 0; operation && i < 2; ++i) {
      const View* value = operation->operands[i].view;
      const View* other = operation->operands[1 - i].view;
      if (value != nullptr && other != nullptr && SameElements(*value, last->outputs[0]) &&
          Spreads(*other, 1)) {
        columns.push_back(*other);
        parts_.push_back(std::exchange(last, next));
        return true;
      }
    }
    return false;
  }

  void Fuse(Step& quotient) {
    if (!x_->dense()) return;
    Step* last = &quotient;
    Views columns;
    if (Extend(MapOp::kMul, last, columns)) Extend(MapOp::kAdd, last, columns);
    Write(*last, columns);
  }

  // `columns` has nothing, the scale, or the scale and the shift.
  void Write(Step& last, const Views& columns) const {
    Views inputs = {WithShape(*x_, shape_)};
    for (const View& row : columns) inputs.push_back(WithShape(row, {1, shape_[1]}));
    Replace(last,
            {.primitive = op_,
             .inputs = std::move(inputs),
             .outputs = {WithShape(last.outputs[0], shape_)},
             .work_bytes = 3 * x_->bytes(),
             .overwritable = 1},
            parts_);
  }

  const Patterns& patterns_;
  Shape shape_;  // Rows, and their length.
  const View* x_ = nullptr;
  NormalizeRows op_;
  std::vector<Step*> parts_;
};

}  // namespace

void FuseNormalization(Binding& binding) {
  if (binding.steps.size() < 3 || std::ranges::none_of(binding.steps, IsMeanOfRows)) return;
  const Patterns patterns(binding);
  for (Step& step : binding.steps) Matcher(patterns).TryEndingWith(step);
}

}  // namespace tensord
