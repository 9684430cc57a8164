// An attribute that later became an input (the axes of a reduction, the k of TopK, the bounds of
// Slice) needs no rule, since every numeric parameter may come either way. Nor does a definition
// that only grew, nor an old spelling that the operator still takes (GridSample's "bilinear").
// A malformed node is passed on as it is, for its operator to refuse.
#include "formats/onnx/adapt.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "absl/strings/match.h"

namespace tensord::onnx {
namespace {

using Attrs = decltype(GraphNode::attrs);
using Names = std::vector<std::string_view>;

Literal One(Scalar scalar) { return {.items = {scalar}}; }

Literal List(std::initializer_list<Scalar> items) {
  return {.shape = {std::ssize(items)}, .items = items};
}

// One node, and what comes before and after it.
class Rewrite {
 public:
  Rewrite(GraphNode original, Draft& draft) : node(std::move(original)), draft_(draft) {}

  Draft& draft() { return draft_; }
  bool HasInput(size_t i) const { return i < node.inputs.size() && !node.inputs[i].empty(); }
  bool HasOutput(size_t i) const { return i < node.outputs.size() && !node.outputs[i].empty(); }
  const Tensor* ConstantInput(size_t i) const {
    return HasInput(i) ? draft_.FindConstant(node.inputs[i]) : nullptr;
  }

  Literal* Find(std::string_view name) {
    const auto it = std::ranges::find(node.attrs, name, &Attrs::value_type::first);
    return it == node.attrs.end() ? nullptr : &it->second;
  }
  bool Is(std::string_view name, const Scalar& value) {
    const Literal* literal = Find(name);
    return literal != nullptr && literal->shape.empty() && literal->items[0] == value;
  }
  void Drop(std::string_view name) {
    const auto it = std::ranges::find(node.attrs, name, &Attrs::value_type::first);
    if (it != node.attrs.end()) node.attrs.erase(it);
  }
  void Set(std::string_view name, Literal value) {
    Drop(name);
    node.attrs.emplace_back(name, std::move(value));
  }
  void Default(std::string_view name, Scalar value) {
    if (Find(name) == nullptr) Set(name, One(value));
  }
  void Rename(std::string_view from, std::string_view to) {
    for (auto& attr : node.attrs) attr.first = attr.first == from ? to : attr.first;
  }
  void Respell(std::string_view name, std::string_view from, std::string_view to) {
    if (Is(name, from)) Set(name, One(to));
  }

  // Adds a node, and returns its output. Nodes may come in any order.
  std::string_view Add(std::string_view op, Names inputs, Attrs attrs = {},
                       std::string_view output = "") {
    if (output.empty()) output = draft_.FreshName();
    others.push_back({.op = op,
                      .inputs = std::move(inputs),
                      .outputs = {output},
                      .attrs = std::move(attrs),
                      .name = node.name});
    return output;
  }
  // Passes output `i` through another operator, as its first input.
  void Then(size_t i, std::string_view op, Names inputs, Attrs attrs = {}) {
    const std::string_view output = std::exchange(node.outputs[i], draft_.FreshName());
    inputs.insert(inputs.begin(), node.outputs[i]);
    Add(op, std::move(inputs), std::move(attrs), output);
  }
  // Runs the node on another view of its first input, and gives the result that input's shape.
  void OnView(std::string_view op, Attrs attrs) {
    if (!HasInput(0) || !HasOutput(0)) return;
    Then(0, "reshape", {Add("shape", {node.inputs[0]})}, {{"allowzero", One(1.0)}});
    node.inputs[0] = Add(op, {node.inputs[0]}, std::move(attrs));
  }
  template <typename T>
  std::string_view Constant(DType dtype, T value) {
    const std::string_view name = draft_.FreshName();
    status.Update(draft_.AddConstant(name, dtype, {}, &value));
    return name;
  }

  GraphNode node;
  std::vector<GraphNode> others;
  absl::Status status;

