// Cuts attention into blocks of queries and keys, and hands those to the loops as float32.
#include "kernels/graph/primitives/attention.h"

#include <array>

#include "kernels/cpu/contraction/attention_loops.h"
#include "kernels/cpu/contraction/blocks.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kMostRows = 192;
// Up to this many queries, packing the keys costs more than it saves.
constexpr int64_t kFewRows = 3;

// The heads that share keys are worked on together: row r of a group is query r / heads of its
// head r % heads.
struct Sizes {
  explicit Sizes(const Step& step)
      : kv_heads(step.inputs[1].shape[1]),
        heads(step.inputs[0].shape[1] / kv_heads),
        groups(step.inputs[0].shape[0] * kv_heads),
        queries(step.inputs[0].shape[2]),
        keys(step.inputs[1].shape[2]),
        depth(step.inputs[0].shape[3]),
        width(step.inputs[2].shape[3]) {
    const int64_t fit = std::max<int64_t>(1, kMostBlockKeys * 256 / std::max(depth, width));
    most_rows = std::min({kMostRows, fit, heads * queries});
    most_keys = std::min({kMostBlockKeys, fit, keys});
    packs = most_rows > kFewRows && fit >= kWidestKeyPanel;
  }

  int64_t padded_width() const { return RoundUp(width, kWidestKeyPanel); }

  int64_t kv_heads;
  int64_t heads;
  int64_t groups;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t width;
  int64_t most_rows;
  int64_t most_keys;
  bool packs;
};

// Whether the loops can read a mask's rows where they lie.
bool IsReadInPlace(const View& mask) { return !IsHalf(mask.dtype) && mask.strides[3] == 1; }

// The loops take a false to hide its key, so they are given numbers where it is to be added.
bool AddsBools(const Step& step, const Attention& op, int input) {
  return input == Attention::kMask && step.inputs[input].dtype == DType::kBool &&
         op.masking != Masking::kHiding;
}

struct Workspace {
  Workspace(Carver& carver, const Sizes& s, const Step& step, const Attention& op) {
    scores = carver.Take<float>(kStripQueries * kScoreStride);
    sums = carver.Take<float>(s.most_rows * s.padded_width());
    if (s.packs) {
      packed_keys = carver.Take<float>(RoundUp(s.most_keys, kWidestKeyPanel) * s.depth);
      packed_values = carver.Take<float>(s.most_keys * s.padded_width());
    }
    if (IsHalf(step.outputs[0].dtype)) {
      queries = carver.Take<float>(s.most_rows * s.depth);
      keys = carver.Take<float>(s.most_keys * s.depth);
      values = carver.Take<float>(s.most_keys * s.width);
    }
    for (int i = Attention::kMask; i < Attention::kMask + op.has_mask + op.has_filter; ++i) {
      const bool adds_bools = AddsBools(step, op, i);
      if (IsReadInPlace(step.inputs[i]) && !adds_bools) continue;
      if (step.inputs[i].dtype == DType::kBool && !adds_bools) {
        kept = carver.Take<uint8_t>(s.most_rows * s.most_keys);
      } else {
        bias = carver.Take<float>(s.most_rows * s.most_keys);
      }
    }
  }

  static size_t Bytes(const Sizes& s, const Step& step, const Attention& op) {
    Carver carver;
    const Workspace counted(carver, s, step, op);
    return carver.used();
  }

  float* scores = nullptr;
  float* sums = nullptr;
  float* packed_keys = nullptr;
  float* packed_values = nullptr;
  // For operands that cannot be read where they lie.
  float* queries = nullptr;
  float* keys = nullptr;
  float* values = nullptr;
  float* bias = nullptr;
  uint8_t* kept = nullptr;
};

// Some rows of one group.
class RowBlock {
 public:
  RowBlock(const Context& context, const Step& step, const Attention& op, const Sizes& sizes,
           const Workspace& space, int64_t group)
      : context_(context),
        step_(step),
        op_(op),
        s_(sizes),
        space_(space),
        batch_(group / sizes.kv_heads),
        kv_head_(group % sizes.kv_heads) {}

