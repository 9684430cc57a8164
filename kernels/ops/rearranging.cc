// Operators that cut, join, repeat and reorder elements by settings alone.
#include <algorithm>

#include "kernels/graph/lower/movement.h"
#include "kernels/ops/moving.h"

namespace tensord {
namespace {

// x has at most half of kMaxRank axes, and `shape` is the result's, which is not empty.
View Repeat(Builder& b, const View& x, Dims repeats, Dims shape) {
  View copies = {.slot = x.slot, .dtype = x.dtype, .offset = x.offset};
  for (int i = 0; i < x.rank(); ++i) {
    copies.shape.insert(copies.shape.end(), {repeats[i], x.shape[i]});
    copies.strides.insert(copies.strides.end(), {0, x.strides[i]});
  }
  return Reshape(b, copies, shape);
}

absl::StatusOr<Views> Tile(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  const Dims repeats = args.Ints("repeats");
  if (repeats.size() != x.shape.size()) {
    return Invalid("repeats has ", repeats.size(),
                   " entries, but needs one for each axis of input ", FormatDims(x.shape));
  }
  Shape shape = x.shape;
  for (int i = 0; i < x.rank(); ++i) {
    if (repeats[i] < 0)
      return Invalid("repeats[", i, "] is ", repeats[i], ", but must be 0 or more");
    TD_ASSIGN_OR_RETURN(shape[i], MultiplySizes("a size of the result", shape[i], repeats[i]));
  }
  TD_RETURN_IF_ERROR(CheckedByteSize(x.dtype, shape).status());
  if (NumElements(shape) == 0) return Views{b.NewValue(x.dtype, shape)};
  if (2 * x.rank() <= kMaxRank) return Views{Repeat(b, x, repeats, shape)};
  View y = x;
  for (int i = 0; i < x.rank(); ++i) {
    Shape grown = y.shape;
    grown[i] = shape[i];
    y = Repeat(b, Reshape(b, y, {Product(y.shape, 0, i), -1}), {1, repeats[i]}, grown);
  }
  return Views{y};
}

// One axis of a slice, from its lowest position up.
struct Stretch {
  int64_t lowest = 0;
  int64_t count = 0;
  int64_t step = 1;
};

Stretch Clamp(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (size == 0) return {};
  if (start < 0) start += size;
  if (end < 0) end += size;
  const bool forward = step > 0;
  start = std::clamp<int64_t>(start, 0, forward ? size : size - 1);
  end = std::clamp<int64_t>(end, forward ? 0 : -1, forward ? size : size - 1);
  const int64_t distance = forward ? end - start : start - end;
  if (distance <= 0) return {};
  // A longer step gives the same one element, and INT64_MIN has no magnitude.
  const int64_t stride = std::abs(std::clamp(step, -distance, distance));
  const int64_t count = (distance - 1) / stride + 1;
  return {forward ? start : start - (count - 1) * stride, count, stride};
}

absl::StatusOr<Views> Slice(Builder& b, const Args& args) {
  View y = args.Input("data");
  const Dims starts = args.Ints("starts");
  for (const std::string_view name : {"ends", "axes", "steps"}) {
    if (!args.Has(name) || args.Ints(name).size() == starts.size()) continue;
    return Invalid(name, " has ", args.Ints(name).size(), " entries, but starts has ",
                   starts.size());
  }
  TD_ASSIGN_OR_RETURN(const Shape axes, ListedAxes(args, y, "data", starts.size()));
  if (axes.size() != starts.size()) {
    return Invalid("starts has ", starts.size(), " entries, but data has only ", y.rank(), " axes");
  }
  uint32_t flipped = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const int64_t step = args.Has("steps") ? args.Ints("steps")[i] : 1;
    if (step == 0) return Invalid("steps[", i, "] is 0, but must be positive or negative");
    const Stretch kept = Clamp(y.shape[axis], starts[i], args.Ints("ends")[i], step);
    y = SliceView(std::move(y), axis, kept.lowest, kept.count, kept.step);
    if (step < 0) flipped |= 1U << axis;
  }
  return Views{Assemble(b, y.shape, {{.view = y, .corner = Shape(y.rank()), .flipped = flipped}})};
}

absl::StatusOr<Views> LowerConcat(Builder& b, const Args& args) {
  const Views& parts = args.Inputs("inputs");
  const View& first = parts[0];
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), first, "inputs[0]"));
  for (size_t i = 1; i < parts.size(); ++i) {
    if (parts[i].dtype != first.dtype) {
      return Invalid("inputs[", i, "] is ", parts[i].dtype, ", but inputs[0] is ", first.dtype,
                     "; cast converts one");
    }
    Shape shape = parts[i].shape;
    if (parts[i].rank() == first.rank()) shape[axis] = first.shape[axis];
    if (shape != first.shape) {
      return Invalid("inputs[", i, "] has shape ", FormatDims(parts[i].shape), ", but must match ",
                     "inputs[0], ", FormatDims(first.shape), ", on every axis but ", axis);
    }
  }
  return Views{Concat(b, parts, axis)};
}

// The block size, once the input has been found to be an image.
absl::StatusOr<int64_t> BlockSize(const Args& args) {
  const View& x = args.Input("input");
  if (x.rank() != 4) {
    return Invalid("input has shape ", FormatDims(x.shape),
                   ", but must be [batch, channels, height, width]");
  }
  const int64_t block = args.Int("blocksize");
  if (block >= 1 && block <= INT32_MAX) return block;
  return Invalid("blocksize is ", block, ", but must be from 1 to ", INT32_MAX);
}

