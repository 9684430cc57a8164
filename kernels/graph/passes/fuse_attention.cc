// Finds softmax(adjust(q k^T)) v, where `adjust` is any chain of scalings, sums and choices. Such a
// chain gives scale * s + adjust(0) for a score s that every choice keeps, and adjust(0) for the
// others. So it is run on zeros, at the size of its masks, and the result is the primitive's mask.
#include <algorithm>
#include <cmath>

#include "kernels/graph/lower/map_step.h"
#include "kernels/graph/lower/matmul.h"
#include "kernels/graph/passes/attention_operands.h"
#include "kernels/graph/passes/patterns.h"
#include "kernels/graph/primitives/attention.h"
#include "kernels/graph/primitives/contraction.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/map.h"
#include "kernels/graph/primitives/reduction.h"

namespace tensord {
namespace {

constexpr int kLongestChain = 8;
// Beyond this the products outweigh the scores, and the kernels for products are the faster.
constexpr int64_t kWidestHead = 256;

// One link of the chain.
struct Adjustment {
  Operation operation;
  int at;  // Which operand holds the scores.
};

struct Formula {
  Step* scoring = nullptr;
  Step* mixing = nullptr;
  Step* joining = nullptr;  // A copy that alone reads the result.
  std::vector<Adjustment> chain;
  double scale = 1;
  bool guarded = false;
  std::vector<Step*> parts;
};

// A formula's operands, for one way to split its rows into [batch, heads, queries].
struct Layout {
  // How many steps it saves.
  size_t merit() const { return q.skipped.size() + k.skipped.size() + v.skipped.size() + joins; }

