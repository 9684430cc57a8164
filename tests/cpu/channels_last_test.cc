// The kernels that only the CPU has for images, on every vector target, against plain loops.
#include "kernels/graph/primitives/channels_last.h"

#include <cmath>
#include <deque>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/kernels.h"
#include "kernels/graph/primitives/winograd.h"

namespace tensord::cpu {
namespace {

using Floats = std::vector<float>;

constexpr int64_t kBatch = 2;
constexpr int kRounds = 8;

class ChannelsLastTest : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  int64_t Between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }

  Floats Draw(int64_t count) {
    Floats values(count);
    for (float& x : values) x = static_cast<float>(Between(-1000, 999) * 2 + 1) / 2000;
    return values;
  }

  Slide DrawAxis(bool for_winograd) {
    Slide axis = {.kernel = 3, .before = Between(0, 2)};
    if (!for_winograd) {
      axis.kernel = Between(1, 3);
      axis.stride = Between(1, 2);
      axis.dilation = Between(1, 2);
    }
    const int64_t reach = (axis.kernel - 1) * axis.dilation + 1;
    axis.size = reach + Between(0, 6);
    axis.count = (axis.before + axis.size + Between(0, 2) - reach) / axis.stride + 1;
    return axis;
  }

  // Each operand has memory of its exact size, so that a sanitizer sees any access beyond it.
  View Add(const Shape& shape, Floats values) {
    slots_.push_back(reinterpret_cast<std::byte*>(memory_.emplace_back(std::move(values)).data()));
    return {.slot = static_cast<int>(slots_.size()) - 1,
            .shape = shape,
            .strides = DenseStrides(shape)};
  }

  // Both in whole pieces on one thread, and in tiny ones on three.
  void Expect(const Primitive& op, const Views& inputs, const Shape& shape,
              const Floats& expected) {
    const auto workers = StartWorkers(3);
    for (const bool tiny : {false, true}) {
      const View out = Add(shape, Floats(expected.size(), 12345));
      Binding binding;
      binding.steps.push_back({.primitive = op, .inputs = inputs, .outputs = {out}});
      Context context = {.slots = slots_, .workers = tiny ? workers.get() : nullptr};
      if (tiny) context.tuning.piece_bytes = 16;
      ASSERT_EQ(RunSteps(context, binding), absl::OkStatus());
      for (size_t i = 0; i < expected.size(); ++i) {
        const float got = memory_[out.slot][i];
        ASSERT_TRUE(got == expected[i] || std::abs(got - expected[i]) < 3e-4 ||
                    (std::isnan(got) && std::isnan(expected[i])))
            << op.Describe() << ": element " << FormatPosition(shape, i) << " of "
            << FormatDims(shape) << " is " << got << ", not " << expected[i];
      }
    }
  }

  void CheckConvolution(Packing packing, bool with_infinity);

 private:
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): cases must repeat.
  std::deque<Floats> memory_;
  std::vector<std::byte*> slots_;
};

// Calls `visit` with the number of each tap of a window that lies in the image, and its pixel's.
void ForEachTap(const Slide& rows, const Slide& columns, int64_t window,
                absl::FunctionRef<void(int64_t tap, int64_t pixel)> visit) {
  for (int64_t tap = 0; tap < rows.kernel * columns.kernel; ++tap) {
    const int64_t row = window / columns.count % rows.count * rows.stride - rows.before +
                        tap / columns.kernel * rows.dilation;
    const int64_t column = window % columns.count * columns.stride - columns.before +
                           tap % columns.kernel * columns.dilation;
    if (row < 0 || row >= rows.size || column < 0 || column >= columns.size) continue;
    visit(tap, (window / columns.count / rows.count * rows.size + row) * columns.size + column);
  }
}

// `w` is [groups, filters, taps, channels], with the last three those of one group.
std::pair<Shape, Floats> Pack(Packing packing, const Floats& w, const Shape& sizes) {
  const int64_t filters = sizes[1];
  const int64_t taps = sizes[2];
  const int64_t channels = sizes[3];
  const int64_t tile = winograd::TileOf(packing);
  const int64_t panels = DivideUp(filters, kPanelColumns);
  Shape shape = {winograd::TermsOf(tile), panels, channels, kPanelColumns};
  if (packing == Packing::kDirect) shape = {sizes[0], panels, taps * channels, kPanelColumns};
  if (packing == Packing::kDepthwise) shape = {taps, sizes[0]};
  Floats packed(NumElements(shape));
  const int64_t side = tile + 2;
  double shares[3][6] = {};
  for (int64_t i = 0; i < 3 * side; ++i)
    shares[i % 3][i / 3] = winograd::TapInTerm(tile, i % 3, i / 3);
  for (int64_t i = 0; i < std::ssize(w); ++i) {
    const int64_t tap = i / channels % taps;
    const int64_t filter = i / channels / taps % filters;
    const int64_t group = i / channels / taps / filters;
    const auto in_panels = [&](int64_t matrix, int64_t row) -> float& {
      const int64_t panel = matrix * panels + filter / kPanelColumns;
      return packed[(panel * shape[2] + row) * kPanelColumns + filter % kPanelColumns];
    };
    if (packing == Packing::kDepthwise) {
      packed[tap * sizes[0] + group] = w[i];
    } else if (packing == Packing::kDirect) {
      in_panels(group, i % (taps * channels)) = w[i];
    } else {
      for (int64_t term = 0; term < shape[0]; ++term) {
        in_panels(term, i % channels) +=
            static_cast<float>(w[i] * shares[tap / 3][term / side] * shares[tap % 3][term % side]);
      }
    }
  }
  return {shape, packed};
}

