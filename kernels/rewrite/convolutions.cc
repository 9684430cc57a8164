// Two-dimensional float32 convolutions whose weights are a constant.
#include <algorithm>
#include <cmath>
#include <map>

#include "kernels/graph/lower/layout.h"
#include "kernels/graph/lower/matmul.h"
#include "kernels/graph/primitives/winograd.h"
#include "kernels/ops/convolution.h"
#include "kernels/rewrite/rules.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// With fewer filters a panel, or a vector of channels, would be mostly filling.
constexpr int64_t kLeastFilters = kPanelColumns / 2;
// With fewer channels or filters, Winograd's transforms cost what its products save.
constexpr int64_t kLeastForWinograd = 16;
// Tiles of 4 make the weights four times as large. Wider layers have small images, and so wait for
// their weights more than for their products.
constexpr int64_t kMostPairsForLargeTiles = 256 * 256;

// `w` is an empty stand-in, [0, the weights' sizes...], so that the checks are conv's own.
absl::StatusOr<Views> LowerPacked(Builder& b, const Args& args) {
  const Dims w = Dims(args.Input("w").shape).subspan(1);
  TD_ASSIGN_OR_RETURN(const Window window, ReadConvWindow(args, w));
  const View& x = args.Input("x");
  const Shape shape = {x.shape[0], window.output[0], window.output[1], w[0]};
  const View out = b.NewValue(DType::kFloat32, shape);
  TD_RETURN_IF_ERROR(b.status());
  if (x.size() == 0 || out.size() == 0) {
    return Views{FromChannelsLast(args.Has("b") ? BroadcastTo(b, args.Input("b"), shape)
                                                : Full(b, DType::kFloat32, shape, 0))};
  }
  Step step = {.primitive = PackedConvolution{.packing = static_cast<Packing>(args.Int("packing")),
                                              .rows = SlideOf(window, 0, x.shape[2]),
                                              .columns = SlideOf(window, 1, x.shape[3]),
                                              .has_bias = args.Has("b")},
               .inputs = {Dense(b, ToChannelsLast(x)), args.Input("packed")},
               .outputs = {out}};
  if (args.Has("b")) step.inputs.push_back(Dense(b, args.Input("b")));
  step.work_bytes = ContractionWork(step, SaturatingMul(out.size(), NumElements(w.subspan(1))));
  b.Emit(std::move(step));
  return Views{FromChannelsLast(out)};
}

// It has the name of what it stands for, so that errors and plans read the same.
const Schema& PackedConv() {
  static const Schema& schema = WithConvParameters(*new Schema("conv", "", LowerPacked))
                                    .Input("packed", kPanelTypes, "")
                                    .Attr("packing", Kind::kInt, "");
  return schema;
}

// [filters, channels of a group, taps].
struct Filters {
  const float* data;
  int64_t count;
  int64_t channels;
  int64_t taps;
};

std::optional<Tensor> PackDirect(Editor& editor, const Filters& w, int64_t groups, DType dtype) {
  const int64_t each = w.count / groups;
  std::optional<Tensor> packed =
      editor.NewTensor(dtype, {groups, PanelCount(each), w.taps * w.channels, kPanelColumns});
  if (!packed) return std::nullopt;
  std::byte* to = packed->data();
  const int64_t length = w.channels * w.taps;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t first = 0; first < each; first += kPanelColumns) {
      for (int64_t tap = 0; tap < w.taps; ++tap) {
        PackPanels(w.data + (group * each + first) * length + tap, w.channels,
                   std::min(kPanelColumns, each - first), w.taps, length, dtype, to);
        to += w.channels * kPanelColumns * SizeOf(dtype);
      }
    }
  }
  return packed;
}

std::optional<Tensor> PackDepthwise(Editor& editor, const Filters& w) {
  std::optional<Tensor> packed = editor.NewTensor(DType::kFloat32, {w.taps, w.count});
  if (!packed) return std::nullopt;
  auto* to = reinterpret_cast<float*>(packed->data());
  for (int64_t tap = 0; tap < w.taps; ++tap) {
    for (int64_t i = 0; i < w.count; ++i) *to++ = w.data[i * w.taps + tap];
  }
  return packed;
}

// One weight of each filter of a panel.
using Row = std::array<double, kPanelColumns>;

Row Mixed(const double (&shares)[3], const Row& a, const Row& b, const Row& c) {
  Row sum;
  for (int j = 0; j < kPanelColumns; ++j) {
    sum[j] = shares[0] * a[j] + shares[1] * b[j] + shares[2] * c[j];
  }
  return sum;
}

