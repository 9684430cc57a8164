// Operators that add or remove margins.
#include <algorithm>

#include "kernels/graph/lower/movement.h"
#include "kernels/ops/moving.h"

namespace tensord {
namespace {

// What is left of a tensor after negative pads, and the margins that remain to be added.
struct Padded {
  explicit Padded(const View& x) : x(x), before(x.rank()), after(x.rank()), shape(x.shape) {}

  // Pads may be negative, and leave a size of `total`, which is not.
  void Set(int axis, int64_t first, int64_t last, int64_t total) {
    const int64_t size = x.shape[axis];
    const int64_t start = -std::clamp<int64_t>(first, -size, 0);
    const int64_t kept = size - start + std::clamp<int64_t>(last, start - size, 0);
    x = SliceView(std::move(x), axis, start, kept);
    before[axis] = std::clamp<int64_t>(first, 0, total - kept);
    after[axis] = total - kept - before[axis];
    shape[axis] = total;
  }

  View x;
  Shape before;
  Shape after;
  Shape shape;  // Of the result.
};

// Pads one axis by margins that hold x more than once.
View PadByIndex(Builder& b, const View& x, int axis, int64_t before, int64_t total, bool reflect) {
  const int64_t size = x.shape[axis];
  const View period = Int64(b, reflect ? 2 * (size - 1) : size);
  const View place = Sub(b, Iota(b, DType::kInt64, total), Int64(b, before));
  const View phase = Apply(b, MapOp::kMod, {place, period});
  return Take(b, x, reflect ? Min(b, phase, Sub(b, period, phase)) : phase, axis);
}

// The margin of `count` before or after `part`, whose corner is left to the caller.
Placed Margin(Placed part, int axis, int64_t count, bool is_before, std::string_view mode) {
  const int64_t size = part.view.shape[axis];
  if (mode == "edge" || size == 1) {
    part.view = SliceView(std::move(part.view), axis, is_before ? 0 : size - 1, 1);
    part.view.shape[axis] = count;
    part.view.strides[axis] = 0;
  } else if (mode == "wrap") {
    part.view = SliceView(std::move(part.view), axis, is_before ? size - count : 0, count);
  } else {
    part.view = SliceView(std::move(part.view), axis, is_before ? 1 : size - 1 - count, count);
    part.flipped |= 1U << axis;
  }
  return part;
}

// The margins are views of x itself, so that up to three axes are padded in one pass.
View PadWithItself(Builder& b, Padded padded, std::string_view mode) {
  constexpr size_t kMostParts = 27;
  View& x = padded.x;
  for (int i = 0; i < x.rank(); ++i) {
    const int64_t room = mode == "reflect" ? x.shape[i] - 1 : x.shape[i];
    if (mode == "edge" || x.shape[i] == 1 || std::max(padded.before[i], padded.after[i]) <= room) {
      continue;
    }
    x = PadByIndex(b, x, i, padded.before[i], padded.shape[i], mode == "reflect");
    padded.before[i] = padded.after[i] = 0;
  }
  if (!b.ok()) return x;
  Shape shape = x.shape;
  std::vector<Placed> parts = {{.view = x, .corner = Shape(x.rank())}};
  for (int i = x.rank() - 1; i >= 0; --i) {
    if (shape[i] == padded.shape[i]) continue;
    if (3 * parts.size() > kMostParts) {
      parts = {{.view = Assemble(b, shape, parts), .corner = Shape(x.rank())}};
    }
    for (size_t part = 0, count = parts.size(); part < count; ++part) {
      if (padded.before[i] != 0) {
        parts.push_back(Margin(parts[part], i, padded.before[i], true, mode));
      }
      if (padded.after[i] != 0) {
        parts.push_back(Margin(parts[part], i, padded.after[i], false, mode));
        parts.back().corner[i] = padded.before[i] + shape[i];
      }
      parts[part].corner[i] = padded.before[i];
    }
    shape[i] = padded.shape[i];
  }
  return Assemble(b, shape, parts);
}

absl::StatusOr<Views> LowerPad(Builder& b, const Args& args) {
  const View& x = args.Input("data");
  const Dims pads = args.Ints("pads");
  TD_ASSIGN_OR_RETURN(const Shape axes, ListedAxes(args, x, "data", kMaxRank));
  if (pads.size() != 2 * axes.size()) {
    return Invalid("pads has ", pads.size(), " entries, but ", axes.size(), " axes need ",
                   2 * axes.size(), ": what goes before each, then what goes after each");
  }
  Padded padded(x);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t first = pads[i];
    const int64_t last = pads[axes.size() + i];
    const __int128_t total = __int128_t{x.shape[axes[i]]} + first + last;
    if (total < 0 || total > INT64_MAX) {
      return Invalid("pads ", first, " and ", last, " would give axis ", axes[i], " of data ",
                     FormatDims(x.shape), total < 0 ? " a negative size" : " a size past 2^63");
    }
    padded.Set(static_cast<int>(axes[i]), first, last, static_cast<int64_t>(total));
  }
  TD_RETURN_IF_ERROR(CheckedByteSize(x.dtype, padded.shape).status());
  const std::string_view mode = args.Choice("mode");
  if (mode == "constant") {
    TD_ASSIGN_OR_RETURN(const View fill, args.Has("constant_value")
                                             ? ScalarInput(args, "constant_value")
                                             : b.AddScalar(x.dtype, 0));
    return Views{Pad(b, padded.x, padded.before, padded.after, fill)};
  }
  if (NumElements(padded.shape) == 0) return Views{b.NewValue(x.dtype, padded.shape)};
  if (padded.x.size() == 0) {
    return Invalid("mode \"", mode, "\" repeats elements of data, but ", FormatDims(padded.x.shape),
                   " holds none; mode \"constant\" needs none");
  }
  return Views{PadWithItself(b, std::move(padded), mode)};
}

absl::StatusOr<Views> CenterCropPad(Builder& b, const Args& args) {
  const View& x = args.Input("input_data");
  const Dims sizes = args.Ints("shape");
  TD_ASSIGN_OR_RETURN(const Shape axes, ListedAxes(args, x, "input_data", kMaxRank));
  if (sizes.size() != axes.size()) {
    return Invalid("shape has ", sizes.size(), " entries, but needs one for each of ", axes.size(),
                   " axes");
  }
  Padded padded(x);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i] < 0) return Invalid("shape[", i, "] is ", sizes[i], ", but must be 0 or more");
    const int64_t growth = sizes[i] - x.shape[axes[i]];
    padded.Set(static_cast<int>(axes[i]), growth / 2, growth - growth / 2, sizes[i]);
  }
  return Views{Pad(b, padded.x, padded.before, padded.after, b.AddScalar(x.dtype, 0))};
}

}  // namespace

