// Operators that read or write elements at a client's indices.
#include "absl/functional/function_ref.h"
#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/ops/moving.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

View CheckedIndices(Builder& b, const Named& indices, const View& data, int axis) {
  return RequireIndices(b, indices, data.shape[axis], /*from_end=*/true,
                        absl::StrCat("axis ", axis, " of data"));
}

absl::StatusOr<Views> LowerGather(Builder& b, const Args& args) {
  const View& data = args.Input("data");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), data, "data"));
  return Views{Take(b, data, CheckedIndices(b, NamedInput(args, "indices"), data, axis), axis)};
}

// The axis of an operator that has an index for each element, once the indices fit the data.
absl::StatusOr<int> ElementsAxis(const Args& args) {
  const View& data = args.Input("data");
  const View& indices = args.Input("indices");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), data, "data"));
  bool fits = indices.rank() == data.rank();
  for (int i = 0; fits && i < data.rank(); ++i)
    fits = i == axis || indices.shape[i] <= data.shape[i];
  if (fits) return axis;
  return Invalid("indices has shape ", FormatDims(indices.shape),
                 ", but must have the rank of data ", FormatDims(data.shape),
                 " and be no larger on any axis but ", axis);
}

absl::StatusOr<Views> GatherElements(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const int axis, ElementsAxis(args));
  const View& data = args.Input("data");
  return Views{
      TakeAlong(b, data, CheckedIndices(b, NamedInput(args, "indices"), data, axis), axis)};
}

// Applies updates, of any dtype, to data of that dtype at the operator's indices.
using Scatterer = absl::FunctionRef<View(const View& data, const View& updates, Combine combine)>;

// An int64 or uint64 divided by a positive number, rounded down.
struct Division {
  View quotient;
  View remainder;
};

Division DivideDown(Builder& b, const View& x, Term divisor) {
  // Taking the remainder off first could overflow.
  const View remainder = Apply(b, MapOp::kMod, {x, divisor});
  const View rounded_up = Less(b, Apply(b, MapOp::kFmod, {x, divisor}), 0.0);
  return {Sub(b, Div(b, x, divisor), Cast(b, rounded_up, x.dtype)), remainder};
}

// The mean of each element and its updates.
View ScatterMean(Builder& b, const View& data, const View& updates, Scatterer scatter) {
  const auto sum = [&](const View& x, const View& more, DType dtype) {
    return scatter(Cast(b, x, dtype), Cast(b, more, dtype), Combine::kAdd);
  };
  const bool real = kFloatTypes.contains(data.dtype);
  const DType total = real ? DType::kFloat64 : DType::kInt64;
  const View count = sum(Full(b, total, data.shape, 1), Full(b, total, updates.shape, 1), total);
  if (real) return Cast(b, Div(b, sum(data, updates, total), count), data.dtype);
  // Long division in two digits of 32 bits, whose sums do not overflow.
  constexpr double kBase = 0x1p32;
  const DType wide = data.dtype == DType::kUInt64 ? data.dtype : total;
  const Division x = DivideDown(b, Cast(b, data, wide), kBase);
  const Division more = DivideDown(b, Cast(b, updates, wide), kBase);
  const Division high = DivideDown(b, sum(x.quotient, more.quotient, total), count);
  const View low = Add(b, Mul(b, high.remainder, kBase), sum(x.remainder, more.remainder, total));
  return Cast(b, Add(b, Mul(b, high.quotient, kBase), Div(b, low, count)), data.dtype);
}

// Scatters as the setting "reduction" says.
absl::StatusOr<Views> Reduced(Builder& b, const Args& args, Scatterer scatter) {
  const View& data = args.Input("data");
  const View& updates = args.Input("updates");
  const std::string_view reduction = args.Choice("reduction");
  if (reduction == "mean" && data.dtype == DType::kBool) {
    return Invalid("reduction \"mean\" needs numbers, but data is bool; cast converts it");
  }
  if (data.size() == 0 || updates.size() == 0) return Views{data};
  if (reduction == "mean") return Views{ScatterMean(b, data, updates, scatter)};
  Combine combine = Combine::kSet;
  if (reduction == "add") combine = Combine::kAdd;
  if (reduction == "mul") combine = Combine::kMul;
  if (reduction == "max") combine = Combine::kMax;
  if (reduction == "min") combine = Combine::kMin;
  return Views{scatter(data, updates, combine)};
}

absl::Status CheckUpdates(const View& updates, Dims shape) {
  if (updates.shape == shape) return absl::OkStatus();
  return Invalid("updates has shape ", FormatDims(updates.shape), ", but these indices need ",
                 FormatDims(shape));
}

