// Attention of half floats on the tensor cores. A warp has its queries, scores and sums in
// registers, and the weights are rounded to the dtype before they multiply the values. The values
// are copied to shared memory while the keys are used, and the other way round.
//
// The order of a sum's terms is free. So keys and depths are dealt to the lanes not as the
// instructions number them, but so that each lane has neighbours, which it loads in one access.
#include "kernels/cuda/kernels/attention_float.cuh"

namespace tensord::cuda {
namespace {

template <typename T, int kSize>
class HalfAttention {
 public:
  static TENSORD_DEVICE void Run(const AttentionParameters& p) {
    for (int64_t index = blockIdx.x; index < CountTiles<kRows>(p); index += gridDim.x) {
      HalfAttention(p, index).Attend();
    }
  }

 private:
  static constexpr int kRows = kTiledAttentionRows;
  static constexpr int kOwnRows = 2;
  static constexpr int kKeys = 64;
  static constexpr int kTeam = 4;  // The lanes that share their rows.
  static constexpr int kWords = kSize / 8;
  using Words = Word<16>;
  using Scores = RowScores<kKeys / 16, 16>;

  // The spare words put the rows that are read together in different banks.
  struct alignas(16) Storage {
    Words keys[kKeys][kWords | 4];
    Words values[kKeys][kWords + 1];
    TileRows<kRows> rows;
  };

  TENSORD_DEVICE HalfAttention(const AttentionParameters& p, int64_t index)
      : p_(p), held_(Shared<Storage>()), tile_(PlaceTile(p, index, held_.rows)) {}

  static TENSORD_DEVICE int Thread() { return static_cast<int>(threadIdx.x); }
  static TENSORD_DEVICE int Lane() { return Thread() % 32; }
  static TENSORD_DEVICE int Member() { return Thread() % kTeam; }
  static TENSORD_DEVICE int Row(int i) {
    const int thread = Computed(Thread());
    return thread / 32 * 16 + thread % 32 / kTeam + 8 * i;
  }
  TENSORD_DEVICE int end() const { return static_cast<int>(tile_.keys.end); }

  template <int kPitch>
  TENSORD_DEVICE void Fetch(Words (&to)[kKeys][kPitch], const AttentionParameters::Operand& x,
                            int64_t start, int64_t size, int key) const {
    constexpr int kRowsAtOnce = kTiledAttentionBlock / kWords;
    // Key 4 t + 2 h + e of each 16 lies in row 8 h + 2 t + e.
    const auto row_of = [](int j) { return (j & ~15) | (j & 2) << 2 | (j & 12) >> 1 | (j & 1); };
    const int thread = Computed(Thread());
    const int word = thread % kWords;
    const int first = thread / kWords;
    const int keys = 8 * word < size ? end() - key - first : 0;
    const T* from = As<T>(x.data) + start + (key + first) * x.strides[2] + 8 * word;
    TENSORD_UNROLL
    for (int j = 0; j < kKeys; j += kRowsAtOnce) {
      StartCopy(&to[row_of(first) + row_of(j)][word], from, j >= keys);
      from += kRowsAtOnce * x.strides[2];
    }
  }

  TENSORD_DEVICE void LoadQueries() {
    TENSORD_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      const auto* row = reinterpret_cast<const Words*>(As<T>(p_.q.data) + held_.rows.at[Row(i)].q);
      TENSORD_UNROLL
      for (int part = 0; part < kWords / kTeam; ++part) {
        const int word = part * kTeam + Member();
        const Words pairs = 8 * word < p_.depth ? LoadReadOnly(row + word) : Words{};
        TENSORD_UNROLL
        for (int n = 0; n < 4; ++n) {
          queries_[2 * part + n / 2][n % 2 * 2 + i] = pairs.lanes[n];
        }
      }
    }
  }

  TENSORD_DEVICE void Multiply(Scores (&scores)[kOwnRows]) const {
    TENSORD_UNROLL
    for (int part = 0; part < kWords / kTeam; ++part) {
      TENSORD_UNROLL
      for (int j = 0; j < kKeys / 8; ++j) {
        const Words k = Load(&held_.keys[8 * j + Lane() / kTeam][part * kTeam + Member()]);
        TENSORD_UNROLL
        for (int n = 0; n < 2; ++n) {
          MultiplyTiles<T>(queries_[2 * part + n], k.lanes[2 * n], k.lanes[2 * n + 1],
                           scores[0].at + 2 * j, scores[1].at + 2 * j);
        }
      }
    }
  }

