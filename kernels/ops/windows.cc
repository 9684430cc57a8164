#include "kernels/ops/windows.h"

#include <algorithm>

#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// Bounds a padded axis, a window's reach and a stride, so that any two of them add up safely.
constexpr int64_t kLongest = int64_t{1} << 62;

// A list with `per_axis` entries for each axis, which are `least` where it is not given.
absl::StatusOr<Shape> ReadList(const Args& args, std::string_view name, size_t axes,
                               size_t per_axis, int64_t least) {
  if (!args.Has(name) || args.Ints(name).empty()) return Shape(axes * per_axis, least);
  const Dims list = args.Ints(name);
  if (list.size() != axes * per_axis) {
    return Invalid(name, " has ", list.size(), " entries, but must have ", axes * per_axis, ": ",
                   per_axis == 1 ? "one" : "two", " for each spatial axis");
  }
  for (size_t i = 0; i < list.size(); ++i) {
    if (list[i] < least || list[i] > kLongest) {
      return Invalid(name, "[", i, "] is ", list[i], ", but must be from ", least, " to 2^62");
    }
  }
  return Shape(list.begin(), list.end());
}

absl::StatusOr<Shape> ReadKernel(const Args& args, size_t axes, Dims kernel) {
  const bool listed = args.Has("kernel_shape") && !args.Ints("kernel_shape").empty();
  if (kernel.empty()) {
    if (!listed && axes > 0) return Invalid("kernel_shape is needed: a size for each spatial axis");
    return ReadList(args, "kernel_shape", axes, 1, 1);
  }
  if (listed && args.Ints("kernel_shape") != kernel) {
    return Invalid("kernel_shape is ", FormatDims(args.Ints("kernel_shape")),
                   ", but the window's other arguments make it ", FormatDims(kernel));
  }
  if (kernel.size() != axes || std::ranges::min(kernel) < 1) {
    return Invalid("the kernel has shape ", FormatDims(kernel),
                   ", but must have a size of 1 or more for each of ", axes, " spatial axes");
  }
  return Shape(kernel.begin(), kernel.end());
}

// Settles the pads of axis `i` and appends its output size.
absl::Status PlaceAxis(Window& window, size_t i, int64_t size, std::string_view auto_pad,
                       bool ceil_mode) {
  const int64_t stride = window.strides[i];
  int64_t& before = window.pads_before[i];
  int64_t& after = window.pads_after[i];
  int64_t reach = 0;  // From a window's first element to its last.
  if (__builtin_mul_overflow(window.kernel[i] - 1, window.dilations[i], &reach) ||
      reach >= kLongest || size > kLongest) {
    return Invalid("on spatial axis ", i, ", the input or the dilated kernel is longer than 2^62");
  }
  const bool same = auto_pad.starts_with("SAME");
  if (same && size > 0) {
    const int64_t total = std::max<int64_t>(0, reach - (size - 1) % stride);
    before = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after = total - before;
  }
  if (before > kLongest - size || after > kLongest - size - before) {
    return Invalid("on spatial axis ", i, ", the padded input is longer than 2^62");
  }
  const int64_t padded = size + before + after;
  const bool round_up = ceil_mode && auto_pad == "NOTSET";
  const int64_t slack = padded - reach - 1 + (round_up ? stride - 1 : 0);
  if (slack < 0 && size > 0) {
    return Invalid("on spatial axis ", i, ", the window spans ", reach + 1,
                   " elements, but the input has only ", padded, " with its pads");
  }
  int64_t count = slack < 0 ? 0 : slack / stride + 1;
  // Rounding up never adds a window that begins past the input.
  if (round_up && count > 0 && (count - 1) * stride >= size + before) --count;
  window.output.push_back(count);
  return absl::OkStatus();
}

}  // namespace

Schema& WithWindow(Schema& schema) {
  return schema
      .Choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"},
              "NOTSET uses pads, and VALID none. SAME_UPPER and SAME_LOWER pad so that each size "
              "is divided by its stride, rounding up; an odd element goes after or before.")
      .Attr("dilations", Kind::kInts,
            "The distance between a window's elements on each spatial axis; 1 by default.")
      .Attr("kernel_shape", Kind::kInts, "The window's size on each spatial axis.")
      .Attr("pads", Kind::kInts,
            "The padding before each spatial axis, then after each; none by default.")
      .Attr("strides", Kind::kInts,
            "The distance between windows on each spatial axis; 1 by default.");
}

absl::StatusOr<Window> ReadWindow(const Args& args, Dims spatial, Dims kernel, bool ceil_mode) {
  const size_t axes = spatial.size();
  Window window;
  TD_ASSIGN_OR_RETURN(window.kernel, ReadKernel(args, axes, kernel));
  TD_ASSIGN_OR_RETURN(window.strides, ReadList(args, "strides", axes, 1, 1));
  TD_ASSIGN_OR_RETURN(window.dilations, ReadList(args, "dilations", axes, 1, 1));
  TD_ASSIGN_OR_RETURN(const Shape pads, ReadList(args, "pads", axes, 2, 0));
  const std::string_view auto_pad = args.Choice("auto_pad");
  if (auto_pad != "NOTSET" && std::ranges::any_of(pads, [](int64_t pad) { return pad != 0; })) {
    return Invalid("pads is ", FormatDims(pads), ", but auto_pad is ", auto_pad,
                   "; give only one of them");
  }
  window.pads_before.assign(pads.begin(), pads.begin() + axes);
  window.pads_after.assign(pads.begin() + axes, pads.end());
  for (size_t i = 0; i < axes; ++i) {
    TD_RETURN_IF_ERROR(PlaceAxis(window, i, spatial[i], auto_pad, ceil_mode));
  }
  return window;
}

Slide SlideOf(const Window& window, int axis, int64_t size) {
  return {.size = size,
          .count = window.output[axis],
          .kernel = window.kernel[axis],
          .stride = window.strides[axis],
          .dilation = window.dilations[axis],
          .before = window.pads_before[axis]};
}

}  // namespace tensord
