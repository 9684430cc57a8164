// Attention for few queries, as in a decoder's step, whose time is that of reading the keys and
// values. A team of threads takes a key, and each of them one word of it.
#include "kernels/cuda/kernels/attention_rows.cuh"

namespace tensord::cuda {
namespace {

constexpr int kWarps = kBlock / 32;
constexpr int kKeysInFlight = 4;

struct Merged {
  float top;
  float total;
  float sum;
};

// Joins one column of `count` partial results, in order.
TENSORD_DEVICE Merged Merge(const float* partials, int count, int pitch, int column) {
  Merged merged = {-INFINITY, 0, 0};
  for (int i = 0; i < count; ++i) merged.top = fmaxf(merged.top, partials[i * pitch]);
  for (int i = 0; i < count; ++i) {
    const float* partial = partials + i * pitch;
    const float factor = WeightOf(partial[0], merged.top);
    merged.total = fmaf(factor, partial[1], merged.total);
    merged.sum = fmaf(factor, partial[kPartialHead + column], merged.sum);
  }
  return merged;
}

struct PlacedRow {
  TENSORD_DEVICE PlacedRow(const RowAttentionParameters& p, int64_t index) : batch(index) {
    const int64_t within = TakeDigit(batch, p.rows);
    kv_head = TakeDigit(batch, p.all.kv_heads);
    row = PlaceRow(p.all, batch, kv_head, within);
  }

  int64_t batch;
  int64_t kv_head;
  AttentionRow row;
};

template <typename T>
class RowAttention {
 public:
  static constexpr int kLanes = kWidestWord / sizeof(T);
  static constexpr int kPitch = kPartialHead + 32 * kLanes;
  struct Partials {
    float of[kWarps][kPitch];
  };

  TENSORD_DEVICE explicit RowAttention(const RowAttentionParameters& p)
      : p_(p.all), team_(p.team), column_((threadIdx.x & (p.team - 1)) * kLanes) {}

  TENSORD_DEVICE void Attend(const PlacedRow& at, int64_t begin, int64_t end) {
    const int teams = kBlock / team_;
    const int64_t k = at.batch * p_.k.strides[0] + at.kv_head * p_.k.strides[1];
    const int64_t v = at.batch * p_.v.strides[0] + at.kv_head * p_.v.strides[1];
    const auto q = BitCast<Lanes>(Read(p_.q, at.row.q, column_ < p_.depth));
    TENSORD_NO_UNROLL
    for (int64_t first = begin; first < end; first += teams * kKeysInFlight) {
      const auto key = [&](int n) { return first + (threadIdx.x / team_ + n * teams); };
      Word<kWidestWord> keys[kKeysInFlight];
      Word<kWidestWord> values[kKeysInFlight];
      TENSORD_UNROLL
      for (int n = 0; n < kKeysInFlight; ++n) {
        keys[n] = Read(p_.k, k + key(n) * p_.k.strides[2], key(n) < end && column_ < p_.depth);
        values[n] = Read(p_.v, v + key(n) * p_.v.strides[2], key(n) < end && column_ < p_.width);
      }
      float scores[kKeysInFlight] = {};
      TENSORD_UNROLL
      for (int n = 0; n < kKeysInFlight * kLanes; ++n) {
        const T term = BitCast<Lanes>(keys[n / kLanes]).lanes[n % kLanes];
        scores[n / kLanes] = fmaf(ConvertElement<float>(q.lanes[n % kLanes]),
                                  ConvertElement<float>(term), scores[n / kLanes]);
      }
      for (int flip = 1; flip < team_; flip *= 2) {
        TENSORD_UNROLL
        for (float& score : scores) score += __shfl_xor_sync(~0U, score, flip);
      }
      TENSORD_UNROLL
      for (int n = 0; n < kKeysInFlight; ++n) {
        scores[n] = key(n) < end ? Score(p_, at.row, key(n), p_.op.scale * scores[n]) : -INFINITY;
      }
      Scale(softmax_.Take(scores));
      TENSORD_UNROLL
      for (int n = 0; n < kKeysInFlight * kLanes; ++n) {
        const T term = BitCast<Lanes>(values[n / kLanes]).lanes[n % kLanes];
        sums_[n % kLanes] =
            fmaf(scores[n / kLanes], ConvertElement<float>(term), sums_[n % kLanes]);
      }
    }
  }

