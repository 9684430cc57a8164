// What the operators on images and signals share.
#ifndef TENSORD_KERNELS_OPS_SPATIAL_H_
#define TENSORD_KERNELS_OPS_SPATIAL_H_

#include <algorithm>
#include <initializer_list>

#include "kernels/graph/args.h"
#include "kernels/graph/lower/views.h"
#include "kernels/graph/registry.h"
#include "kernels/tensor/error.h"

namespace tensord {

// Adds the step of a primitive of primitives/itemwise.h. The inputs may have any strides.
template <typename P>
void EmitItems(Builder& b, const P& op, Views inputs, Views outputs) {
  if (!b.ok() || outputs[0].size() == 0) return;
  for (View& input : inputs) input = Dense(b, input);
  if (!b.ok()) return;
  b.Emit({.primitive = op,
          .inputs = std::move(inputs),
          .outputs = std::move(outputs),
          .work_bytes = std::min(SaturatingMul(op.items(), op.cost()), size_t{1} << 50)});
}

// The same with one new output, which it returns.
template <typename P>
View EmitItems(Builder& b, const P& op, Views inputs, DType dtype, Dims shape) {
  View y = b.NewValue(dtype, shape);
  EmitItems(b, op, std::move(inputs), {y});
  return y;
}

inline bool HoldsNothing(Dims shape) { return std::ranges::find(shape, 0) != shape.end(); }

// The sizes after the batch and the channels, of which there must be one or more.
inline absl::StatusOr<Dims> SpatialSizes(const View& x) {
  if (x.rank() >= 3) return Dims(x.shape).subspan(2);
  return Invalid("x has shape ", FormatDims(x.shape),
                 ", but must be [batch, channels] and then one or more spatial sizes");
}

// [batch, channels, spatial...].
inline Shape ImageShape(int64_t batch, int64_t channels, Dims spatial) {
  Shape shape = {batch, channels};
  shape.insert(shape.end(), spatial.begin(), spatial.end());
  return shape;
}

// Passes an input that is absent. `meaning` names the sizes: "[batch, hidden]".
inline absl::Status RequireInputShape(const Args& args, std::string_view name, Dims shape,
                                      std::string_view meaning) {
  if (!args.Has(name) || Dims(args.Input(name).shape) == shape) return absl::OkStatus();
  return Invalid(name, " has shape ", FormatDims(args.Input(name).shape), ", but must be ", meaning,
                 ", which is ", FormatDims(shape));
}

inline absl::Status RequireInputRank(const Args& args, std::string_view name, int rank,
                                     std::string_view meaning) {
  if (args.Input(name).rank() == rank) return absl::OkStatus();
  return Invalid(name, " has shape ", FormatDims(args.Input(name).shape), ", but must be ",
                 meaning);
}

inline absl::StatusOr<int64_t> IntAtLeast(const Args& args, std::string_view name, int64_t least) {
  const int64_t value = args.Int(name);
  if (value >= least) return value;
  return Invalid(name, " is ", value, ", but must be ", least, " or more");
}

// The product of sizes that are not negative; INT64_MAX, which no tensor can match, if it
// overflows.
inline int64_t SizeProduct(std::initializer_list<int64_t> sizes) {
  return Product(Dims(sizes.begin(), sizes.size()), 0, static_cast<int>(sizes.size()));
}

// Each is called by the function that adds its family.
void AddGridOps(Registry& ops);
void AddSequenceStateOps(Registry& ops);

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_SPATIAL_H_