void AddPaddingOps(Registry& ops) {
  ops.Add("pad", "Adds margins to data. Negative pads cut it instead, before any are added.",
          LowerPad)
      .Input("data", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Attr("pads", Kind::kInts, "How much goes before each axis, then how much after each.")
      .Required()
      .InputLike("constant_value", "data", "What mode constant fills with; 0 by default.")
      .AlsoCalled({"value"})
      .Optional()
      .Attr("axes", Kind::kInts, "The axes that pads speaks of; all by default.")
      .Choice("mode", {"constant", "reflect", "edge", "wrap"},
              "Margins hold a constant, data mirrored about its outermost element, that element "
              "repeated, or data's other end.")
      .Example(R"({"inputs": [{"values": [1, 2, 3]}],
                   "attrs": {"pads": [2, 1], "mode": "reflect"}})");

  ops.Add("center_crop_pad",
          "Cuts or pads with zeros, equally at both ends of an axis, to reach a size. Of an odd "
          "difference, the far end takes the larger half.",
          CenterCropPad)
      .Input("input_data", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Attr("shape", Kind::kInts, "The size that each listed axis gets.")
      .Required()
      .Attr("axes", Kind::kInts, "The axes that shape speaks of; all by default.")
      .Example(R"({"inputs": [{"values": [[1, 2, 3, 4]]}], "attrs": {"shape": [3, 2]}})");
}

}  // namespace tensord