  Shape scores;
  HeadOperand q;
  HeadOperand k;
  HeadOperand v;
  bool joins = false;
};

bool IsPlainProduct(const Step& step) {
  const auto* product = step.primitive.As<MatrixProduct>();
  return product != nullptr && product->epilogue == Epilogue::kNone &&
         step.outputs[0].dtype == DType::kFloat32;
}

// The softmax in where(is_nan(p), 0, p), with p its result.
Step* Guarded(const Patterns& patterns, Step* step, Formula& formula) {
  const std::optional<Operation> choice = patterns.As(MapOp::kWhere, step);
  if (!choice || choice->operands[1].number != 0) return nullptr;
  const View* condition = choice->operands[0].view;
  const View* weights = choice->operands[2].view;
  Step* check = patterns.OnlySource(*condition);
  const std::optional<Operation> is_nan = patterns.As(MapOp::kIsNan, check);
  if (!is_nan || weights == nullptr || is_nan->operands[0].view == nullptr ||
      !SameElements(*is_nan->operands[0].view, *weights) || patterns.Source(*weights) == nullptr ||
      patterns.Uses(*weights) != 2) {
    return nullptr;
  }
  formula.guarded = true;
  formula.parts = {check, step};
  return patterns.Source(*weights);
}

// By what the operation multiplies the scores, if it can be a link with those as operand `at`.
std::optional<double> FactorOf(const Operation& operation, int at) {
  if (operation.op == MapOp::kWhere) return at > 0 ? std::optional(1.0) : std::nullopt;
  if (operation.op == MapOp::kAdd || (operation.op == MapOp::kSub && at == 0)) return 1;
  if (operation.op == MapOp::kMul) return operation.operands[1 - at].number;
  const std::optional<double> divisor = operation.operands[1].number;
  if (operation.op == MapOp::kDiv && at == 0 && divisor) return 1 / *divisor;
  return std::nullopt;
}

// Follows the scores back to their product. Each step has one reader, so none is visited twice.
bool Trace(const Patterns& patterns, const View& scores, int64_t keys, int depth,
           Formula& formula) {
  Step* step = patterns.OnlySource(scores);
  if (step == nullptr) return false;
  if (IsPlainProduct(*step) && step->outputs[0].shape.back() == keys) {
    formula.scoring = step;
    formula.scale = step->primitive.As<MatrixProduct>()->alpha;
    return true;
  }
  const std::optional<Operation> operation = patterns.AsOperation(step);
  for (int at = 0; operation && depth > 0 && at < Arity(operation->op); ++at) {
    const View* view = operation->operands[at].view;
    const std::optional<double> factor = FactorOf(*operation, at);
    if (view == nullptr || !factor || !Trace(patterns, *view, keys, depth - 1, formula)) continue;
    formula.chain.push_back({*operation, at});
    formula.scale *= *factor;
    formula.parts.push_back(step);
    return true;
  }
  return false;
}

std::optional<Formula> FormulaEndingWith(const Patterns& patterns, Step& mixing) {
  if (!IsPlainProduct(mixing) || mixing.inputs.size() > 2 ||
      mixing.primitive.As<MatrixProduct>()->alpha != 1) {
    return std::nullopt;
  }
  Formula formula = {.mixing = &mixing};
  const int64_t keys = mixing.inputs[0].shape.back();
  Step* softmax = patterns.OnlySource(mixing.inputs[0]);
  if (Step* within = Guarded(patterns, softmax, formula)) softmax = within;
  const auto* op = softmax != nullptr ? softmax->primitive.As<SoftmaxAxis>() : nullptr;
  if (op == nullptr || op->log || softmax->inputs[0].shape[1] != keys ||
      softmax->inputs[0].shape[2] != 1 ||
      !Trace(patterns, softmax->inputs[0], keys, kLongestChain, formula) ||
      formula.scoring->inputs[0].shape.back() > kWidestHead ||
      mixing.outputs[0].shape.back() > kWidestHead) {
    return std::nullopt;
  }
  formula.parts.insert(formula.parts.end(), {formula.scoring, &mixing, softmax});
  Step* reader = patterns.OnlyReader(mixing);
  if (reader != nullptr && reader->primitive.Is<StridedCopy>() && reader->inputs.size() == 1) {
    formula.joining = reader;
  }
  return formula;
}

// Calls `visit` with every operand of the chain that is neither the scores nor a number.
template <typename Visit>
void ForEachMask(const Formula& formula, const Visit& visit) {
  if (formula.scoring->inputs.size() > 2) visit(formula.scoring->inputs[2]);
  for (const auto& [operation, at] : formula.chain) {
    for (int i = 0; i < Arity(operation.op); ++i) {
      if (i != at && !operation.operands[i].number) visit(*operation.operands[i].view);
    }
  }
}

// Whether the copy after the formula moves the heads inside the queries.
bool JoinsHeads(const Formula& formula, Dims rows) {
  if (formula.joining == nullptr) return false;
  const View& read = formula.joining->inputs[0];
  const View& result = formula.mixing->outputs[0];
  View moved = WithShape(result, {rows[0], rows[1], rows[2], result.shape.back()});
  std::swap(moved.shape[1], moved.shape[2]);
  std::swap(moved.strides[1], moved.strides[2]);
  return SameElements(read, moved);
}

std::optional<Layout> LayOut(const Patterns& patterns, const Formula& formula, Dims rows) {
  Layout layout = {.scores = {rows[0], rows[1], rows[2], formula.mixing->inputs[0].shape.back()}};
  bool fits = true;
  ForEachMask(formula, [&](const View& mask) { fits = fits && InShape(mask, layout.scores); });
  if (!fits) return std::nullopt;
  std::optional<HeadOperand> q = QueriesOf(patterns, *formula.scoring, rows);
  std::optional<HeadOperand> k = KeysOf(patterns, *formula.scoring, rows);
  std::optional<HeadOperand> v = ValuesOf(patterns, *formula.mixing, rows);
  if (!q || !k || !v) return std::nullopt;
  ShareHeads(patterns, *k, *v);
  layout.q = *std::move(q);
  layout.k = *std::move(k);
  layout.v = *std::move(v);
  layout.joins = JoinsHeads(formula, rows);
  return layout;
}

// A product merges its batch axes where it can, so the heads are told by the shapes around it.
std::optional<Layout> BestLayout(const Patterns& patterns, const Formula& formula) {
  const int64_t rows = formula.mixing->outputs[0].size() / formula.mixing->outputs[0].shape.back();
  std::vector<Shape> splits;
  const auto propose = [&](int64_t heads, int64_t queries) {
    if (rows % queries != 0 || rows / queries % heads != 0) return;
    Shape split = {rows / queries / heads, heads, queries};
    if (std::ranges::count(splits, split) == 0) splits.push_back(std::move(split));
  };
  const auto propose_like = [&](const View& x) {
    if (x.rank() >= 2) propose(x.rank() > 2 ? x.shape[x.rank() - 3] : 1, x.shape[x.rank() - 2]);
  };
  if (formula.joining != nullptr && formula.joining->inputs[0].rank() == 4) {
    propose(formula.joining->inputs[0].shape[2], formula.joining->inputs[0].shape[1]);
  }
  ForEachMask(formula, propose_like);
  for (const Step* part : formula.parts) {
    if (!part->primitive.Is<SoftmaxAxis>() && part != formula.joining) {
      propose_like(part->outputs[0]);
    }
  }
  if (const Step* before = patterns.Writer(formula.scoring->inputs[0])) {
    if (before->outputs[0].rank() == 4) propose_like(before->outputs[0]);
  }
  std::optional<Layout> best;
  for (const Shape& split : splits) {
    std::optional<Layout> layout = LayOut(patterns, formula, split);
    if (layout && (!best || layout->merit() > best->merit())) best = std::move(layout);
  }
  return best;
}

// Writes the steps that compute a mask, each no larger than its operands make it.
class MaskWriter {
 public:
  // A number, unless it has a view, whose shape is that of the scores.
  struct Value {
    std::optional<View> view;
    double number = 0;
  };

