#include "kernels/graph/passes/attention_operands.h"

#include <algorithm>

#include "kernels/graph/primitives/copy.h"

namespace tensord {
namespace {

constexpr int kMostSkippedSteps = 4;

// Without axes of size 1, and with neighbours merged where they can be.
View Coalesced(const View& x) {
  View y = {.slot = x.slot, .dtype = x.dtype, .offset = x.offset};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] == 1) continue;
    if (y.rank() > 0 && y.strides.back() == x.strides[axis] * x.shape[axis]) {
      y.shape.back() *= x.shape[axis];
      y.strides.back() = x.strides[axis];
    } else {
      y.shape.push_back(x.shape[axis]);
      y.strides.push_back(x.strides[axis]);
    }
  }
  return y;
}

// `x` is a view of a dense copy of `original`. Gives the same elements as a view of the original,
// if each axis of x moves along one axis of that and never carries into the next.
std::optional<View> Through(const View& x, const View& original) {
  const View source = Coalesced(original);
  const Shape units = DenseStrides(source.shape);
  View y = {source.slot, source.dtype, x.shape, Shape(x.rank(), 0), source.offset};
  Shape reach(units.size());
  for (size_t k = 0; k < units.size(); ++k) {
    reach[k] = x.offset / units[k] % source.shape[k];
    y.offset += reach[k] * source.strides[k];
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t stride = x.strides[axis];
    if (x.shape[axis] == 1 || stride == 0) continue;
    const auto unit = std::ranges::find_if(units, [&](int64_t u) { return u <= stride; });
    if (unit == units.end() || stride % *unit != 0) return std::nullopt;
    const auto k = unit - units.begin();
    reach[k] += (x.shape[axis] - 1) * (stride / *unit);
    if (reach[k] >= source.shape[k]) return std::nullopt;
    y.strides[axis] = source.strides[k] * (stride / *unit);
  }
  return y;
}

// What a step copies or scales, and by how much.
std::optional<std::pair<const View*, double>> Scaled(const Patterns& patterns, const Step* step) {
  if (step == nullptr) return std::nullopt;
  if (step->primitive.Is<StridedCopy>()) return std::pair(step->inputs.data(), 1.0);
  if (const std::optional<Operation> product = patterns.As(MapOp::kMul, step)) {
    return product->WithNumber();
  }
  const std::optional<Operation> quotient = patterns.As(MapOp::kDiv, step);
  if (!quotient || quotient->operands[0].view == nullptr || !quotient->operands[1].number) {
    return std::nullopt;
  }
  return std::pair(quotient->operands[0].view, 1 / *quotient->operands[1].number);
}

// The earliest form of `x` whose last stride is 1.
std::optional<HeadOperand> Earliest(const Patterns& patterns, HeadOperand x, bool may_scale) {
  std::optional<HeadOperand> best;
  for (int i = 0;; ++i) {
    if (x.view.shape.back() == 1) x.view.strides.back() = 1;
    if (x.view.strides.back() == 1) best = x;
    Step* step = i < kMostSkippedSteps ? patterns.Writer(x.view) : nullptr;
    const auto scaled = Scaled(patterns, step);
    if (!scaled || (scaled->second != 1 && !may_scale)) return best;
    std::optional<View> before = Through(x.view, *scaled->first);
    if (!before) return best;
    x.view = *std::move(before);
    x.scale *= scaled->second;
    x.skipped.push_back(step);
  }
}

// A product's second operand as [batch, heads, k, n], if all the queries of a head share it.
std::optional<View> SharedByQueries(const Step& product, Dims rows) {
  const View& y = product.inputs[1];
  const int k = y.rank() - 2;
  // Where the matrix of each row of the product begins.
  View corners = y;
  corners.shape.pop_back();
  corners.strides.pop_back();
  corners.shape[k] = product.inputs[0].shape[k];
  corners.strides[k] = 0;
  std::optional<View> heads = InShape(corners, rows);
  if (!heads || heads->strides[2] != 0) return std::nullopt;
  heads->shape = {rows[0], rows[1], y.shape[k], y.shape[k + 1]};
  heads->strides = {heads->strides[0], heads->strides[1], y.strides[k], y.strides[k + 1]};
  return heads;
}

// `x` with one head for each `group`, if those of a group are all the same.
std::optional<HeadOperand> OnePerGroup(const Patterns& patterns, HeadOperand x, int64_t group) {
  View& view = x.view;
  if (view.shape[1] % group != 0) return std::nullopt;
  view.shape.insert(view.shape.begin() + 2, group);
  view.strides.insert(view.strides.begin() + 2, view.strides[1]);
  view.shape[1] /= group;
  view.strides[1] *= group;
  std::optional<HeadOperand> found = Earliest(patterns, std::move(x), /*may_scale=*/false);
  if (!found || found->view.strides[2] != 0) return std::nullopt;
  found->view.shape.erase(found->view.shape.begin() + 2);
  found->view.strides.erase(found->view.strides.begin() + 2);
  return found;
}

}  // namespace

std::optional<HeadOperand> QueriesOf(const Patterns& patterns, const Step& product, Dims rows) {
  const View& x = product.inputs[0];
  std::optional<View> q = InShape(x, {rows[0], rows[1], rows[2], x.shape.back()});
  return q ? Earliest(patterns, {.view = *std::move(q)}, /*may_scale=*/true) : std::nullopt;
}

std::optional<HeadOperand> KeysOf(const Patterns& patterns, const Step& product, Dims rows) {
  std::optional<View> k = SharedByQueries(product, rows);
  if (!k) return std::nullopt;
  std::swap(k->shape[2], k->shape[3]);
  std::swap(k->strides[2], k->strides[3]);
  return Earliest(patterns, {.view = *std::move(k)}, /*may_scale=*/true);
}

std::optional<HeadOperand> ValuesOf(const Patterns& patterns, const Step& product, Dims rows) {
  std::optional<View> v = SharedByQueries(product, rows);
  return v ? Earliest(patterns, {.view = *std::move(v)}, /*may_scale=*/false) : std::nullopt;
}

void ShareHeads(const Patterns& patterns, HeadOperand& k, HeadOperand& v) {
  int64_t group = v.view.strides[1] == 0 ? v.view.shape[1] : 1;
  const Step* copy = patterns.Writer(v.view);
  if (copy != nullptr && copy->primitive.Is<StridedCopy>()) {
    const View& repeated = copy->inputs[0];
    if (repeated.rank() == 5 && repeated.strides[2] == 0) group = repeated.shape[2];
  }
  if (group == 1) return;
  std::optional<HeadOperand> keys = OnePerGroup(patterns, k, group);
  std::optional<HeadOperand> values = OnePerGroup(patterns, v, group);
  if (!keys || !values) return;
  k = *std::move(keys);
  v = *std::move(values);
}

}  // namespace tensord