  // Joins the teams of this thread's warp.
  TENSORD_DEVICE void Leave(float* partial) {
    const float top = LargestAcross<32>(softmax_.top);
    const float factor = WeightOf(softmax_.top, top);
    float total = factor * softmax_.total;
    Scale(factor);
    for (int flip = team_; flip < 32; flip *= 2) {
      total += __shfl_xor_sync(~0U, total, flip);
      TENSORD_UNROLL
      for (float& sum : sums_) sum += __shfl_xor_sync(~0U, sum, flip);
    }
    if (static_cast<int>(threadIdx.x % 32) >= team_) return;
    TENSORD_UNROLL
    for (int e = 0; e < kLanes; ++e) partial[kPartialHead + column_ + e] = sums_[e];
    if (column_ != 0) return;
    partial[0] = top;
    partial[1] = total;
  }

 private:
  using Lanes = Pack<T, kLanes>;

  TENSORD_DEVICE Word<kWidestWord> Read(const AttentionParameters::Operand& x, int64_t row,
                                        bool present) const {
    const auto* from = reinterpret_cast<const Word<kWidestWord>*>(As<T>(x.data) + row + column_);
    return present ? LoadReadOnly(from) : Word<kWidestWord>{};
  }

  TENSORD_DEVICE void Scale(float factor) {
    TENSORD_UNROLL
    for (float& sum : sums_) sum *= factor;
  }

  const AttentionParameters& p_;
  const int team_;
  const int column_;
  RunningSoftmax<1> softmax_;
  float sums_[kLanes] = {};
};

template <typename T>
__global__ void __launch_bounds__(kBlock, 2)
    AttendByRow(const __grid_constant__ RowAttentionParameters p) {
  if (Skipped(p.all.guard)) return;
  auto& partials = Shared<typename RowAttention<T>::Partials>();
  const int64_t count = p.all.groups * p.rows.value * p.pieces.value;
  const auto column = static_cast<int>(threadIdx.x);
  for (int64_t index = blockIdx.x; index < count; index += gridDim.x) {
    int64_t row = index;
    const int64_t piece = TakeDigit(row, p.pieces);
    const PlacedRow at(p, row);
    const int64_t begin = at.row.visible.begin + piece * p.piece_keys;
    RowAttention<T> attention(p);
    attention.Attend(at, begin, Least(begin + p.piece_keys, at.row.visible.end));
    attention.Leave(partials.of[threadIdx.x / 32]);
    __syncthreads();
    if (column < p.all.width) {
      const Merged merged = Merge(partials.of[0], kWarps, RowAttention<T>::kPitch, column);
      if (p.pieces.value == 1) {
        Store(As<T>(p.all.out) + at.row.out + column,
              ConvertElement<T>(RowFinisher(p.all, merged.total)(merged.sum)));
      } else {
        float* partial = p.partials + index * (kPartialHead + p.all.width);
        partial[kPartialHead + column] = merged.sum;
        if (column == 0) partial[0] = merged.top;
        if (column == 0) partial[1] = merged.total;
      }
    }
    __syncthreads();
  }
}

__global__ void __launch_bounds__(kBlock, 2)
    JoinPartials(const __grid_constant__ RowAttentionParameters p) {
  const auto column = static_cast<int>(threadIdx.x);
  if (Skipped(p.all.guard) || column >= p.all.width) return;
  const auto pieces = static_cast<int>(p.pieces.value);
  const auto pitch = static_cast<int>(kPartialHead + p.all.width);
  for (int64_t row = blockIdx.x; row < p.all.groups * p.rows.value; row += gridDim.x) {
    const Merged merged = Merge(p.partials + row * pieces * pitch, pieces, pitch, column);
    StoreSum(p.all.dtype, p.all.out, PlacedRow(p, row).row.out + column,
             RowFinisher(p.all, merged.total)(merged.sum));
  }
}

}  // namespace

const void* RowAttentionKernel(DType dtype) {
  if (dtype == DType::kFloat32) return Entry<AttendByRow<float>>();
  return dtype == DType::kFloat16 ? Entry<AttendByRow<Float16>>() : Entry<AttendByRow<BFloat16>>();
}

const void* JoinAttentionKernel() { return Entry<JoinPartials>(); }

}  // namespace tensord::cuda
