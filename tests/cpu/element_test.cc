// ConvertElement and AffineElement define what every kernel must give, so they are checked here
// against other means: worked values, and arithmetic in long double and __int128, which is exact.
#include "kernels/tensor/element.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/graph/primitives/affine.h"

namespace tensord {
namespace {

using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64);
__extension__ using Int128 = __int128;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename Half>
constexpr int kFractionBits = std::is_same_v<Half, Float16> ? 10 : 7;
template <typename Half>
constexpr int kInfinityBits = 0x7fff >> kFractionBits<Half> << kFractionBits<Half>;

// The value of a positive half by IEEE 754's formula; for infinity, the power of two it stands at.
template <typename Half>
Exact ValueOf(int bits) {
  constexpr int kOne = 1 << kFractionBits<Half>;
  constexpr int kBias = kInfinityBits<Half> / kOne / 2;
  const int exponent = bits / kOne;
  return std::ldexp(static_cast<Exact>(bits % kOne + (exponent == 0 ? 0 : kOne)),
                    std::max(exponent, 1) - kBias - kFractionBits<Half>);
}

template <typename Half>
void CheckEveryHalfWidens() {
  for (int bits = 0; bits < 0x10000; ++bits) {
    const auto got = ConvertElement<double>(Half{static_cast<uint16_t>(bits)});
    const int magnitude = bits & 0x7fff;
    if (magnitude > kInfinityBits<Half>) {
      ASSERT_TRUE(std::isnan(got)) << bits;
      continue;
    }
    ASSERT_EQ(std::abs(got),
              magnitude == kInfinityBits<Half> ? kInfinity : ValueOf<Half>(magnitude));
    ASSERT_EQ(std::signbit(got), bits >= 0x8000);
  }
}

TEST(ConvertElementTest, WidensEveryHalfExactly) {
  CheckEveryHalfWidens<Float16>();
  CheckEveryHalfWidens<BFloat16>();
}

// Tries each half, each tie between two, and the values of From on either side of the tie.
template <typename Half, typename From>
void CheckEveryTie() {
  for (int bits = 0; bits < kInfinityBits<Half>; ++bits) {
    const Exact tie = (ValueOf<Half>(bits) + ValueOf<Half>(bits + 1)) / 2;
    if (std::is_integral_v<From> &&
        (tie != std::floor(tie) || tie > std::numeric_limits<From>::max())) {
      continue;
    }
    const auto x = static_cast<From>(tie);
    From below = x - 1;
    From above = x + 1;
    if constexpr (std::is_floating_point_v<From>) {
      below = std::nextafter(x, From{0});
      above = std::nextafter(x, 2 * x);
    }
    const std::array<std::pair<From, int>, 4> expected = {{
        {static_cast<From>(ValueOf<Half>(bits)), bits},
        {below, bits},
        {x, bits + bits % 2},
        {above, bits + 1},
    }};
    for (const auto& [value, want] : expected) {
      ASSERT_EQ(ConvertElement<Half>(value).bits, want) << value;
      if constexpr (std::is_signed_v<From>) {
        ASSERT_EQ(ConvertElement<Half>(-value).bits, want | 0x8000) << value;
      }
    }
  }
}

template <typename... From>
void CheckEveryTieFrom() {
  (CheckEveryTie<Float16, From>(), ...);
  (CheckEveryTie<BFloat16, From>(), ...);
}

TEST(ConvertElementTest, RoundsToHalvesOnceAndToEven) {
  CheckEveryTieFrom<float, double, int32_t, uint32_t, int64_t, uint64_t>();
}

TEST(ConvertElementTest, NarrowsWorkedValues) {
  EXPECT_EQ(ConvertElement<Float16>(0.1).bits, 0x2e66);
  EXPECT_EQ(ConvertElement<BFloat16>(3.14159F).bits, 0x4049);
  EXPECT_EQ(ConvertElement<Float16>(1e300).bits, 0x7c00);
  EXPECT_EQ(ConvertElement<BFloat16>(-1e300).bits, 0xff80);
  EXPECT_EQ(ConvertElement<BFloat16>(-kInfinity).bits, 0xff80);
  EXPECT_EQ(ConvertElement<BFloat16>(-1e-300).bits, 0x8000);
  EXPECT_EQ(ConvertElement<BFloat16>(kLowest<int64_t>).bits, 0xdf00);
  EXPECT_EQ(ConvertElement<BFloat16>(kHighest<uint64_t>).bits, 0x5f80);
  EXPECT_EQ(ConvertElement<BFloat16>(Float16{0x3c01}).bits, 0x3f80);
  EXPECT_EQ(ConvertElement<Float16>(true).bits, 0x3c00);
  // A NaN whose payload lies wholly in the bits that are dropped.
  const auto nan = BitCast<float>(0x7f800001U);
  EXPECT_GT(ConvertElement<Float16>(nan).bits, kInfinityBits<Float16>);
  EXPECT_GT(ConvertElement<BFloat16>(nan).bits, kInfinityBits<BFloat16>);
}

template <typename To, typename From>
void CheckSaturation() {
  constexpr Exact kLow = std::numeric_limits<To>::lowest();
  constexpr Exact kHigh = std::numeric_limits<To>::max();
  EXPECT_EQ(ConvertElement<To>(static_cast<From>(kNan)), 0);
  for (const Exact edge : {kLow - 1, kLow, -1.0L, -0.5L, 0.0L, 1.0L, 2.5L, kHigh, kHigh + 1,
                           Exact{kInfinity}, Exact{-kInfinity}}) {
    const auto at = static_cast<From>(edge);
    for (const From x :
         {std::nextafter(at, From{-INFINITY}), at, std::nextafter(at, From{INFINITY})}) {
      EXPECT_EQ(static_cast<Exact>(ConvertElement<To>(x)),
                std::clamp(std::trunc(Exact{x}), kLow, kHigh))
          << x;
    }
  }
}

template <typename... To>
void CheckSaturationTo() {
  (CheckSaturation<To, float>(), ...);
  (CheckSaturation<To, double>(), ...);
}

TEST(ConvertElementTest, TruncatesAndSaturatesFloats) {
  CheckSaturationTo<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>();
}

TEST(ConvertElementTest, KeepsTheLowBitsOfIntegersAndTestsBoolsForZero) {
  EXPECT_EQ(ConvertElement<int8_t>(300), 44);
  EXPECT_EQ(ConvertElement<uint64_t>(int8_t{-1}), UINT64_MAX);
  EXPECT_EQ(ConvertElement<int64_t>(UINT32_MAX), 4294967295);
  EXPECT_TRUE(ConvertElement<bool>(256));
  EXPECT_TRUE(ConvertElement<bool>(kNan));
  EXPECT_TRUE(ConvertElement<bool>(Float16{1}));
  EXPECT_FALSE(ConvertElement<bool>(BFloat16{0x8000}));
}

TEST(AffineElementTest, GivesWorkedValues) {
  EXPECT_EQ(AffineElement({.scale = 2, .bias = 1}, 3.0F), 7);
  EXPECT_EQ(AffineElement({.scale = 2, .bias = 1, .bias_first = true}, 3.0F), 8);
  EXPECT_EQ(AffineElement({.activation = Activation::kRelu}, -3.0F), 0);
  EXPECT_EQ(AffineElement({.activation = Activation::kRelu6}, 7.0F), 6);
  EXPECT_EQ(AffineElement({.alpha = 0.25, .activation = Activation::kLeakyRelu}, -8.0F), -2);
  EXPECT_EQ(AffineElement({.scale = 0.5, .wide = true}, int8_t{-7}), -3);
  EXPECT_EQ(AffineElement({.scale = 100, .wide = true}, int8_t{2}), 127);
  EXPECT_EQ(AffineElement({.bias = -9, .wide = true}, uint8_t{2}), 0);
  // Factors that the dtype itself cannot hold: 2^-14 * 2^17, and 2^-100 * 2^200.
  EXPECT_EQ(AffineElement({.scale = 0x1p17}, Float16{0x0400}).bits, 0x4800);
  EXPECT_EQ(AffineElement({.scale = 0x1p200, .wide = true}, 0x1p-100F), 0x1p100F);
}

TEST(AffineElementTest, RoundsTheProductBeforeAdding) {
  // The product is 1 + 2^-11 + 2^-24, and a fused operation would keep the last term.
  const volatile float x = 1 + 0x1p-12F;
  EXPECT_EQ(AffineElement<float>({.scale = 1 + 0x1p-12, .bias = -1}, x), 0x1p-11F);
}

TEST(AffineElementTest, LetsNanThroughEveryActivation) {
  for (const auto activation : {Activation::kRelu, Activation::kRelu6, Activation::kLeakyRelu}) {
    EXPECT_TRUE(std::isnan(AffineElement({.activation = activation, .wide = true}, kNan)));
    EXPECT_EQ(AffineElement({.scale = kNan, .activation = activation, .wide = true}, INT64_MAX), 0);
  }
}

// With factors and biases in 256ths, and a slope of 1/4, the exact result is a ratio of integers.
template <typename T>
void CheckAgainstInt128() {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  const auto around_zero = [&](int bits) { return static_cast<int64_t>(random()) >> (64 - bits); };
  for (int i = 0; i < 100000; ++i) {
    // Large enough to leave float64's range of integers, in which the result is float64's.
    auto x = static_cast<T>(static_cast<T>(random() | uint64_t{1} << 62) >> (random() % 9));
    if (i % 8 == 0) x = (i % 16 == 0 ? kHighest<T> : kLowest<int64_t>)^static_cast<T>(random() % 4);
    if (std::abs(static_cast<double>(x)) < 0x1p53) continue;
    const int64_t scale = i % 3 == 0 ? 256 : around_zero(11);
    const int64_t bias = around_zero(i % 2 == 0 ? 12 : 50);
    const Affine op = {.scale = static_cast<double>(scale) / 256,
                       .bias = static_cast<double>(bias) / 256,
                       .alpha = 0.25,
                       .bias_first = random() % 2 == 0,
                       .activation = static_cast<Activation>(random() % 4),
                       .wide = true};
    const Int128 in_65536ths =
        op.bias_first ? (Int128{x} * 256 + bias) * scale : (Int128{x} * scale + bias) * 256;
    Int128 want = in_65536ths / 65536;
    if (op.activation != Activation::kNone && in_65536ths < 0) {
      want = op.activation == Activation::kLeakyRelu ? in_65536ths / (4 * 65536) : 0;
    }
    if (op.activation == Activation::kRelu6) want = std::min<Int128>(want, 6);
    ASSERT_EQ(AffineElement(op, x),
              static_cast<T>(std::clamp<Int128>(want, kLowest<T>, kHighest<T>)))
        << "x " << x << ", scale " << scale << ", bias " << bias << ", trial " << i;
  }
}

TEST(AffineElementTest, KeepsTheLowDigitsOfLargeIntegers) {
  CheckAgainstInt128<int64_t>();
  CheckAgainstInt128<uint64_t>();
  EXPECT_EQ(AffineElement({.bias = 1, .wide = true}, int64_t{1} << 53), (int64_t{1} << 53) + 1);
  EXPECT_EQ(AffineElement({.scale = -1, .wide = true}, INT64_MIN), INT64_MAX);
  EXPECT_EQ(AffineElement({.bias = -0x1p62, .wide = true}, (int64_t{1} << 62) + 5), 5);
  EXPECT_EQ(AffineElement({.scale = 0x1p60, .bias = 1, .wide = true}, int64_t{3}),
            (int64_t{3} << 60) + 1);
  EXPECT_EQ(AffineElement({.scale = 1e300, .wide = true}, int64_t{-3}), INT64_MIN);
}

}  // namespace
}  // namespace tensord