absl::StatusOr<Views> ScatterElements(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const int axis, ElementsAxis(args));
  const View& data = args.Input("data");
  TD_RETURN_IF_ERROR(CheckUpdates(args.Input("updates"), args.Input("indices").shape));
  const View indices = CheckedIndices(b, NamedInput(args, "indices"), data, axis);
  return Reduced(b, args, [&](const View& x, const View& updates, Combine combine) {
    return ScatterAlong(b, x, indices, updates, axis, combine);
  });
}

// Tuples of indices into the axes of data from `first` to before `end`, as single ones.
struct Tuples {
  int end = 0;
  View positions;  // Into those axes merged. Of the shape of the indices, without its last axis.
  Shape picked;    // That shape, and then data's from `end` on.
};

absl::StatusOr<Tuples> ReadTuples(Builder& b, const Args& args, int first) {
  const View& data = args.Input("data");
  const View& indices = args.Input("indices");
  if (indices.rank() == 0 || indices.shape.back() > data.rank() - first) {
    return Invalid("indices has shape ", FormatDims(indices.shape), ", but its last axis must ",
                   "hold at most ", data.rank() - first, " indices into data ",
                   FormatDims(data.shape));
  }
  const int last = indices.rank() - 1;
  Tuples tuples = {.end = first + static_cast<int>(indices.shape[last]),
                   .picked = Shape(indices.shape.begin(), indices.shape.end() - 1)};
  if (tuples.end == first) tuples.positions = Full(b, DType::kInt64, tuples.picked, 0);
  tuples.picked.insert(tuples.picked.end(), data.shape.begin() + tuples.end, data.shape.end());
  if (tuples.end == first + 1) {
    tuples.positions = Select(CheckedIndices(b, {"indices", indices}, data, first), last, 0);
    return tuples;
  }
  for (int axis = first; axis < tuples.end; ++axis) {
    const std::string name = absl::StrCat("indices[...,", axis - first, "]");
    const View checked = CheckedIndices(b, {name, Select(indices, last, axis - first)}, data, axis);
    const View index = Cast(b, checked, DType::kInt64);
    const View size = Int64(b, data.shape[axis]);
    const View position = Where(b, Less(b, index, 0.0), Add(b, index, size), index);
    tuples.positions = axis == first ? position : Add(b, Mul(b, tuples.positions, size), position);
  }
  return tuples;
}

absl::StatusOr<Views> GatherNd(Builder& b, const Args& args) {
  const View& data = args.Input("data");
  const View& indices = args.Input("indices");
  const int64_t wanted = args.Int("batch_dims");
  if (wanted < 0 || wanted >= std::min(data.rank(), indices.rank())) {
    return Invalid("batch_dims is ", wanted,
                   ", but must be 0 or more, and below the ranks of data ", FormatDims(data.shape),
                   " and indices ", FormatDims(indices.shape));
  }
  const int shared = static_cast<int>(wanted);
  if (Dims(data.shape).first(shared) != Dims(indices.shape).first(shared)) {
    return Invalid("data ", FormatDims(data.shape), " and indices ", FormatDims(indices.shape),
                   " must agree on their first ", shared, " axes, as batch_dims says");
  }
  TD_ASSIGN_OR_RETURN(const Tuples tuples, ReadTuples(b, args, shared));
  TD_RETURN_IF_ERROR(CheckedByteSize(data.dtype, tuples.picked).status());
  if (data.size() == 0 || NumElements(tuples.picked) == 0) {
    return Views{Full(b, data.dtype, tuples.picked, 0)};
  }
  const int64_t batch = Product(data.shape, 0, shared);
  const int64_t inner = Product(data.shape, tuples.end, data.rank());
  const View positions = Reshape(b, tuples.positions, {batch, -1, 1});
  const View picked = TakeAlong(b, Reshape(b, data, {batch, -1, inner}),
                                BroadcastTo(b, positions, {batch, positions.shape[1], inner}), 1);
  return Views{Reshape(b, picked, tuples.picked)};
}

absl::StatusOr<Views> ScatterNd(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Tuples tuples, ReadTuples(b, args, 0));
  TD_RETURN_IF_ERROR(CheckUpdates(args.Input("updates"), tuples.picked));
  return Reduced(b, args, [&](const View& x, const View& updates, Combine combine) {
    const int64_t width = Product(x.shape, tuples.end, x.rank());
    const View rows = ScatterRows(b, Reshape(b, x, {-1, width}), Reshape(b, tuples.positions, {-1}),
                                  Reshape(b, updates, {-1, width}), combine);
    return Reshape(b, rows, x.shape);
  });
}

