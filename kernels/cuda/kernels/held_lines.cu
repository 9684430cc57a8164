// Softmax and normalisation of float32, with each line in its team's registers between its one
// reading and its one writing. A longer row is read twice, in chunks.
#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/teams.cuh"

namespace tensord::cuda {
namespace {

using Floats = Pack<float, 4>;
using Pair = Pack<float, 2>;

// A thread's share of a chunk: packs that lie a team's width apart, or single elements that do.
template <int kPacks>
struct Held {
  static constexpr int kCount = 4 * kPacks;

  TENSORD_DEVICE Held(const LineLayout& layout, const LineSeat& seat, bool packed)
      : packed(packed),
        own(packed ? 4 * seat.lane : seat.lane),
        left(seat.count - own),
        lanes(seat.lanes),
        start(seat.line + (seat.first + own) * layout.inner),
        inner(layout.inner) {}

  // How far element n lies past this thread's first.
  TENSORD_DEVICE int Ahead(int n) const { return packed ? n / 4 * 4 * lanes + n % 4 : n * lanes; }
  // Between two passes over the elements, their places would take as many registers again.
  TENSORD_DEVICE void ForgetPlaces() {
    lanes = Computed(lanes);
    left = Computed(left);
  }
  TENSORD_DEVICE bool Has(int n) const { return Ahead(n) < left; }

  TENSORD_DEVICE void Read(const std::byte* x, float absent) {
    const float* from = As<float>(x) + start;
    if (packed) {
      TENSORD_UNROLL
      for (int n = 0; n < kCount; n += 4) {
        Floats pack = {{absent, absent, absent, absent}};
        if (n * lanes < left) pack = Load(reinterpret_cast<const Floats*>(from + n * lanes));
        TENSORD_UNROLL
        for (int i = 0; i < 4; ++i) values[n + i] = pack.lanes[i];
      }
    } else {
      TENSORD_UNROLL
      for (int n = 0; n < kCount; ++n, from = Computed(from + lanes * inner)) {
        values[n] = n * lanes < left ? Load(from) : absent;
      }
    }
  }

  TENSORD_DEVICE void Write(std::byte* y) {
    ForgetPlaces();
    float* to = As<float>(y) + start;
    if (packed) {
      TENSORD_UNROLL
      for (int n = 0; n < kCount; n += 4) {
        const Floats pack = {{values[n], values[n + 1], values[n + 2], values[n + 3]}};
        if (n * lanes < left) Store(reinterpret_cast<Floats*>(to + n * lanes), pack);
      }
    } else {
      TENSORD_UNROLL
      for (int n = 0; n < kCount; ++n, to += lanes * inner) {
        if (n * lanes < left) Store(to, values[n]);
      }
    }
  }