  void Run(int64_t first, int64_t count) {
    Start(first, count);
    const int64_t begin = rows_[0].visible.begin;
    const int64_t end = rows_[count - 1].visible.end;
    const int64_t step =
        EvenPart(end - begin, s_.most_keys, s_.most_keys == kMostBlockKeys ? kWidestKeyPanel : 1);
    for (int64_t key = begin; key < end; key += step) {
      if (key != begin && context_.stopped()) return;
      Attend(count, key, std::min(step, end - key));
    }
    loops_.finish(op_.masking, rows_.data(), count, s_.width);
    const DType dtype = step_.outputs[0].dtype;
    for (int64_t r = 0; IsHalf(dtype) && r < count; ++r) {
      BestBlockLoops().narrow(dtype, rows_[r].result, s_.width,
                              context_.data(step_.outputs[0]) + OutputOffset(places_[r]) * 2);
    }
  }

 private:
  struct Place {
    int64_t head;
    int64_t query;
  };

  // An operand's elements for this batch.
  struct Heads {
    int64_t Offset(Place place) const {
      return place.head * head_stride + place.query * row_stride;
    }
    template <typename T>
    const T* Row(Place place) const {
      return reinterpret_cast<const T*>(data) + Offset(place);
    }
    StoredMatrix From(Place place) const {
      return {dtype, data + Offset(place) * element_bytes, row_stride, column_stride};
    }

    DType dtype;
    int64_t element_bytes;
    const std::byte* data;
    int64_t head_stride;
    int64_t row_stride;
    int64_t column_stride;
  };

  Heads HeadsOf(int input) const {
    const View& view = step_.inputs[input];
    const int64_t bytes = ElementBytes(view.dtype);
    const std::byte* data = context_.data(view) + batch_ * view.strides[0] * bytes;
    return {view.dtype, bytes, data, view.strides[1], view.strides[2], view.strides[3]};
  }

  int64_t OutputOffset(Place place) const {
    const int64_t heads = s_.heads * s_.kv_heads;
    return s_.width * (op_.heads_inside ? (batch_ * s_.queries + place.query) * heads + place.head
                                        : (batch_ * heads + place.head) * s_.queries + place.query);
  }

  void Start(int64_t first, int64_t count) {
    const int64_t length =
        op_.has_lengths
            ? reinterpret_cast<const int64_t*>(context_.data(step_.inputs.back()))[batch_]
            : 0;
    const Heads q = HeadsOf(0);
    std::byte* out = context_.data(step_.outputs[0]);
    const int64_t first_head = kv_head_ * s_.heads;
    Place place = {.head = first_head + first % s_.heads, .query = first / s_.heads};
    for (int64_t r = 0; r < count; ++r) {
      places_[r] = place;
      Query& row = rows_[r];
      row.bias = nullptr;
      row.kept = nullptr;
      row.visible = VisibleKeys(op_, place.query, s_.queries, s_.keys, length);
      row.sums = space_.sums + r * s_.padded_width();
      if (IsHalf(q.dtype)) {
        row.elements = AsFloats(q.From(place), 1, s_.depth, space_.queries + r * s_.depth).data;
        row.result = row.sums;
      } else {
        row.elements = q.Row<float>(place);
        row.result = reinterpret_cast<float*>(out) + OutputOffset(place);
      }
      if (++place.head == first_head + s_.heads) place = {first_head, place.query + 1};
    }
    loops_.start(rows_.data(), count, s_.width);
  }

  // Points each row at its part of a mask or a filter.
  void ReadMask(int input, int64_t rows, int64_t key, int64_t keys) {
    const Heads mask = HeadsOf(input);
    const bool in_place = IsReadInPlace(step_.inputs[input]);
    for (int64_t r = 0; r < rows; ++r) {
      if (AddsBools(step_, op_, input)) {
        const auto* from = mask.Row<uint8_t>(places_[r]);
        float* to = space_.bias + r * keys;
        for (int64_t j = 0; j < keys; ++j) {
          to[j] = from[(key + j) * mask.column_stride] != 0 ? 0 : -INFINITY;
        }
        rows_[r].bias = to;
      } else if (in_place && mask.dtype == DType::kBool) {
        rows_[r].kept = mask.Row<uint8_t>(places_[r]) + key;
      } else if (in_place) {
        rows_[r].bias = mask.Row<float>(places_[r]) + key;
      } else if (mask.dtype == DType::kBool) {
        const auto* from = mask.Row<uint8_t>(places_[r]);
        uint8_t* to = space_.kept + r * keys;
        for (int64_t j = 0; j < keys; ++j) to[j] = from[(key + j) * mask.column_stride];
        rows_[r].kept = to;
      } else {
        float* to = space_.bias + r * keys;
        StoredMatrix from = mask.From(places_[r]).From(0, key);
        from.row_stride = 0;
        const Matrix<float> bias = AsFloats(from, 1, keys, to);
        if (bias.data != to) BestBlockLoops().copy(bias, {to, 0, 1, keys});
        rows_[r].bias = to;
      }
    }
  }