void ChannelsLastTest::CheckConvolution(Packing packing, bool with_infinity) {
  PackedConvolution op = {.packing = packing,
                          .has_bias = Between(0, 1) == 1,
                          .has_addend = Between(0, 1) == 1,
                          .relu = Between(0, 1) == 1};
  if (op.relu && Between(0, 1) == 1) op.ceiling = 1;
  op.rows = DrawAxis(op.by_winograd());
  op.columns = DrawAxis(op.by_winograd());
  const int64_t taps = op.rows.kernel * op.columns.kernel;
  Shape sizes = {Between(1, 2), Between(1, 40), taps, Between(1, 20)};
  if (op.by_winograd()) sizes = {1, Between(1, 70), taps, Between(16, 20)};
  if (packing == Packing::kDepthwise) sizes = {Between(1, 90), 1, taps, 1};
  const int64_t channels = sizes[0] * sizes[3];
  const int64_t filters = sizes[0] * sizes[1];
  const Shape image = {kBatch, op.rows.size, op.columns.size, channels};
  const Shape shape = {kBatch, op.rows.count, op.columns.count, filters};
  Floats x = Draw(NumElements(image));
  if (with_infinity) x[Between(0, std::ssize(x) - 1)] = INFINITY;
  const Floats w = Draw(NumElements(sizes));
  const Floats bias = Draw(filters);
  const Floats addend = Draw(NumElements(shape));

  Floats expected(addend.size());
  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    const int64_t filter = i % filters;
    double sum = (op.has_bias ? bias[filter] : 0) + (op.has_addend ? addend[i] : 0);
    ForEachTap(op.rows, op.columns, i / filters, [&](int64_t tap, int64_t pixel) {
      const float* from = &x[pixel * channels + filter / sizes[1] * sizes[3]];
      const float* weights = &w[(filter * taps + tap) * sizes[3]];
      for (int64_t c = 0, count = sizes[3]; c < count; ++c) sum += from[c] * weights[c];
    });
    expected[i] = std::min(op.relu && sum < 0 ? 0 : static_cast<float>(sum), op.ceiling);
  }
  const auto [packed_shape, packed] = Pack(packing, w, sizes);
  Views inputs = {Add(image, x), Add(packed_shape, packed)};
  if (op.has_bias) inputs.push_back(Add({filters}, bias));
  if (op.has_addend) inputs.push_back(Add(shape, addend));
  Expect(op, inputs, shape, expected);
}

TEST_P(ChannelsLastTest, EveryPackingGivesTheSums) {
  for (const Packing packing :
       {Packing::kDirect, Packing::kDepthwise, Packing::kWinograd2, Packing::kWinograd4}) {
    for (int round = 0; round < kRounds; ++round) CheckConvolution(packing, round % 4 == 0);
  }
}

TEST_P(ChannelsLastTest, PoolsEachChannel) {
  for (int round = 0; round < 2 * kRounds; ++round) {
    const PoolWindows op = {.pooling = static_cast<Pooling>(round % 4),
                            .planes = kBatch,
                            .rows = DrawAxis(false),
                            .columns = DrawAxis(false)};
    const int64_t channels = Between(1, 90);
    const Shape image = {kBatch, op.rows.size, op.columns.size, channels};
    const Shape shape = {kBatch, op.rows.count, op.columns.count, channels};
    Floats x = Draw(NumElements(image));
    for (int i = 0; i < 4; ++i) x[Between(0, std::ssize(x) - 1)] = NAN;
    Floats expected(NumElements(shape));
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      float top = -INFINITY;
      float sum = 0;
      float count = 0;
      ForEachTap(op.rows, op.columns, i / channels, [&](int64_t /*tap*/, int64_t pixel) {
        top = std::max(top, x[pixel * channels + i % channels]);
        sum += x[pixel * channels + i % channels];
        ++count;
      });
      const float by_pooling[] = {std::isnan(sum) ? sum : top, sum, sum / count,
                                  sum / static_cast<float>(op.rows.kernel * op.columns.kernel)};
      expected[i] = by_pooling[round % 4];
    }
    Expect(PoolChannels{op}, {Add(image, x)}, shape, expected);
  }
}

INSTANTIATE_TEST_SUITE_P(EveryTarget, ChannelsLastTest,
                         ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

}  // namespace
}  // namespace tensord::cpu