 private:
  Draft& draft_;
};

// The axis split the shape in two, and all from it on made one row.
void OverFlattenedRows(Rewrite& r) {
  if (r.Is("axis", -1.0)) return;
  r.Default("axis", 1.0);
  r.OnView("flatten", {{"axis", *r.Find("axis")}});
  r.Set("axis", One(-1.0));
}

void Clip(Rewrite& r) {
  r.Default("min", double{std::numeric_limits<float>::lowest()});
  r.Default("max", double{std::numeric_limits<float>::max()});
}

void Pad(Rewrite& r) { r.Rename("value", "constant_value"); }

void Upsample(Rewrite& r) {
  r.node.op = "Resize";
  if (r.HasInput(1)) r.node.inputs.insert(r.node.inputs.begin() + 1, "");
  r.Respell("mode", "bilinear", "linear");
  r.Set("coordinate_transformation_mode", One("asymmetric"));
  r.Set("nearest_mode", One("floor"));
}

bool NeverShrinks(const Tensor* scales) {
  if (scales == nullptr || scales->dtype != DType::kFloat32) return false;
  const auto* first = reinterpret_cast<const float*>(scales->data());
  return std::all_of(first, first + scales->size(), [](float scale) { return scale >= 1; });
}

// As Upsample, but along an axis that shrinks the nearest element is the one above.
void Resize10(Rewrite& r) {
  Upsample(r);
  r.Default("mode", "nearest");
  if (!r.Is("mode", "nearest") || !r.HasInput(2) || NeverShrinks(r.ConstantInput(2))) return;
  const std::string_view one = r.Constant(DType::kFloat32, 1.0F);
  const std::string_view scales = r.node.inputs[2];
  r.node.inputs[0] =
      r.Add("resize", {r.node.inputs[0], "", r.Add("min", {scales, one})},
            {{"coordinate_transformation_mode", One("asymmetric")}, {"nearest_mode", One("ceil")}});
  r.node.inputs[2] = r.Add("max", {scales, one});
}

// Without a training_mode it only passes its input on.
void Dropout10(Rewrite& r) { r.Drop("ratio"); }

void Dropout7(Rewrite& r) {
  Dropout10(r);
  if (r.HasInput(0) && r.HasOutput(1)) r.Then(1, "cast_like", {r.node.inputs[0]});
}

void Split(Rewrite& r) {
  const Tensor* sizes = r.ConstantInput(1);
  if (sizes != nullptr && sizes->size() == 0) r.node.inputs.resize(1);
  if (r.HasInput(1) || r.Find("split") != nullptr || r.Find("num_outputs") != nullptr) return;
  r.Set("num_splits", One(static_cast<double>(r.node.outputs.size())));
}

// A negative index was out of range, and did not count from the end.
void OneHot(Rewrite& r) {
  if (!r.HasInput(0)) return;
  const std::string_view ids = r.Add("cast", {r.node.inputs[0]}, {{"to", One("int64")}});
  const std::string_view negative = r.Add("less", {ids, r.Constant(DType::kInt64, int64_t{0})});
  const int64_t beyond = std::numeric_limits<int64_t>::max();
  r.node.inputs[0] = r.Add("where", {negative, r.Constant(DType::kInt64, beyond), ids});
}

// It trained if it had more than one output.
void BatchNormalization(Rewrite& r) {
  const bool per_element = r.Is("spatial", 0.0);
  r.Drop("spatial");
  const bool trains = r.node.outputs.size() > 1;
  if (r.node.outputs.size() > 3 || (trains && per_element)) {
    r.draft().Lacks(Lack::kFeature, "BatchNormalization's saved statistics before opset 14");
  }
  if (trains) r.Set("training_mode", One(1.0));
  if (!per_element) return;
  r.OnView("flatten", {});
  for (size_t i = 1; i < r.node.inputs.size(); ++i) {
    r.node.inputs[i] = r.Add("reshape", {r.node.inputs[i]}, {{"shape", List({-1.0})}});
  }
}

// Scale and bias were per group: with each group seen as one channel, they still are.
void GroupNormalization(Rewrite& r) {
  const Literal* groups = r.Find("num_groups");
  if (groups == nullptr || !groups->shape.empty()) return;
  r.OnView("reshape", {{"shape", List({0.0, groups->items[0], -1.0})}});
}

// Any number but 0 transposes.
void Gemm(Rewrite& r) {
  for (const std::string_view name : {"transA", "transB"}) {
    if (r.Find(name) != nullptr && !r.Is(name, 0.0)) r.Set(name, One(1.0));
  }
}

void Dft(Rewrite& r) { r.Default("axis", 1.0); }

void RoiAlign(Rewrite& r) { r.Default("coordinate_transformation_mode", "output_half_pixel"); }

void HammingWindow(Rewrite& r) {
  r.Default("alpha", 25.0 / 46);
  r.Default("beta", 21.0 / 46);
}

void Scatter(Rewrite& r) { r.node.op = "ScatterElements"; }

// Every input and output had a batch axis first: that is a scan over the batch of scans.
void Scan(Rewrite& r) {
  if (r.HasInput(0)) r.draft().Lacks(Lack::kFeature, "Scan's sequence_lens in opset 8");
  if (r.node.inputs.empty()) return;
  r.node.inputs.erase(r.node.inputs.begin());
  r.Rename("directions", "scan_input_directions");
  GraphNode outer{.op = r.node.op, .inputs = r.node.inputs, .outputs = r.node.outputs};
  outer.name = r.node.name;
  outer.attrs.emplace_back("num_scan_inputs", One(static_cast<double>(outer.inputs.size())));
  for (std::string_view& name : r.node.inputs) name = r.draft().FreshName();
  for (std::string_view& name : r.node.outputs) name = r.draft().FreshName();
  outer.graphs.push_back({.parameter = "body", .inputs = r.node.inputs, .outputs = r.node.outputs});
  std::ranges::sort(r.node.attrs, {}, &Attrs::value_type::first);
  outer.graphs[0].nodes.push_back(std::exchange(r.node, {}));
  r.node = std::move(outer);
}

// Values of optional type are refused, so these two only ever see a tensor, or no input.
void OptionalGetElement(Rewrite& r) { r.node.op = "Identity"; }

void OptionalHasElement(Rewrite& r) {
  r.node.op = "Identity";
  r.node.inputs = {r.Constant(DType::kBool, r.HasInput(0))};
}

struct Rule {
  std::string_view op;
  int64_t before;  // The first opset to which it does not apply.
  void (*apply)(Rewrite&);
};

constexpr int64_t kAlways = std::numeric_limits<int64_t>::max();

// The first that fits is applied.
constexpr auto kRules = std::to_array<Rule>({
    {"BatchNormalization", 14, BatchNormalization},
    {"Clip", 11, Clip},
    {"DFT", 20, Dft},
    {"Dropout", 10, Dropout7},
    {"Dropout", 12, Dropout10},
    {"Gemm", kAlways, Gemm},
    {"GroupNormalization", 21, GroupNormalization},
    {"HammingWindow", 29, HammingWindow},
    {"Hardmax", 13, OverFlattenedRows},
    {"LogSoftmax", 13, OverFlattenedRows},
    {"OneHot", 11, OneHot},
    {"OptionalGetElement", kAlways, OptionalGetElement},
    {"OptionalHasElement", kAlways, OptionalHasElement},
    {"Pad", 11, Pad},
    {"Resize", 11, Resize10},
    {"RoiAlign", 16, RoiAlign},
    {"Scan", 9, Scan},
    {"Scatter", kAlways, Scatter},
    {"Softmax", 13, OverFlattenedRows},
    {"Split", kAlways, Split},
    {"Upsample", kAlways, Upsample},
});

// Tools write the lowest opset that a model's operators need, which for these is 1.
bool UnchangedUntilOldest(std::string_view op) {
  constexpr std::string_view kOps =
      " ArgMax ArgMin Conv ConvTranspose DepthToSpace Flatten Gather GlobalAveragePool"
      " GlobalMaxPool Hardmax Identity If LRN LogSoftmax Loop LpNormalization MatMul MaxPool"
      " MaxRoiPool Not RandomNormal RandomNormalLike RandomUniform RandomUniformLike ReduceL1"
      " ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"
      " ReduceSumSquare Shape Size Slice Softmax Softplus Softsign SpaceToDepth Squeeze TopK"
      " Transpose Unsqueeze ";
  return absl::StrContains(kOps, absl::StrCat(" ", op, " "));
}

}  // namespace

absl::Status Adapt(GraphNode node, int64_t opset, Draft& draft, std::vector<GraphNode>& nodes) {
  if (opset > kNewestOpset || (opset < kOldestOpset && !UnchangedUntilOldest(node.op))) {
    draft.Lacks(Lack::kOpset,
                absl::StrCat(opset, " (it has ", kOldestOpset, " to ", kNewestOpset, ")"));
    node.attrs.clear();  // They would only lengthen the list.
  }
  const auto rule = std::ranges::find_if(
      kRules, [&](const Rule& each) { return each.op == node.op && opset < each.before; });
  Rewrite rewrite(std::move(node), draft);
  if (rule != kRules.end()) rule->apply(rewrite);
  nodes.push_back(std::move(rewrite.node));
  std::ranges::move(rewrite.others, std::back_inserter(nodes));
  return rewrite.status;
}

}  // namespace tensord::onnx