  bool packed;
  int own;   // The place of its first element in the chunk.
  int left;  // Of the chunk, from there on.
  int lanes;
  int64_t start;
  int64_t inner;
  float values[kCount];
};

TENSORD_DEVICE Pair SumOfLanes(const LineLayout& layout, Pair own) {
  return JoinLanes<kLargestTeam>(layout, own, [](Pair a, Pair b) {
    return Pair{{a.lanes[0] + b.lanes[0], a.lanes[1] + b.lanes[1]}};
  });
}

TENSORD_DEVICE float LargestOfLanes(const LineLayout& layout, float own) {
  return JoinLanes<kLargestTeam>(layout, own, [](float a, float b) { return fmaxf(a, b); });
}

// What the first launch left of the chunk whose number is this thread's lane.
TENSORD_DEVICE ChunkSummary SummaryFor(const LineLayout& layout, const Holding& holding,
                                       const LineSeat& seat, ChunkSummary absent) {
  if (seat.lane >= layout.chunks.value) return absent;
  return Load(holding.summaries + seat.outer * layout.chunks.value + seat.lane);
}

template <int kPacks>
constexpr int kMostThreads = kPacks == kMostHeldPacks ? kBlock : kLargestTeam;
template <int kPacks>
constexpr int kLeastBlocks = kPacks == kMostHeldPacks ? 2 : 1;

// The maxima are counted apart from the other powers, so that they do not swallow the small ones.
// A summary's sums are those two, and its shift is the maximum.
template <int kPacks>
__global__ void __launch_bounds__(kMostThreads<kPacks>, kLeastBlocks<kPacks>)
    Softmax(const __grid_constant__ SoftmaxParameters p) {
  if (Skipped(p.guard)) return;
  const HeldPass pass = kPacks == kMostHeldPacks ? HeldPass::kWhole : p.holding.pass;
  ForEachSeat(p.layout, [&](const LineSeat& seat) {
    Held<kPacks> held(p.layout, seat, p.holding.packed);
    held.Read(p.x, -INFINITY);
    ChunkSummary own = {.shift = -INFINITY};
    if (pass == HeldPass::kFinish) {
      own = SummaryFor(p.layout, p.holding, seat, own);
    } else {
      TENSORD_UNROLL
      for (const float x : held.values) own.shift = fmaxf(own.shift, x);
    }
    const float largest = LargestOfLanes(p.layout, own.shift);
    // One chunk may be masked wholly, although its row is not.
    const float shift = pass == HeldPass::kSummarize && largest == -INFINITY ? 0 : largest;
    float maxima = 0;
    float powers[4] = {};
    TENSORD_UNROLL
    for (int n = 0; n < held.kCount; ++n) {
      const float shifted = held.values[n] - shift;
      const float power = expf(shifted);
      maxima += shifted == 0 ? 1.0F : 0.0F;
      powers[n % 4] += shifted == 0 ? 0 : power;
      held.values[n] = p.log ? shifted : power;
    }
    Pair sums = {{maxima, (powers[0] + powers[1]) + (powers[2] + powers[3])}};
    if (pass == HeldPass::kFinish) {
      sums = {{own.first, own.second}};
      if (own.shift != shift) sums = {{0, (own.first + own.second) * expf(own.shift - shift)}};
    }
    sums = SumOfLanes(p.layout, sums);
    if (pass == HeldPass::kSummarize) {
      const ChunkSummary summary = {largest, sums.lanes[0], sums.lanes[1]};
      if (seat.leads()) Store(p.holding.summaries + seat.result, summary);
      return;
    }
    const float rest = (sums.lanes[0] - 1) + sums.lanes[1];
    if (p.log) {
      const float by = log1pf(rest);
      TENSORD_UNROLL
      for (float& x : held.values) x -= by;
    } else {
      const float by = 1 / (1 + rest);
      TENSORD_UNROLL
      for (float& x : held.values) x *= by;
    }
    held.Write(p.y);
  });
}

template <int kPacks>
TENSORD_DEVICE PowerSums<float> SumsOf(const LineLayout& layout, const Held<kPacks>& held) {
  float plain[4] = {};
  float squares[4] = {};
  TENSORD_UNROLL
  for (int n = 0; n < held.kCount; ++n) {
    plain[n % 4] += held.values[n];
    squares[n % 4] = fmaf(held.values[n], held.values[n], squares[n % 4]);
  }
  return BitCast<PowerSums<float>>(
      SumOfLanes(layout, {{(plain[0] + plain[1]) + (plain[2] + plain[3]),
                           (squares[0] + squares[1]) + (squares[2] + squares[3])}}));
}

// Moves each chunk's sums from its own frame to one for the row, which it sets, and adds them.
TENSORD_DEVICE PowerSums<float> SumsOfChunks(const NormalizeParameters& p, const LineSeat& seat,
                                             Frame<float>& frame) {
  const ChunkSummary own = SummaryFor(p.layout, p.holding, seat, {});
  const int64_t left = p.layout.length - int64_t{seat.lane} * p.layout.chunk;
  const auto count = static_cast<float>(left < 0 ? 0 : Least(left, p.layout.chunk));
  if (p.op.norm == Norm::kStandard) {
    const Pair total = SumOfLanes(p.layout, {{own.shift * count, own.first}});
    frame.shift = (total.lanes[0] + total.lanes[1]) / static_cast<float>(p.layout.length);
  }
  const float apart = own.shift - frame.shift;
  const float plain = own.first + count * apart;
  return BitCast<PowerSums<float>>(
      SumOfLanes(p.layout, {{plain, own.second + apart * (own.first + plain)}}));
}

// x = join(x, its entry of `factors`), for each of the thread's elements.
template <int kPacks, typename Join>
TENSORD_DEVICE void ByChannel(const NormalizeParameters& p, const float* factors, int first,
                              Held<kPacks>& held, Join join) {
  held.ForgetPlaces();
  if (p.holding.packed && p.span.value == 1) {
    TENSORD_UNROLL
    for (int n = 0; n < held.kCount; n += 4) {
      const int ahead = n * held.lanes < held.left ? first + n * held.lanes : 0;
      const Floats pack = LoadReadOnly(reinterpret_cast<const Floats*>(factors + ahead));
      TENSORD_UNROLL
      for (int i = 0; i < 4; ++i) held.values[n + i] = join(held.values[n + i], pack.lanes[i]);
    }
    return;
  }
  TENSORD_UNROLL
  for (int n = 0; n < held.kCount; ++n) {
    if (n % 4 == 0) held.ForgetPlaces();
    if (!held.Has(n)) continue;
    const uint32_t channel = DivideSmall(first + held.Ahead(n), p.span);
    held.values[n] = join(held.values[n], LoadReadOnly(factors + channel));
  }
}

template <int kPacks>
__global__ void __launch_bounds__(kMostThreads<kPacks>, kLeastBlocks<kPacks>)
    Normalize(const __grid_constant__ NormalizeParameters p) {
  if (Skipped(p.guard)) return;
  const HeldPass pass = kPacks == kMostHeldPacks ? HeldPass::kWhole : p.holding.pass;
  ForEachSeat(p.layout, [&](const LineSeat& seat) {
    Held<kPacks> held(p.layout, seat, p.holding.packed);
    held.Read(p.x, 0);
    Frame<float> frame;
    PowerSums<float> sums;
    if (pass == HeldPass::kFinish) {
      sums = SumsOfChunks(p, seat, frame);
      TENSORD_UNROLL
      for (float& x : held.values) x -= frame.shift;
    } else {
      sums = SumsOf(p.layout, held);
      // A team of several warps is a whole block, so all who join again agree to.
      const auto count = static_cast<float>(seat.count);
      if (__any_sync(~0U, seat.count > 0 && Reframe(p.op.norm, sums, count, frame)) != 0) {
        held.ForgetPlaces();
        TENSORD_UNROLL
        for (int n = 0; n < held.kCount; ++n) {
          if (held.Has(n)) held.values[n] = held.values[n] * frame.factor - frame.shift;
        }
        sums = SumsOf(p.layout, held);
      }
    }
    if (pass == HeldPass::kSummarize) {
      const ChunkSummary summary = {frame.shift, sums.plain, sums.squares};
      if (seat.leads()) Store(p.holding.summaries + seat.result, summary);
      return;
    }
    if (seat.count == 0) return;
    const Spread<float> spread = SpreadOf(p.op, sums, static_cast<float>(p.layout.length));
    if (p.mean != nullptr && seat.lane == 0 && seat.first == 0) {
      Store(As<float>(p.mean) + seat.outer, frame.shift + spread.rest);
      Store(As<float>(p.inverse_deviation) + seat.outer, spread.inverse);
    }
    TENSORD_UNROLL
    for (float& x : held.values) x = (x - spread.rest) * spread.inverse;
    const int64_t group =
        p.groups.value == 1
            ? 0
            : (seat.outer - Divide(seat.outer, p.groups) * p.groups.value) * p.channels;
    const int first = static_cast<int>(seat.first) + held.own;
    if (p.scale != nullptr) {
      ByChannel(p, As<float>(p.scale) + group, first, held, [](float x, float y) { return x * y; });
    }
    if (p.bias != nullptr) {
      ByChannel(p, As<float>(p.bias) + group, first, held, [](float x, float y) { return x + y; });
    }
    held.Write(p.y);
  });
}

}  // namespace

const void* HeldSoftmaxKernel(int packs) {
  if (packs == kMostHeldPacks) return Entry<Softmax<kMostHeldPacks>>();
  return packs == 1 ? Entry<Softmax<1>>() : Entry<Softmax<4>>();
}

const void* HeldNormalizeKernel(int packs) {
  if (packs == kMostHeldPacks) return Entry<Normalize<kMostHeldPacks>>();
  return packs == 1 ? Entry<Normalize<1>>() : Entry<Normalize<4>>();
}

}  // namespace tensord::cuda
