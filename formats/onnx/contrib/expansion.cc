#include "formats/onnx/contrib/expansion.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "formats/onnx/contrib/contrib.h"
#include "formats/onnx/values.h"
#include "kernels/graph/schema.h"

namespace tensord::onnx {
namespace {

// ONNX Runtime has put this one in the default domain.
constexpr std::string_view kInDefaultDomain = "SimplifiedLayerNormalization";

const ContribRule* FindRule(std::string_view op) {
  for (const auto rules : {AttentionRules(), FusedRules(), QuantizedRules()}) {
    const auto it = std::ranges::find(rules, op, &ContribRule::op);
    if (it != rules.end()) return &*it;
  }
  return nullptr;
}

size_t IndexOf(const std::vector<std::string_view>& names, std::string_view name) {
  return std::ranges::find(names, name) - names.begin();
}

}  // namespace

bool IsContrib(std::string_view domain, std::string_view op) {
  if (op == kInDefaultDomain) return domain.empty() || domain == "ai.onnx";
  return domain == "com.microsoft" && FindRule(op) != nullptr;
}

absl::Status ExpandContrib(GraphNode node, Draft& draft, std::vector<GraphNode>& nodes) {
  const ContribRule& rule = *FindRule(node.op);
  Expansion expansion(rule, std::move(node), draft, nodes);
  rule.expand(expansion);
  return expansion.Finish();
}

Literal Wholes(std::initializer_list<int64_t> values) {
  Literal literal{.shape = {std::ssize(values)}};
  for (const int64_t value : values) literal.items.emplace_back(static_cast<double>(value));
  return literal;
}

Expansion::Expansion(const ContribRule& rule, GraphNode node, Draft& draft,
                     std::vector<GraphNode>& nodes)
    : rule_(rule),
      node_(std::move(node)),
      draft_(draft),
      nodes_(nodes),
      input_names_(absl::StrSplit(rule.inputs, ' ')),
      output_names_(absl::StrSplit(rule.outputs, ' ')) {
  node_.inputs.resize(std::max(node_.inputs.size(), input_names_.size()));
  node_.outputs.resize(std::max(node_.outputs.size(), output_names_.size()));
  taken_.resize(node_.inputs.size());
  for (size_t i = 0; i < input_names_.size(); ++i) {
    if (!absl::ConsumeSuffix(&input_names_[i], "?") && node_.inputs[i].empty()) {
      Fail(absl::StrCat("its input ", input_names_[i], " is missing"));
    }
  }
}

absl::Status Expansion::Finish() {
  const auto called = [](const std::vector<std::string_view>& names, size_t i) {
    return i < names.size() ? std::string(names[i]) : absl::StrCat(i);
  };
  for (size_t i = 0; i < node_.inputs.size(); ++i) {
    if (!taken_[i] && !node_.inputs[i].empty()) Lacks("input " + called(input_names_, i));
  }
  for (size_t i = 0; i < node_.outputs.size(); ++i) {
    if (!node_.outputs[i].empty()) Lacks("output " + called(output_names_, i));
  }
  for (const auto& attr : node_.attrs) Lacks(Shown(attr.first));
  for (const auto& tensor : node_.tensors) Lacks(Shown(tensor.first));
  for (const Body& body : node_.graphs) Lacks(Shown(body.parameter));
  return status_;
}

Expansion::Name Expansion::In(std::string_view input) {
  const size_t i = IndexOf(input_names_, input);
  if (i == input_names_.size()) return "";
  taken_[i] = true;
  return node_.inputs[i];
}

Expansion::Names Expansion::RestOfInputs() {
  std::fill(taken_.begin() + std::ssize(input_names_), taken_.end(), true);
  return {node_.inputs.begin() + std::ssize(input_names_), node_.inputs.end()};
}

bool Expansion::Wants(std::string_view output) const {
  const size_t i = IndexOf(output_names_, output);
  return i < output_names_.size() && !node_.outputs[i].empty();
}

void Expansion::Give(std::string_view output, Name value) {
  if (!Wants(output)) return;
  Add("identity", {value});
  nodes_.back().outputs = {std::exchange(node_.outputs[IndexOf(output_names_, output)], "")};
}

std::optional<Literal> Expansion::Take(std::string_view name) {
  const auto it = std::ranges::find(node_.attrs, name, &Attrs::value_type::first);
  if (it == node_.attrs.end()) return std::nullopt;
  Literal literal = std::move(it->second);
  node_.attrs.erase(it);
  return literal;
}

double Expansion::Real(std::string_view name, double otherwise) {
  const std::optional<Literal> literal = Take(name);
  if (!literal) return otherwise;
  const auto* number =
      literal->shape.empty() ? std::get_if<double>(literal->items.data()) : nullptr;
  if (number != nullptr) return *number;
  Fail(absl::StrCat(name, " must be one number, below 2^53 if it is whole"));
  return otherwise;
}

int64_t Expansion::Integer(std::string_view name, std::optional<int64_t> otherwise) {
  const double value = Real(name, otherwise ? static_cast<double>(*otherwise) : NAN);
  if (std::abs(value) < 0x1p53 && value == std::trunc(value)) return static_cast<int64_t>(value);
  Fail(absl::StrCat(name, " must be given as a whole number"));
  return otherwise.value_or(1);
}

int64_t Expansion::Count(std::string_view name) {
  const int64_t value = Integer(name);
  if (value >= 1 && value <= int64_t{1} << 31) return value;
  Fail(absl::StrCat(name, " is ", value, ", but must be from 1 to 2^31"));
  return 1;
}

std::string_view Expansion::Text(std::string_view name) {
  const std::optional<Literal> literal = Take(name);
  if (!literal) return "";
  const auto* text =
      literal->shape.empty() ? std::get_if<std::string_view>(literal->items.data()) : nullptr;
  if (text != nullptr) return *text;
  Fail(absl::StrCat(name, " must be a string"));
  return "";
}

Expansion::Attrs Expansion::Pass(std::initializer_list<std::string_view> names) {
  Attrs attrs;
  for (const std::string_view name : names) {
    if (std::optional<Literal> literal = Take(name)) attrs.emplace_back(name, *std::move(literal));
  }
  return attrs;
}

void Expansion::Only(std::string_view name, double value) {
  if (Real(name, value) != value) Lacks(name);
}

void Expansion::Lacks(std::string_view feature) {
  const std::string_view domain = rule_.op == kInDefaultDomain ? "" : "com.microsoft.";
  draft_.Lacks(Lack::kFeature, absl::StrCat(domain, rule_.op, "'s ", feature));
}

void Expansion::Fail(std::string_view message) {
  status_.Update(
      MakeError(absl::StatusCode::kInvalidArgument, "BAD_MODEL", "", std::string(message)));
}

Expansion::Names Expansion::AddMany(std::string_view op, size_t outputs, Names inputs,
                                    Attrs attrs) {
  while (!inputs.empty() && inputs.back().empty()) inputs.pop_back();
  draft_.Count(2 * sizeof(GraphNode) + sizeof(Literal) * attrs.size() +
               2 * sizeof(Name) * (inputs.size() + outputs));
  Names results(outputs);
  for (Name& name : results) name = draft_.FreshName();
  nodes_.push_back({.op = op,
                    .inputs = std::move(inputs),
                    .outputs = results,
                    .attrs = std::move(attrs),
                    .name = node_.name});
  return results;
}

Expansion::Names Expansion::AddMany(const Schema& schema, size_t outputs, Names inputs,
                                    Attrs attrs) {
  Names results = AddMany(schema.name(), outputs, std::move(inputs), std::move(attrs));
  nodes_.back().schema = &schema;
  return results;
}

Expansion::Name Expansion::Add(std::string_view op, Names inputs, Attrs attrs) {
  return AddMany(op, 1, std::move(inputs), std::move(attrs))[0];
}

Expansion::Name Expansion::Plus(Name x, Name y) { return y.empty() ? x : Add("add", {x, y}); }

Expansion::Name Expansion::Constant(int64_t value) {
  const Name name = draft_.FreshName();
  status_.Update(draft_.AddConstant(name, DType::kInt64, {}, &value));
  return name;
}

Expansion::Name Expansion::SizeOf(Name x, int axis) {
  return Add("gather", {Add("shape", {x}), Constant(axis)});
}

Expansion::Name Expansion::Positions(Name count) {
  return Add("unsqueeze", {Add("range", {Constant(0), count, Constant(1)})},
             {{"axes", Wholes({0})}});
}

}  // namespace tensord::onnx
