// The operands of two matrix products as the Attention primitive takes them, read from before the
// copies and scalings that led to them wherever strides allow.
#ifndef TENSORD_KERNELS_GRAPH_PASSES_ATTENTION_OPERANDS_H_
#define TENSORD_KERNELS_GRAPH_PASSES_ATTENTION_OPERANDS_H_

#include <optional>
#include <vector>

#include "kernels/graph/passes/patterns.h"

namespace tensord {

struct HeadOperand {
  View view;         // [batch, heads, length, size], with a last stride of 1.
  double scale = 1;  // The product's operand is the view times this. Always 1 for values.
  std::vector<Step*> skipped;
};

// `rows` is [batch, heads, queries], and has as many elements as the product has rows in all.
std::optional<HeadOperand> QueriesOf(const Patterns& patterns, const Step& product, Dims rows);
std::optional<HeadOperand> KeysOf(const Patterns& patterns, const Step& product, Dims rows);
std::optional<HeadOperand> ValuesOf(const Patterns& patterns, const Step& product, Dims rows);

// Where keys and values both only repeat their heads, leaves each head once.
void ShareHeads(const Patterns& patterns, HeadOperand& k, HeadOperand& v);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PASSES_ATTENTION_OPERANDS_H_