// Requires one integer from 0 to `highest` for each of a batch, and returns them as int64.
absl::StatusOr<View> OnePerSequence(Builder& b, const Named& list, int64_t batch, int64_t highest,
                                    std::string rule) {
  if (list.view.shape != Shape{batch}) {
    return Invalid(list.name, " has shape ", FormatDims(list.view.shape), ", but must be [", batch,
                   "], one entry for each of the batch");
  }
  const View checked = RequireRange(b, list, {.highest = highest}, std::move(rule));
  return Cast(b, checked, DType::kInt64);
}

absl::StatusOr<Views> TensorScatter(Builder& b, const Args& args) {
  const View& cache = args.Input("past_cache");
  const View& update = args.Input("update");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), cache, "past_cache"));
  if (axis == 0) return Invalid("axis is ", args.Int("axis"), ", but must not be the batch's, 0");
  const int64_t room = cache.shape[axis];
  Shape shape = cache.shape;
  if (update.rank() == cache.rank()) shape[axis] = std::min(room, update.shape[axis]);
  if (update.shape != shape) {
    return Invalid("update has shape ", FormatDims(update.shape), ", but must match past_cache ",
                   FormatDims(cache.shape), ", except that it may be shorter on axis ", axis);
  }
  const int64_t length = shape[axis];
  const bool circular = args.Choice("mode") == "circular";
  View starts = Full(b, DType::kInt64, {1}, 0);
  if (args.Has("write_indices")) {
    std::string rule = circular ? "it must be 0 or more"
                                : absl::StrCat("an update of ", length, " fits a cache of ", room,
                                               " only from 0 to ", room - length);
    TD_ASSIGN_OR_RETURN(starts,
                        OnePerSequence(b, NamedInput(args, "write_indices"), shape[0],
                                       circular ? INT64_MAX : room - length, std::move(rule)));
  }
  if (update.size() == 0) return Views{cache};
  if (circular) {
    // From -room up, where an index that has not wrapped yet counts from the end.
    const View period = Int64(b, room);
    starts = Sub(b, Apply(b, MapOp::kMod, {starts, period}), period);
  }
  Shape spread(shape.size(), 1);
  spread[0] = starts.shape[0];
  spread[axis] = length;
  const View places = Add(b, Unsqueeze(b, starts, 1), Iota(b, DType::kInt64, length));
  const View indices = BroadcastTo(b, Reshape(b, places, spread), shape);
  return Views{ScatterAlong(b, cache, indices, update, axis, Combine::kSet)};
}

absl::StatusOr<Views> ReverseSequence(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  const int64_t time_axis = args.Int("time_axis");
  const int64_t batch_axis = args.Int("batch_axis");
  if (std::min(time_axis, batch_axis) != 0 || std::max(time_axis, batch_axis) != 1) {
    return Invalid("time_axis is ", time_axis, " and batch_axis is ", batch_axis,
                   ", but one must be 0 and the other 1");
  }
  if (x.rank() < 2) {
    return Invalid("input has shape ", FormatDims(x.shape), ", but needs a time and a batch axis");
  }
  const int64_t steps = x.shape[time_axis];
  TD_ASSIGN_OR_RETURN(
      const View lengths,
      OnePerSequence(b, NamedInput(args, "sequence_lens"), x.shape[batch_axis], steps,
                     absl::StrCat("input has ", steps, " steps (valid: 0 to ", steps, ")")));
  if (x.size() == 0) return Views{x};
  const View length = Unsqueeze(b, lengths, static_cast<int>(time_axis));
  const View time = Unsqueeze(b, Iota(b, DType::kInt64, steps), static_cast<int>(batch_axis));
  const View source = Where(b, Less(b, time, length), Sub(b, Sub(b, length, 1.0), time), time);
  const View sequence =
      Unsqueeze(b, Iota(b, DType::kInt64, x.shape[batch_axis]), static_cast<int>(time_axis));
  const View& outer = time_axis == 0 ? source : sequence;
  const View& inner = time_axis == 0 ? sequence : source;
  const View positions = Add(b, Mul(b, outer, Int64(b, x.shape[1])), inner);
  return Views{Take(b, MergeAxes(b, x, 0, 2), positions, 0)};
}

constexpr std::string_view kAxisDoc =
    "The axis that is indexed; a negative one counts from the end.";
