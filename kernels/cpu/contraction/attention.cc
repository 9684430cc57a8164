// Attention by blocks of keys. Each query keeps its largest score so far, and sums that are
// relative to it, which are scaled down whenever a larger one comes.
#include "kernels/graph/primitives/attention.h"

#include <array>
#include <cmath>

#include "kernels/cpu/contraction/blocks.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kMostRows = 192;
constexpr int64_t kMostKeys = 256;
constexpr int64_t kScoreStride = kMostKeys + kMostLanes;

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
    const int64_t fit = std::max<int64_t>(1, kMostKeys * 256 / std::max(depth, width));
    most_rows = std::min({kMostRows, fit, heads * queries});
    most_keys = std::min({kMostKeys, fit, keys});
  }

  int64_t kv_heads;
  int64_t heads;
  int64_t groups;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t width;
  int64_t most_rows;
  int64_t most_keys;
};

struct Workspace {
  Workspace(Carver& carver, const Sizes& s, DType dtype)
      : gemm(carver.Take<std::byte>(kGemmScratchBytes)),
        queries(carver.Take<float>(s.most_rows * s.depth)),
        sums(carver.Take<float>(s.most_rows * s.width)),
        scores(carver.Take<float>(s.most_rows * kScoreStride)),
        bias(carver.Take<float>(kMostKeys)),
        widened(carver.Take<float>(IsHalf(dtype) ? s.most_keys * std::max(s.depth, s.width) : 0)) {}

  static size_t Bytes(const Sizes& s, DType dtype) {
    Carver carver;
    const Workspace counted(carver, s, dtype);
    return carver.used();
  }

  std::byte* gemm;
  float* queries;
  float* sums;
  float* scores;
  float* bias;
  float* widened;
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
    const int64_t step = EvenPart(end - begin, s_.most_keys, s_.most_keys == kMostKeys ? 32 : 1);
    for (int64_t key = begin; key < end; key += step) {
      if (key != begin && context_.stopped()) return;
      Add(count, key, std::min(step, end - key), key != begin);
    }
    for (int64_t r = 0; r < count; ++r) Store(rows_[r], space_.sums + r * s_.width);
  }

 private:
  struct Row {
    int64_t head;
    int64_t query;
    KeyRange visible;
    float top;
    float total;
  };

  StoredMatrix Head(int input, int64_t head) const {
    const View& view = step_.inputs[input];
    const int64_t offset = batch_ * view.strides[0] + head * view.strides[1];
    return {view.dtype, context_.data(view) + offset * ElementBytes(view.dtype), view.strides[2],
            view.strides[3]};
  }

  void Start(int64_t first, int64_t count) {
    const int64_t length =
        op_.has_lengths
            ? reinterpret_cast<const int64_t*>(context_.data(step_.inputs.back()))[batch_]
            : 0;
    int64_t query = first / s_.heads;
    int64_t head = first % s_.heads;
    for (int64_t r = 0; r < count; ++r) {
      rows_[r] = {.head = kv_head_ * s_.heads + head,
                  .query = query,
                  .visible = VisibleKeys(op_, query, s_.queries, s_.keys, length),
                  .top = -INFINITY,
                  .total = 0};
      float* to = space_.queries + r * s_.depth;
      const Matrix<float> q = AsFloats(Head(0, rows_[r].head).From(query, 0), 1, s_.depth, to);
      loops_.scale(q.data, s_.depth, op_.softcap > 0 ? op_.scale / op_.softcap : op_.scale, to);
      if (++head == s_.heads) {
        head = 0;
        ++query;
      }
    }
  }

  void Mask(const Row& row, int64_t key, int64_t count, float* scores) const {
    const StoredMatrix mask = Head(3, row.head).From(row.query, key);
    if (mask.dtype == DType::kBool) {
      const auto* visible = reinterpret_cast<const uint8_t*>(mask.data);
      if (mask.column_stride == 1) return loops_.hide(scores, visible, count);
      for (int64_t j = 0; j < count; ++j) {
        if (visible[j * mask.column_stride] == 0) scores[j] = -INFINITY;
      }
      return;
    }
    const Matrix<float> bias =
        AsFloats({mask.dtype, mask.data, 0, mask.column_stride}, 1, count, space_.bias);
    if (bias.column_stride != 1) loops_.copy(bias, {space_.bias, 0, 1, count});
    loops_.add_bias(scores, bias.column_stride == 1 ? bias.data : space_.bias, count);
  }

  // Turns a row's scores of the keys from `key` on into weights, and brings its sums into line.
  void Weigh(Row& row, int64_t key, int64_t keys, float* scores, float* sums) const {
    const int64_t begin = std::clamp<int64_t>(row.visible.begin - key, 0, keys);
    const int64_t end = std::clamp<int64_t>(row.visible.end - key, begin, keys);
    if (const int64_t count = end - begin; count > 0) {
      float* seen = scores + begin;
      if (op_.softcap > 0) {
        loops_.finish({seen, 0, 1, count}, 1, {}, Epilogue::kTanh);
        loops_.scale(seen, count, op_.softcap, seen);
      }
      if (op_.has_mask) Mask(row, key + begin, count, seen);
      const float before = row.top;
      const float total = loops_.weigh(seen, count, row.top);
      if (row.top != before && row.total != 0) {
        const float factor = std::exp(before - row.top);
        loops_.scale(sums, s_.width, factor, sums);
        row.total *= factor;
      }
      row.total += total;
    }
    std::fill(scores, scores + begin, 0.0F);
    std::fill(scores + end, scores + keys, 0.0F);
  }

  void Add(int64_t rows, int64_t key, int64_t keys, bool accumulate) {
    const Matrix<float> k =
        AsFloats(Head(1, kv_head_).From(key, 0), keys, s_.depth, space_.widened);
    Gemm({rows,
          keys,
          s_.depth,
          {space_.queries, s_.depth, 1},
          k.Transposed(),
          space_.scores,
          kScoreStride},
         space_.gemm);
    for (int64_t r = 0; r < rows; ++r) {
      Weigh(rows_[r], key, keys, space_.scores + r * kScoreStride, space_.sums + r * s_.width);
    }
    const Matrix<float> v =
        AsFloats(Head(2, kv_head_).From(key, 0), keys, s_.width, space_.widened);
    Gemm({rows,
          s_.width,
          keys,
          {space_.scores, kScoreStride, 1},
          v,
          space_.sums,
          s_.width,
          accumulate},
         space_.gemm);
  }

  void Store(const Row& row, float* sums) const {
    const View& out = step_.outputs[0];
    const int64_t heads = s_.heads * s_.kv_heads;
    const int64_t place = op_.heads_inside ? (batch_ * s_.queries + row.query) * heads + row.head
                                           : (batch_ * heads + row.head) * s_.queries + row.query;
    std::byte* to = context_.data(out) + place * s_.width * ElementBytes(out.dtype);
    if (row.total == 0) {
      std::fill_n(to, s_.width * ElementBytes(out.dtype), std::byte{0});
    } else if (IsHalf(out.dtype)) {
      loops_.scale(sums, s_.width, 1 / row.total, sums);
      loops_.narrow(out.dtype, sums, s_.width, to);
    } else {
      loops_.scale(sums, s_.width, 1 / row.total, reinterpret_cast<float*>(to));
    }
  }

  const Context& context_;
  const Step& step_;
  const Attention& op_;
  const Sizes& s_;
  const Workspace& space_;
  const BlockLoops& loops_ = BestBlockLoops();
  const int64_t batch_;
  const int64_t kv_head_;
  std::array<Row, kMostRows> rows_;
};