std::optional<Tensor> PackTerms(Editor& editor, const Filters& w, int64_t tile, DType dtype) {
  const int64_t side = tile + 2;
  const int64_t panels = PanelCount(w.count);
  std::optional<Tensor> packed =
      editor.NewTensor(dtype, {side * side, panels, w.channels, kPanelColumns});
  if (!packed) return std::nullopt;
  double shares[6][3] = {};
  for (int64_t i = 0; i < side * 3; ++i)
    shares[i / 3][i % 3] = winograd::TapInTerm(tile, i % 3, i / 3);
  const size_t row_bytes = kPanelColumns * SizeOf(dtype);
  for (int64_t row = 0; row < panels * w.channels; ++row) {
    const int64_t first = row / w.channels * kPanelColumns;
    Row taps[9] = {};
    for (int64_t j = 0; j < std::min(kPanelColumns, w.count - first); ++j) {
      const float* kernel = w.data + ((first + j) * w.channels + row % w.channels) * 9;
      for (int tap = 0; tap < 9; ++tap) taps[tap][j] = kernel[tap];
    }
    for (int64_t down = 0; down < side; ++down) {
      Row line[3];
      for (int i = 0; i < 3; ++i) line[i] = Mixed(shares[down], taps[i], taps[3 + i], taps[6 + i]);
      for (int64_t across = 0; across < side; ++across) {
        float term[kPanelColumns];
        std::ranges::copy(Mixed(shares[across], line[0], line[1], line[2]), term);
        const int64_t place = (down * side + across) * panels * w.channels + row;
        PackPanels(term, 1, kPanelColumns, kPanelColumns, 1, dtype,
                   packed->data() + place * row_bytes);
      }
    }
  }
  return packed;
}

class Packer {
 public:
  explicit Packer(Editor& editor) : editor_(editor) {}

  void Pack(int node) {
    const std::optional<Argument> group = editor_.SettingOf(node, "group");
    if (!group) return;
    const Form form = {editor_.OriginOf(node, "w"), std::get<int64_t>(*group),
                       IsAllOnes(node, "strides") && IsAllOnes(node, "dilations")};
    // Layers that share their weights share the packed ones too.
    const auto [it, is_new] = packed_.try_emplace(form);
    if (is_new || form.name.empty()) it->second = Weights(editor_.ConstantOf(node, "w"), form);
    if (!it->second) return;
    std::vector<Given> arguments = editor_.Arguments(node);
    std::erase_if(arguments, [](const Given& given) { return given.parameter == "w"; });
    arguments.push_back({"w", it->second->stand_in});
    arguments.push_back({"packed", it->second->tensor});
    arguments.push_back({"packing", Literal{.items = {static_cast<double>(it->second->packing)}}});
    editor_.Replace(node, PackedConv(), arguments);
  }

 private:
  struct Form {
    std::string_view name;
    int64_t groups;
    bool steps_by_one;

    auto operator<=>(const Form&) const = default;
  };

  struct Packed {
    Packing packing;
    Tensor tensor;
    Tensor stand_in;
  };

  bool IsAllOnes(int node, std::string_view parameter) const {
    const std::optional<Argument> setting = editor_.SettingOf(node, parameter);
    if (!setting) return false;
    const Shape* list = std::get_if<Shape>(&*setting);
    return list == nullptr || std::ranges::count(*list, 1) == std::ssize(*list);
  }

  std::optional<Packed> Weights(const Tensor* w, const Form& form) {
    if (w == nullptr || w->dtype != DType::kFloat32 || w->shape.size() != 4 || w->size() == 0 ||
        form.groups < 1 || w->shape[0] % form.groups != 0) {
      return std::nullopt;
    }
    const Filters filters = {reinterpret_cast<const float*>(w->data()), w->shape[0], w->shape[1],
                             w->shape[2] * w->shape[3]};
    const bool is_depthwise = filters.channels == 1 && filters.count == form.groups;
    if (filters.count / (is_depthwise ? 1 : form.groups) < kLeastFilters) return std::nullopt;
    // Terms are a few times as large as weights, and must be finite even as float16.
    const auto is_moderate = [](float x) { return std::abs(x) < 0x1p14F; };
    Packing packing = is_depthwise ? Packing::kDepthwise : Packing::kDirect;
    if (form.groups == 1 && form.steps_by_one && w->shape[2] == 3 && w->shape[3] == 3 &&
        std::min(filters.count, filters.channels) >= kLeastForWinograd &&
        std::all_of(filters.data, filters.data + w->size(), is_moderate)) {
      packing = filters.count * filters.channels <= kMostPairsForLargeTiles ? Packing::kWinograd4
                                                                            : Packing::kWinograd2;
    }
    std::optional<Tensor> tensor;
    switch (packing) {
      case Packing::kDirect:
        tensor = PackDirect(editor_, filters, form.groups, PanelType(editor_));
        break;
      case Packing::kDepthwise: tensor = PackDepthwise(editor_, filters); break;
      case Packing::kWinograd2: tensor = PackTerms(editor_, filters, 2, PanelType(editor_)); break;
      // Large tiles would magnify a half float's rounding too much.
      case Packing::kWinograd4: tensor = PackTerms(editor_, filters, 4, DType::kFloat32); break;
    }
    Shape empty = w->shape;
    empty.insert(empty.begin(), 0);
    std::optional<Tensor> stand_in = editor_.NewTensor(DType::kFloat32, empty);
    if (!tensor || !stand_in) return std::nullopt;
    return Packed{packing, *std::move(tensor), *std::move(stand_in)};
  }

  Editor& editor_;
  std::map<Form, std::optional<Packed>> packed_;
};

}  // namespace

void PackConvolutions(Editor& editor) {
  Packer packer(editor);
  for (const int node : editor.order()) {
    if (editor.Op(node) == "conv") packer.Pack(node);
  }
}

}  // namespace tensord