absl::StatusOr<Views> DepthToSpace(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const int64_t block, BlockSize(args));
  const View& x = args.Input("input");
  const Shape& in = x.shape;
  if (in[1] % (block * block) != 0) {
    return Invalid("input has ", in[1], " channels, but blocksize ", block, " needs a multiple of ",
                   block * block);
  }
  const int64_t channels = in[1] / (block * block);
  TD_ASSIGN_OR_RETURN(const int64_t height, MultiplySizes("the height", in[2], block));
  TD_ASSIGN_OR_RETURN(const int64_t width, MultiplySizes("the width", in[3], block));
  const View blocks = args.Choice("mode") == "DCR"
                          ? Permute(Reshape(b, x, {in[0], block, block, channels, in[2], in[3]}),
                                    {0, 3, 4, 1, 5, 2})
                          : Permute(Reshape(b, x, {in[0], channels, block, block, in[2], in[3]}),
                                    {0, 1, 4, 2, 5, 3});
  return Views{Reshape(b, blocks, {in[0], channels, height, width})};
}

absl::StatusOr<Views> SpaceToDepth(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const int64_t block, BlockSize(args));
  const View& x = args.Input("input");
  const Shape& in = x.shape;
  if (in[2] % block != 0 || in[3] % block != 0) {
    return Invalid("input is ", in[2], " high and ", in[3], " wide, but both must be multiples of ",
                   "blocksize, ", block);
  }
  const int64_t height = in[2] / block;
  const int64_t width = in[3] / block;
  TD_ASSIGN_OR_RETURN(const int64_t channels, MultiplySizes("the depth", in[1], block * block));
  const View blocks = Reshape(b, x, {in[0], in[1], height, block, width, block});
  const View moved = args.Choice("mode") == "DCR" ? Permute(blocks, {0, 3, 5, 1, 2, 4})
                                                  : Permute(blocks, {0, 1, 3, 5, 2, 4});
  return Views{Reshape(b, moved, {in[0], channels, height, width})};
}

absl::StatusOr<Views> Trilu(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  if (x.rank() < 2) {
    return Invalid("input has shape ", FormatDims(x.shape), ", but must be [..., rows, columns]");
  }
  if (x.size() == 0) return Views{x};
  const View diagonal = DiagonalColumns(b, x.shape[x.rank() - 2], x.shape.back(), args.Int("k"));
  const View column = Iota(b, DType::kInt64, x.shape.back());
  const View kept =
      args.Bool("upper") ? LessEqual(b, diagonal, column) : LessEqual(b, column, diagonal);
  return Views{Where(b, kept, x, 0.0)};
}

}  // namespace

void AddRearrangingOps(Registry& ops) {
  ops.Add("tile", "Repeats input along each axis.", Tile)
      .Input("input", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Attr("repeats", Kind::kInts, "For each axis, how many copies: 0 or more.")
      .Required()
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4]]}], "attrs": {"repeats": [1, 2]}})");

  ops.Add("slice",
          "Keeps evenly spaced positions along some axes. Negative starts and ends count from the "
          "end, and then both are clamped to the axis.",
          Slice)
      .Input("data", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Attr("starts", Kind::kInts, "The first position kept on each listed axis.")
      .Required()
      .Attr("ends", Kind::kInts, "The positions to stop before.")
      .Required()
      .Attr("axes", Kind::kInts, "The axes, each at most once. By default, the first ones.")
      .Attr("steps", Kind::kInts, "The spacing, 1 by default. A negative step goes backwards.")
      .Example(R"({"inputs": [{"values": [1, 2, 3, 4, 5]}],
                   "attrs": {"starts": [-1], "ends": [0], "steps": [-2]}})");

  ops.Add("concat", "Joins tensors along an axis.", LowerConcat)
      .Inputs("inputs", kAnyType, "The parts: of one dtype, and of one shape but for the axis.")
      .AlsoCalled({"x"})
      .Attr("axis", Kind::kInt, "The axis to join along; a negative one counts from the end.")
      .Required()
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4]]}], "attrs": {"axis": 1}})");

  constexpr std::string_view kImage = "[batch, channels, height, width].";
  constexpr std::string_view kMode =
      "The order of the deep tensor's channels: by place in the block and then by channel (DCR), "
      "or the other way round (CRD, a pixel shuffle).";
  ops.Add("depth_to_space", "Spreads channels out into square blocks of pixels.", DepthToSpace)
      .Input("input", kAnyType, kImage)
      .AlsoCalled({"x"})
      .Attr("blocksize", Kind::kInt, "The side of a block. Its square must divide the channels.")
      .Required()
      .Choice("mode", {"DCR", "CRD"}, kMode)
      .Example(R"({"inputs": [{"values": [[[[1]], [[2]], [[3]], [[4]]]]}],
                   "attrs": {"blocksize": 2}})");

  ops.Add("space_to_depth", "Folds square blocks of pixels into channels.", SpaceToDepth)
      .Input("input", kAnyType, kImage)
      .AlsoCalled({"x"})
      .Attr("blocksize", Kind::kInt,
            "The side of a block. It must divide the height and the width.")
      .Required()
      .Choice("mode", {"DCR", "CRD"}, kMode)
      .Example(R"({"inputs": [{"values": [[[[1, 2], [3, 4]]]]}], "attrs": {"blocksize": 2}})");

  ops.Add("trilu", "Keeps a triangle of each matrix, and sets the rest to zero.", Trilu)
      .Input("input", kAnyType, "The matrices, [..., rows, columns].")
      .AlsoCalled({"x"})
      .Attr("k", Kind::kInt, 0.0, "The last diagonal kept: 0 is the main one, 1 the one above.")
      .Attr("upper", Kind::kBool, true, "Whether to keep what is above it, or what is below.")
      .Example(R"({"inputs": [{"values": [[1, 2, 3], [4, 5, 6], [7, 8, 9]]}]})");
}

}  // namespace tensord
