#ifndef TENSORD_KERNELS_GRAPH_BUILDER_H_
#define TENSORD_KERNELS_GRAPH_BUILDER_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/graph/binding.h"

namespace tensord {

// A value, and what the client calls it.
struct Named {
  std::string_view name;
  View view;
};

// Part of an axis, which the caller has checked. Moves no bytes.
View SliceView(View x, int axis, int64_t start, int64_t size);

// Collects the primitives that operators lower to. Values are views, so an operator that only
// rearranges adds no step; bytes move when a primitive or an output needs them dense. A method
// fails only when its result's size overflows.
class Builder {
 public:
  // All inputs come before anything else. `shape` has passed CheckedByteSize.
  View AddInput(DType dtype, Dims shape);

  // Names the operator or node that the next steps come from.
  void set_origin(std::string_view origin) { origin_ = origin; }

  absl::StatusOr<View> Convert(const View& x, DType to);
  // Sets `op.wide`.
  absl::StatusOr<View> Affine(const View& x, tensord::Affine op);

  // Indices may have any integer dtype. `w` is [rows, width]; the result is ids' shape plus width.
  absl::StatusOr<View> GatherRows(const Named& w, const Named& ids, Padding padding);
  // Without offsets, each row of the two-dimensional `ids` is a bag.
  absl::StatusOr<View> GatherReduce(const Named& w, const Named& ids,
                                    const std::optional<Named>& offsets,
                                    const std::optional<Named>& weights, Reduction reduction,
                                    Padding padding);
  absl::StatusOr<View> PadSegments(const Named& x, const Named& offsets, int64_t length);

  // Makes the outputs dense and plans memory. An output that is `kept` (false past the end) fills
  // its slot, so that it never pins a larger buffer.
  Binding Finish(std::vector<View> outputs, absl::Span<const bool> kept) &&;

 private:
  View NewValue(DType dtype, Dims shape);
  absl::StatusOr<View> NewResult(DType dtype, Dims shape);
  View Dense(const View& x);
  // Each appends an input to `step`: dense, and for the last two flat.
  void AddTable(Step& step, const Named& table);
  void AddFlat(Step& step, const Named& operand);
  absl::Status AddIndex(Step& step, const Named& index);
  void Emit(Step step, size_t read_bytes);

  Binding binding_;
  std::string origin_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_BUILDER_H_