  void Attend(int64_t rows, int64_t key, int64_t keys) {
    if (op_.has_mask) ReadMask(Attention::kMask, rows, key, keys);
    if (op_.has_filter) ReadMask(Attention::kFilter, rows, key, keys);
    const Matrix<float> k = AsFloats(HeadsOf(1).From({kv_head_, key}), keys, s_.depth, space_.keys);
    const Matrix<float> v =
        AsFloats(HeadsOf(2).From({kv_head_, key}), keys, s_.width, space_.values);
    // A short sequence is one block, after which comes the same of the next head.
    const bool foresees = keys == s_.keys && rows == s_.heads * s_.queries &&
                          kv_head_ + 1 < s_.kv_heads && !IsHalf(step_.inputs[1].dtype);
    loops_.attend(op_,
                  {.first = key,
                   .count = keys,
                   .depth = s_.depth,
                   .width = s_.width,
                   .keys = k.data,
                   .key_stride = k.row_stride,
                   .values = v.data,
                   .value_stride = v.row_stride,
                   .next_keys = foresees ? k.data + step_.inputs[1].strides[1] : nullptr,
                   .next_values = foresees ? v.data + step_.inputs[2].strides[1] : nullptr,
                   .scores = space_.scores,
                   .packed_keys = space_.packed_keys,
                   .packed_values = space_.packed_values},
                  rows_.data(), rows);
  }

  const Context& context_;
  const Step& step_;
  const Attention& op_;
  const Sizes& s_;
  const Workspace& space_;
  const AttentionLoops& loops_ = BestAttentionLoops();
  const int64_t batch_;
  const int64_t kv_head_;
  std::array<Place, kMostRows> places_;
  std::array<Query, kMostRows> rows_;
};

// Tall blocks share the packing of the keys; short ones give each thread some.
int64_t ChooseRows(const Sizes& s, int threads) {
  int64_t most = kMostRows;
  const int64_t rows = s.heads * s.queries;
  const int64_t least = std::max<int64_t>(24, kLeastPieceWork / s.keys / (s.depth + s.width));
  while (most > least && s.groups * DivideUp(rows, most) < threads) most /= 2;
  return std::min(s.most_rows, EvenPart(rows, most, kStripQueries));
}

void RunAttention(const Context& context, const Step& step, const Attention& op) {
  const Sizes s(step);
  const int64_t rows = ChooseRows(s, context.threads());
  const int64_t per_group = DivideUp(s.heads * s.queries, rows);
  const int64_t blocks = s.groups * per_group;
  const int64_t grain = EvenPart(
      blocks, kLeastPieceWork / (rows + 4) / (s.keys + 16) / (s.depth + s.width + 16) + 1, 1);
  const size_t lane_bytes = Workspace::Bytes(s, step, op);
  context.ForEachPieceInLane(DivideUp(blocks, grain), [&](int64_t piece, int lane) {
    Carver carver(context.scratch + lane * lane_bytes);
    const Workspace space(carver, s, step, op);
    for (int64_t block = piece * grain; block < std::min(blocks, (piece + 1) * grain); ++block) {
      const int64_t first = block % per_group * rows;
      RowBlock(context, step, op, s, space, block / per_group)
          .Run(first, std::min(rows, s.heads * s.queries - first));
    }
  });
}

size_t AttentionScratch(const Step& step, const Attention& op, int threads) {
  return SaturatingMul(threads, Workspace::Bytes(Sizes(step), step, op));
}

}  // namespace

void AddAttentionKernel(KernelSet& kernels) {
  kernels.Add<Attention, RunAttention, AttentionScratch>(kAttentionTypes);
}

}  // namespace tensord::cpu
