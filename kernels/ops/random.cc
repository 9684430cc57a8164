// Operators that draw random numbers. The same request always gives the same ones.
#include "kernels/graph/primitives/random.h"

#include <cmath>

#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

// What making one number costs, as bytes moved.
constexpr size_t kNumberCost = 64;

RandomKey KeyOf(const Args& args) {
  // Adding zero turns -0 into 0.
  if (args.Has("seed")) return {.seed = BitCast<uint64_t>(args.Float("seed") + 0.0)};
  return {.stream = static_cast<uint64_t>(args.node_index()) + 1};
}

// In float64 for that dtype, else in float32.
View Draw(Builder& b, const Random& op, DType dtype, Dims shape) {
  const View y = b.NewValue(dtype == DType::kFloat64 ? dtype : DType::kFloat32, shape);
  b.Emit({.primitive = op, .outputs = {y}, .work_bytes = SaturatingMul(y.size(), kNumberCost)});
  return y;
}

template <typename Half>
double HalfBelow(double limit) {
  Half half = ConvertElement<Half>(limit);
  if (ConvertElement<double>(half) >= limit) {
    half.bits = static_cast<uint16_t>(limit > 0 ? half.bits - 1 : (half.bits | 0x8000) + 1);
  }
  return ConvertElement<double>(half);
}

// The largest value of a float dtype that is less than `limit`.
double LargestBelow(DType dtype, double limit) {
  if (dtype == DType::kFloat16) return HalfBelow<Float16>(limit);
  if (dtype == DType::kBFloat16) return HalfBelow<BFloat16>(limit);
  if (dtype == DType::kFloat64) return std::nextafter(limit, -HUGE_VAL);
  const auto nearest = static_cast<float>(limit);
  return nearest < limit ? nearest : std::nextafter(nearest, -HUGE_VALF);
}

absl::StatusOr<Random> Uniform(const Args& args, DType dtype) {
  const double low = args.Float("low");
  const double high = args.Float("high");
  if (!std::isfinite(high - low) || high < low) {
    return Invalid("low is ", low, " and high is ", high,
                   ", but high - low must be finite, and 0 or more");
  }
  // Rounding alone would now and then reach `high`.
  return Random{.key = KeyOf(args),
                .offset = low,
                .scale = high - low,
                .highest = std::max(low, LargestBelow(dtype, high))};
}

absl::StatusOr<Random> Normal(const Args& args, DType /*dtype*/) {
  const double scale = args.Float("scale");
  if (!(scale >= 0)) return Invalid("scale is ", scale, ", but must be 0 or more");
  return Random{.key = KeyOf(args), .normal = true, .offset = args.Float("mean"), .scale = scale};
}

// With `kLike`, the shape and the default dtype are those of "input".
template <auto kDistribution, bool kLike>
absl::StatusOr<Views> Generate(Builder& b, const Args& args) {
  DType dtype = kLike ? args.Input("input").dtype : DType::kFloat32;
  if (args.Has("dtype")) dtype = args.Type("dtype");
  if (!kFloatTypes.contains(dtype)) {
    return Invalid("the result would be ", dtype, ", but dtype must be one of ",
                   kFloatTypes.ToString());
  }
  const Dims shape = kLike ? Dims(args.Input("input").shape) : args.Ints("shape");
  TD_RETURN_IF_ERROR(CheckedByteSize(dtype, shape).status());
  TD_ASSIGN_OR_RETURN(const Random op, kDistribution(args, dtype));
  return Views{Cast(b, Draw(b, op, dtype, shape), dtype)};
}

absl::StatusOr<Views> Bernoulli(Builder& b, const Args& args) {
  const View& p = args.Input("input");
  const View heads = Less(b, Draw(b, {.key = KeyOf(args)}, p.dtype, p.shape), Widen(b, p));
  return Views{Cast(b, heads, args.Has("dtype") ? args.Type("dtype") : p.dtype)};
}

absl::StatusOr<Views> Multinomial(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  const int64_t samples = args.Int("sample_size");
  const DType dtype = args.Has("dtype") ? args.Type("dtype") : DType::kInt32;
  if (dtype != DType::kInt32 && dtype != DType::kInt64) {
    return Invalid("dtype is ", dtype, ", but must be int32 or int64");
  }
  if (samples < 0) return Invalid("sample_size is ", samples, ", but must be 0 or more");
  if (x.rank() == 2 && (x.shape[0] == 0 || samples == 0)) {
    return Views{b.NewValue(dtype, {x.shape[0], samples})};
  }
  if (x.rank() != 2 || x.shape[1] == 0) {
    return Invalid("input has shape ", FormatDims(x.shape),
                   ", but must be [batch, classes], with a class at least");
  }
  const View logits = Cast(b, x, DType::kFloat64);
  const View weights = Exp(b, Sub(b, logits, Reduce(b, FoldOp::kMax, logits, {1}, /*keep=*/true)));
  const View totals = Dense(b, Scan(b, FoldOp::kSum, weights, 1));
  const size_t work = SaturatingMul(SaturatingMul(x.shape[0], samples), 2 * kNumberCost);
  const View classes =
      b.Emit(DrawClasses{KeyOf(args)}, {totals}, DType::kInt64, {x.shape[0], samples}, work);
  return Views{Cast(b, classes, dtype)};
}