constexpr std::string_view kTuplesDoc =
    "Its last axis holds tuples of positions; negative ones count from the end.";
constexpr std::string_view kElementsDoc =
    "Positions along the axis; negative ones count from the end. Of data's rank, and no larger on "
    "the other axes.";

Schema& AddReduction(Schema& schema) {
  return schema.Choice(
      "reduction", {"none", "add", "mul", "max", "min", "mean"},
      "How an update meets what is there. Updates apply in row-major order, so "
      "with none the last of a repeated index wins. mean counts the element itself too, "
      "and rounds integers down.");
}

}  // namespace

void AddIndexingOps(Registry& ops) {
  ops.Add("gather",
          "Picks positions along an axis. The axes of indices take the place of that one.",
          LowerGather)
      .Input("data", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Index("indices", "Positions, of any shape; negative ones count from the end.")
      .Attr("axis", Kind::kInt, 0.0, kAxisDoc)
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4], [5, 6]]}, {"values": [2, -3]}]})");

  ops.Add("gather_elements",
          "Picks one element for each index: for axis 1, y[i, j] = data[i, indices[i, j]].",
          GatherElements)
      .Input("data", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Index("indices", kElementsDoc)
      .Attr("axis", Kind::kInt, 0.0, kAxisDoc)
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4]]}, {"values": [[1, 0]]}]})");

  ops.Add("gather_nd",
          "Picks what each tuple of indices leads to: an element, or all of data's later axes.",
          GatherNd)
      .Input("data", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Index("indices", kTuplesDoc)
      .Attr("batch_dims", Kind::kInt, 0.0,
            "How many leading axes data and indices share. Tuples index the axes after those.")
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4]]}, {"values": [[1, 0], [0, 1]]}]})");

  for (const auto& [name, doc] :
       {std::pair("scatter_elements",
                  "data with one element updated for each index: for axis 1, y[i, indices[i, j]] "
                  "gets updates[i, j]."),
        std::pair("scatter", "The older name of scatter_elements.")}) {
    AddReduction(ops.Add(name, doc, ScatterElements)
                     .Input("data", kAnyType, "The tensor.")
                     .AlsoCalled({"x"})
                     .Index("indices", kElementsDoc)
                     .InputLike("updates", "data", "Of the shape of indices.")
                     .Attr("axis", Kind::kInt, 0.0, kAxisDoc))
        .Example(R"({"inputs": [{"values": [1, 2, 3]}, {"values": [2, 2]}],
                     "attrs": {"updates": [1, 1], "reduction": "add"}})");
  }

  AddReduction(
      ops.Add("scatter_nd", "data with updates at the places that gather_nd would read.", ScatterNd)
          .Input("data", kAnyType, "The tensor.")
          .AlsoCalled({"x"})
          .Index("indices", kTuplesDoc)
          .InputLike("updates", "data", "Of the shape that gather_nd would give."))
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4]]}, {"values": [[1]]}],
                   "attrs": {"updates": [[0, 1]]}})");

  ops.Add("tensor_scatter",
          "Writes new steps into a cache of keys or values, each sequence of the batch at a "
          "position "
          "of its own.",
          TensorScatter)
      .Input("past_cache", kAnyType, "The cache, with the batch as its first axis.")
      .AlsoCalled({"x"})
      .InputLike("update", "past_cache", "Of the cache's shape, or shorter along the axis.")
      .Index("write_indices", "Where the update begins in each sequence; 0 by default.")
      .Optional()
      .Attr("axis", Kind::kInt, -2.0, "The axis of the steps; any but the first.")
      .Choice("mode", {"linear", "circular"},
              "Whether an update that passes the end is an error, or goes on at the start.")
      .Example(R"({"inputs": [{"values": [[[1], [2], [3]]]}],
                   "attrs": {"update": [[[0]]], "write_indices": [1]}})");

  ops.Add("reverse_sequence", "Reverses the first steps of each sequence of a batch.",
          ReverseSequence)
      .Input("input", kAnyType, "The sequences, with time and the batch as the first two axes.")
      .AlsoCalled({"x"})
      .Index("sequence_lens", "For each sequence, how many steps to reverse.")
      .Attr("batch_axis", Kind::kInt, 1.0, "0 or 1.")
      .Attr("time_axis", Kind::kInt, 0.0, "The other of the two.")
      .Example(R"({"inputs": [{"values": [[1, 4], [2, 5], [3, 6]]}, {"values": [3, 2]}]})");

  AddSelectionOps(ops);
}

}  // namespace tensord
