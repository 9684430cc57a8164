// The words in which an operator of ONNX Runtime's is written as nodes of the server's.
#ifndef TENSORD_FORMATS_ONNX_CONTRIB_EXPANSION_H_
#define TENSORD_FORMATS_ONNX_CONTRIB_EXPANSION_H_

#include <vector>

#include "formats/onnx/draft.h"

namespace tensord::onnx {

class Expansion;

struct ContribRule {
  std::string_view op;
  // The names of its inputs and outputs, in order and between spaces. An optional input ends in
  // "?".
  std::string_view inputs;
  std::string_view outputs;
  void (*expand)(Expansion&);
};

absl::Span<const ContribRule> AttentionRules();
absl::Span<const ContribRule> FusedRules();
absl::Span<const ContribRule> QuantizedRules();

// A rule takes the inputs and attributes that it honours, and gives outputs. Finish refuses
// whatever is left, so that nothing is ignored by oversight. The first error sticks.
class Expansion {
 public:
  using Name = std::string_view;  // Of a value; empty for none.
  using Names = std::vector<Name>;
  using Attrs = decltype(GraphNode::attrs);

  Expansion(const ContribRule& rule, GraphNode node, Draft& draft, std::vector<GraphNode>& nodes);
  absl::Status Finish();

  // By the rule's name for it.
  Name In(std::string_view input);
  // Those past the inputs that the rule names.
  Names RestOfInputs();
  const Tensor* FindConstant(Name value) const { return draft_.FindConstant(value); }
  bool Wants(std::string_view output) const;
  void Give(std::string_view output, Name value);

  // Each takes attributes. Without `otherwise`, it is required.
  double Real(std::string_view name, double otherwise);
  int64_t Integer(std::string_view name, std::optional<int64_t> otherwise = std::nullopt);
  // A required integer from 1 to 2^31.
  int64_t Count(std::string_view name);
  std::string_view Text(std::string_view name);
  std::optional<Literal> Take(std::string_view name);
  // Those of them that it has, for another node.
  Attrs Pass(std::initializer_list<std::string_view> names);
  // Refuses any other value.
  void Only(std::string_view name, double value);

  void Lacks(std::string_view feature);
  void Fail(std::string_view message);

  // Adds a node, and returns its output.
  Name Add(std::string_view op, Names inputs, Attrs attrs = {});
  Names AddMany(std::string_view op, size_t outputs, Names inputs, Attrs attrs = {});
  Names AddMany(const Schema& schema, size_t outputs, Names inputs, Attrs attrs = {});
  // x + y, or x if there is no y.
  Name Plus(Name x, Name y);
  // An int64 scalar.
  Name Constant(int64_t value);
  // The size of one axis, as an int64 scalar.
  Name SizeOf(Name x, int axis);
  // 0 to count - 1, as int64 [1, count].
  Name Positions(Name count);

 private:
  const ContribRule& rule_;
  GraphNode node_;
  Draft& draft_;
  std::vector<GraphNode>& nodes_;
  std::vector<std::string_view> input_names_;
  std::vector<std::string_view> output_names_;
  std::vector<bool> taken_;
  absl::Status status_;
};

inline Literal Number(double value) { return {.items = {value}}; }
inline Literal Whole(int64_t value) { return Number(static_cast<double>(value)); }
inline Literal Word(std::string_view text) { return {.items = {text}}; }
Literal Wholes(std::initializer_list<int64_t> values);

// (a - a_zero) (b - b_zero) as int32, plus `bias`, times `scale`, in float32.
Expansion::Name ScaledIntegerProduct(Expansion& e, Expansion::Names operands, Expansion::Name scale,
                                     Expansion::Name bias = "");

}  // namespace tensord::onnx

#endif  // TENSORD_FORMATS_ONNX_CONTRIB_EXPANSION_H_
