// Values as a person types them, before they have a dtype.
#ifndef TENSORD_KERNELS_GRAPH_LITERAL_H_
#define TENSORD_KERNELS_GRAPH_LITERAL_H_

#include <optional>
#include <string_view>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/tensor/tensor.h"

namespace tensord {

// The text is borrowed from the request.
using Scalar = std::variant<bool, double, std::string_view>;

// One scalar, or nested lists of them in row-major order.
struct Literal {
  Shape shape;
  absl::InlinedVector<Scalar, 1> items;
};

// Writes `scalar` as one element. Floats round; anything else that would change is refused, with
// a message that reads on from the element's name: "is 1.5, but int32 holds whole numbers".
absl::Status StoreScalar(const Scalar& scalar, DType dtype, std::byte* element);

// The dtype of values that came without one: what their reader wants, else bool or float32.
inline DType DefaultDType(std::optional<DType> wanted, bool all_bool) {
  return all_bool ? DType::kBool : wanted.value_or(DType::kFloat32);
}

// A host tensor of the literal's default dtype. Errors begin with `name`.
absl::StatusOr<Tensor> LiteralToTensor(const Literal& literal, std::optional<DType> wanted,
                                       std::string_view name);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LITERAL_H_