  TENSORD_DEVICE void Weigh(int key, Scores (&scores)[kOwnRows]) {
    const bool at_edge = key < tile_.common.begin || key + kKeys > tile_.common.end;
    TENSORD_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      scores[i].Adjust(p_, held_.rows.at[Row(i)], key + 4 * Member(), at_edge);
    }
    TENSORD_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      const float factor = softmax_[i].Take(scores[i].at);
      TENSORD_UNROLL
      for (int n = 0; n < 2 * kWords; ++n) sums_[i][n] *= factor;
    }
  }

  TENSORD_DEVICE void AddValues(const Scores (&weights)[kOwnRows]) {
    TENSORD_UNROLL
    for (int j = 0; j < kKeys / 16; ++j) {
      uint32_t rounded[4];
      TENSORD_UNROLL
      for (int n = 0; n < 4; ++n) {
        const float* pair = weights[n % 2].at + 4 * j + n / 2 * 2;
        rounded[n] = RoundPair<T>(pair[0], pair[1]);
      }
      TENSORD_UNROLL
      for (int word = 0; word < kWords; word += 2) {
        uint32_t v[4];
        LoadColumns(&held_.values[16 * j + Lane() % 16][word + Lane() / 16], v);
        TENSORD_UNROLL
        for (int n = 0; n < 2; ++n) {
          MultiplyTiles<T>(rounded, v[2 * n], v[2 * n + 1], sums_[0] + 2 * (word + n),
                           sums_[1] + 2 * (word + n));
        }
      }
    }
  }

  TENSORD_DEVICE void Attend() {
    int key = static_cast<int>(tile_.keys.begin) / 4 * 4;
    if (key < end()) Fetch(held_.keys, p_.k, tile_.k, p_.depth, key);
    LoadQueries();
    for (; key < end(); key += kKeys) {
      AwaitCopies();
      __syncthreads();
      Fetch(held_.values, p_.v, tile_.v, p_.width, key);
      Scores scores[kOwnRows] = {};
      Multiply(scores);
      AwaitCopies();
      __syncthreads();
      if (key + kKeys < end()) Fetch(held_.keys, p_.k, tile_.k, p_.depth, key + kKeys);
      Weigh(key, scores);
      AddValues(scores);
    }

    TENSORD_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      const RowFinisher finish(p_, SumAcross<kTeam>(softmax_[i].total));
      const int row = Row(i);
      auto* out = reinterpret_cast<uint32_t*>(As<T>(p_.out) + held_.rows.at[row].out) + Member();
      TENSORD_UNROLL
      for (int word = 0; word < kWords; ++word) {
        if (row >= tile_.count || 8 * word >= p_.width) continue;
        Store(out + kTeam * word,
              RoundPair<T>(finish(sums_[i][2 * word]), finish(sums_[i][2 * word + 1])));
      }
    }
  }

  const AttentionParameters& p_;
  Storage& held_;
  const RowTile tile_;
  uint32_t queries_[kSize / 16][4];
  RunningSoftmax<kTeam> softmax_[kOwnRows];
  float sums_[kOwnRows][2 * kWords] = {};
};

template <typename T, int kSize>
__global__ void __launch_bounds__(kTiledAttentionBlock, kSize > 64   ? 2
                                                        : kSize > 32 ? 3
                                                                     : 4)
    AttendInHalves(const __grid_constant__ AttentionParameters p) {
  if (Skipped(p.guard)) return;
  std::conditional_t<kHasTensorCores, HalfAttention<T, kSize>, FloatAttention<kSize>>::Run(p);
}

template <typename T>
const void* KernelOf(int64_t size) {
  if (size <= 32) return Entry<AttendInHalves<T, 32>>();
  return size <= 64 ? Entry<AttendInHalves<T, 64>>() : Entry<AttendInHalves<T, kAttentionWidth>>();
}

}  // namespace

const void* HalfAttentionKernel(DType dtype, int64_t size) {
  return dtype == DType::kFloat16 ? KernelOf<Float16>(size) : KernelOf<BFloat16>(size);
}

}  // namespace tensord::cuda