  MaskWriter(Binding& binding, const Shape& scores, const std::string& origin)
      : binding_(binding), scores_(scores), origin_(origin) {}

  Value Read(const Operand& operand) const {
    if (operand.number) return {.number = *operand.number};
    return {.view = InShape(*operand.view, scores_)};
  }

  Value Apply(MapOp op, DType dtype, const std::vector<Value>& operands) {
    Shape shape(scores_.size(), 1);
    Map map;
    Views inputs;
    for (const auto& [view, number] : operands) {
      if (!view) {
        map.Add(MapInstruction::Immediate(dtype, number));
        continue;
      }
      map.Add(MapInstruction::Input(view->dtype, static_cast<int>(inputs.size())));
      inputs.push_back(*view);
      for (size_t i = 0; i < shape.size(); ++i) {
        if (view->strides[i] != 0) shape[i] = scores_[i];
      }
    }
    map.Add(MapInstruction::Apply(op, dtype, 0, Arity(op) > 1 ? 1 : 0, Arity(op) > 2 ? 2 : 0));
    for (View& input : inputs) input.shape = shape;
    View y = WithShape({.slot = static_cast<int>(binding_.slots.size()), .dtype = dtype}, shape);
    binding_.slots.push_back({.bytes = y.bytes()});
    steps.push_back(MapStep(std::move(map), std::move(inputs), y));
    steps.back().origin = origin_;
    y = *InShape(y, shape);
    y.shape = scores_;
    return {.view = std::move(y)};
  }