// Tall blocks share the packing of the keys; short ones compute less that a window then hides.
int64_t ChooseRows(const Sizes& s, const Attention& op, int threads) {
  int64_t most = kMostRows;
  if (op.left >= 0 || op.right >= 0) {
    const int64_t seen = op.left >= 0 ? std::min(s.keys, op.left) : s.keys;
    most = std::min<int64_t>(most, (seen >= 1024 ? 96 : 48) * std::min<int64_t>(s.heads, 4));
  }
  const int64_t rows = s.heads * s.queries;
  const int64_t least = std::max<int64_t>(24, kLeastPieceWork / s.keys / (s.depth + s.width));
  while (most > least && s.groups * DivideUp(rows, most) < threads) most /= 2;
  return std::min(s.most_rows, EvenPart(rows, most, 6));
}

void RunAttention(const Context& context, const Step& step, const Attention& op) {
  const Sizes s(step);
  const DType dtype = step.outputs[0].dtype;
  const int64_t rows = ChooseRows(s, op, context.threads());
  const int64_t per_group = DivideUp(s.heads * s.queries, rows);
  const int64_t blocks = s.groups * per_group;
  const int64_t grain = kLeastPieceWork / (rows + 4) / (s.keys + 16) / (s.depth + s.width + 16) + 1;
  const size_t lane_bytes = Workspace::Bytes(s, dtype);
  context.ForEachPieceInLane(DivideUp(blocks, grain), [&](int64_t piece, int lane) {
    Carver carver(context.scratch + lane * lane_bytes);
    const Workspace space(carver, s, dtype);
    for (int64_t block = piece * grain; block < std::min(blocks, (piece + 1) * grain); ++block) {
      const int64_t first = block % per_group * rows;
      RowBlock(context, step, op, s, space, block / per_group)
          .Run(first, std::min(rows, s.heads * s.queries - first));
    }
  });
}

size_t AttentionScratch(const Step& step, const Attention& /*op*/, int threads) {
  return SaturatingMul(threads, Workspace::Bytes(Sizes(step), step.outputs[0].dtype));
}

}  // namespace

void AddAttentionKernel(KernelSet& kernels) {
  kernels.Add<Attention, RunAttention, AttentionScratch>(kAttentionTypes);
}

}  // namespace tensord::cpu