absl::StatusOr<Views> Dropout(Builder& b, const Args& args) {
  const View& x = args.Input("data");
  const double ratio = args.Bool("training_mode") ? args.Float("ratio") : 0;
  if (!(ratio >= 0 && ratio < 1)) {
    return Invalid("ratio is ", ratio, ", but must be 0 or more, and less than 1");
  }
  if (ratio == 0) return Views{x, Full(b, DType::kBool, x.shape, 1)};
  const View kept = LessEqual(b, ratio, Draw(b, {.key = KeyOf(args)}, x.dtype, x.shape));
  const View scaled = Mul(b, Widen(b, x), 1 / (1 - ratio));
  return Views{Cast(b, Where(b, kept, scaled, 0.0), x.dtype), kept};
}

Schema& AddSeed(Schema& schema) {
  return schema.Attr("seed", Kind::kFloat,
                     "Chooses the numbers. Without one, the node's place in its graph does, so a "
                     "request that is sent again gives the same result.");
}

Schema& AddShape(Schema& schema) {
  return AddSeed(schema.Attr("shape", Kind::kInts, "The result's shape.")
                     .Required()
                     .Attr("dtype", Kind::kDType, "The result's: a float, float32 by default."))
      .Example(R"({"attrs": {"shape": [2, 3], "seed": 7}})");
}

Schema& AddLike(Schema& schema) {
  return AddSeed(schema.Input("input", kAnyType, "Gives the shape; its elements are not read.")
                     .AlsoCalled({"x"})
                     .ShapeOnly()
                     .Attr("dtype", Kind::kDType, "The result's: a float, input's by default."))
      .Example(R"({"inputs": [{"values": [0, 0, 0]}], "attrs": {"dtype": "float32", "seed": 7}})");
}

void AddInterval(Schema& schema) {
  schema.Attr("low", Kind::kFloat, 0.0, "The start of the interval.")
      .Attr("high", Kind::kFloat, 1.0, "Its end, which is never reached.");
}

void AddMoments(Schema& schema) {
  schema.Attr("mean", Kind::kFloat, 0.0, "The mean.")
      .Attr("scale", Kind::kFloat, 1.0, "The standard deviation.");
}

}  // namespace

void AddRandomOps(Registry& ops) {
  AddInterval(AddShape(ops.Add("random_uniform", "Numbers drawn evenly from an interval.",
                               Generate<Uniform, false>)));
  AddInterval(AddLike(ops.Add("random_uniform_like", "random_uniform, in the shape of a tensor.",
                              Generate<Uniform, true>)));
  AddMoments(AddShape(ops.Add("random_normal", "Numbers drawn from a normal distribution.",
                              Generate<Normal, false>)));
  AddMoments(AddLike(ops.Add("random_normal_like", "random_normal, in the shape of a tensor.",
                             Generate<Normal, true>)));

  AddSeed(ops.Add("bernoulli", "For each probability, 1 that often, and otherwise 0.", Bernoulli)
              .Input("input", kFloatTypes, "The probabilities. Below 0 is never, above 1 always.")
              .AlsoCalled({"x"})
              .Attr("dtype", Kind::kDType, "The result's; input's by default."))
      .Example(R"({"inputs": [{"values": [0, 0.5, 1]}], "attrs": {"seed": 7}})");

  AddSeed(ops.Add("multinomial", "Draws classes with replacement, giving [batch, sample_size].",
                  Multinomial)
              .Input("input", kFloatTypes,
                     "[batch, classes]: the logarithms of the weights, which need not add up to 1.")
              .AlsoCalled({"x"})
              .Attr("sample_size", Kind::kInt, 1.0, "How many to draw for each row.")
              .Attr("dtype", Kind::kDType, "The result's: int32, the default, or int64."))
      .Example(R"({"inputs": [{"values": [[0, 1, 2]]}], "attrs": {"sample_size": 4, "seed": 7}})");

  AddSeed(ops.Add("dropout",
                  "In training mode, sets elements to zero at random and divides the others by "
                  "1 - ratio; otherwise gives data as it is. mask is true where one was kept.",
                  Dropout)
              .Input("data", kFloatTypes, "The tensor.")
              .AlsoCalled({"x"})
              .Attr("ratio", Kind::kFloat, 0.5, "The chance that an element is dropped, below 1.")
              .Attr("training_mode", Kind::kBool, false, "Whether to drop any."))
      .Outputs({"y", "mask"}, 1)
      .Example(R"({"inputs": [{"values": [1, 2, 3, 4]}],
                   "attrs": {"training_mode": true, "seed": 7}})");
}

}  // namespace tensord