  // Takes `bias` and `filter` through one link.
  void Adjust(const Adjustment& link) {
    const MapOp op = link.operation.op;
    if (!bias && (op == MapOp::kMul || op == MapOp::kDiv)) return;
    std::vector<Value> operands;
    operands.reserve(Arity(op));
    for (int i = 0; i < Arity(op); ++i) {
      operands.push_back(i == link.at ? bias.value_or(Value{}) : Read(link.operation.operands[i]));
    }
    const bool is_first_term = !bias && op == MapOp::kAdd && operands[1 - link.at].view;
    bias = is_first_term ? operands[1 - link.at] : Apply(op, DType::kFloat32, operands);
    if (op != MapOp::kWhere) return;
    const Value kept = link.at == 1 ? operands[0] : Apply(MapOp::kNot, DType::kBool, {operands[0]});
    filter = filter ? Apply(MapOp::kAnd, DType::kBool, {*filter, kept}) : kept;
  }

  std::optional<Value> bias;
  std::optional<Value> filter;
  std::vector<Step> steps;

 private:
  Binding& binding_;
  const Shape& scores_;
  const std::string& origin_;
};

// Returns the steps that must come before `last`, which it replaces.
std::vector<Step> Fuse(Binding& binding, Formula& formula, const Layout& layout, float scale,
                       Step& last) {
  const std::string origin = formula.parts.back()->origin;
  MaskWriter masks(binding, layout.scores, origin);
  if (formula.scoring->inputs.size() > 2) masks.bias = masks.Read({&formula.scoring->inputs[2]});
  for (const Adjustment& link : formula.chain) masks.Adjust(link);

  Shape shape = layout.scores;
  shape[3] = layout.v.view.shape[3];
  if (layout.joins) std::swap(shape[1], shape[2]);
  Step step = {
      .primitive = Attention{.scale = scale,
                             .has_mask = masks.bias.has_value(),
                             .heads_inside = layout.joins,
                             .has_filter = masks.filter.has_value(),
                             .masking = formula.guarded ? Masking::kGuarded : Masking::kAdding},
      .inputs = {layout.q.view, layout.k.view, layout.v.view},
      .outputs = {WithShape(last.outputs[0], shape)},
      .origin = origin};
  step.work_bytes = ContractionWork(
      step, SaturatingMul(NumElements(layout.scores), layout.q.view.shape[3] + shape[3] + 32));
  if (masks.bias) step.inputs.push_back(*masks.bias->view);
  if (masks.filter) step.inputs.push_back(*masks.filter->view);
  for (const HeadOperand* operand : {&layout.q, &layout.k, &layout.v}) {
    formula.parts.insert(formula.parts.end(), operand->skipped.begin(), operand->skipped.end());
  }
  Replace(last, std::move(step), formula.parts);
  return std::move(masks.steps);
}

}  // namespace

void FuseAttention(Binding& binding) {
  const auto is_softmax = [](const Step& step) { return step.primitive.Is<SoftmaxAxis>(); };
  if (binding.steps.size() < 3 || std::ranges::none_of(binding.steps, is_softmax)) return;
  const Patterns patterns(binding);
  std::vector<std::vector<Step>> before(binding.steps.size());
  size_t added = 0;
  for (Step& step : binding.steps) {
    std::optional<Formula> formula = FormulaEndingWith(patterns, step);
    const std::optional<Layout> layout = formula ? BestLayout(patterns, *formula) : std::nullopt;
    if (!layout) continue;
    const double scale = formula->scale * layout->q.scale * layout->k.scale;
    // Moving a factor from one operand to another must not make it overflow or vanish.
    if (!(std::abs(scale) > 0x1p-24 && std::abs(scale) < 0x1p24)) continue;
    Step& last = layout->joins ? *formula->joining : step;
    std::vector<Step>& masks = before[&last - binding.steps.data()];
    masks = Fuse(binding, *formula, *layout, static_cast<float>(scale), last);
    added += masks.size();
  }
  if (added == 0) return;
  std::vector<Step> steps;
  steps.reserve(binding.steps.size() + added);
  for (size_t i = 0; i < before.size(); ++i) {
    for (Step& mask : before[i]) steps.push_back(std::move(mask));
    steps.push_back(std::move(binding.steps[i]));
  }
  binding.steps = std::move(steps);
}

}  // namespace tensord
