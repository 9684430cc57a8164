// Numbers, sizes and times as text.
#include <cmath>
#include <random>

#include "formats/decimal.h"
#include "gtest/gtest.h"
#include "kernels/tensor/error.h"
#include "server/quantities.h"

namespace tensord {
namespace {

TEST(DecimalTest, GivesTheShortDecimalsThatPeopleTyped) {
  EXPECT_EQ(ShortestDecimal(0.1F), 0.1);
  EXPECT_EQ(ShortestDecimal(1e20F), 1e20);
  EXPECT_EQ(ShortestDecimal(ConvertElement<Float16>(0.1)), 0.1);
  EXPECT_EQ(ShortestDecimal(ConvertElement<Float16>(0x1p-6)), 0.01563);
  EXPECT_EQ(ShortestDecimal(ConvertElement<BFloat16>(3.14)), 3.140625);
  EXPECT_TRUE(std::signbit(ShortestDecimal(-0.0F)));
}

TEST(DecimalTest, EveryHalfFloatReadsBack) {
  for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
    const auto check = [&]<typename T>(T x) {
      const double decimal = ShortestDecimal(x);
      return std::isnan(decimal) || ConvertElement<T>(decimal).bits == bits;
    };
    ASSERT_TRUE(check(Float16{static_cast<uint16_t>(bits)})) << bits;
    ASSERT_TRUE(check(BFloat16{static_cast<uint16_t>(bits)})) << bits;
  }
}

TEST(DecimalTest, AFloatReadsBackThroughADouble) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  // The first is a number whose shortest decimal, rounded twice, gives its neighbour.
  for (uint32_t i = 0, bits = 0x15ae43fd; i < 100000; ++i, bits = random()) {
    const auto x = BitCast<float>(bits);
    ASSERT_TRUE(std::isnan(x) || static_cast<float>(ShortestDecimal(x)) == x) << bits;
  }
}

TEST(QuantitiesTest, Sizes) {
  EXPECT_EQ(ParseSize("4096"), 4096);
  EXPECT_EQ(ParseSize("512MiB"), 512 << 20);
  EXPECT_EQ(ParseSize("8G"), uint64_t{8} << 30);
  EXPECT_EQ(ParseSize("1.5 gi"), uint64_t{3} << 29);
  EXPECT_EQ(ParseSize("2MB"), 2000000);
  for (const char* bad : {"", "G", "-1", "1,5G", "8X", "8GiBs", "1e3", "99999999999T"}) {
    EXPECT_EQ(ParseSize(bad), std::nullopt) << bad;
  }
}

TEST(QuantitiesTest, Times) {
  EXPECT_EQ(ParseDuration("500ms"), absl::Milliseconds(500));
  EXPECT_EQ(ParseDuration("1.5"), absl::Milliseconds(1500));
  for (const char* bad : {"", "-1s", "soon", "2 s"})
    EXPECT_EQ(ParseDuration(bad), std::nullopt) << bad;
}

TEST(QuoteTest, EscapesBytesThatAreNotUtf8) {
  EXPECT_EQ(Quote("é€😀"), "\"é€😀\"");
  EXPECT_EQ(Quote("S\xff\x80Z"), R"("S\xff\x80Z")");
  EXPECT_EQ(Quote("\xe2\x82"), R"("\xe2\x82")");                  // Cut short.
  EXPECT_EQ(Quote("\xe0\x80\xaf"), R"("\xe0\x80\xaf")");          // Longer than need be.
  EXPECT_EQ(Quote("\xed\xa0\x80"), R"("\xed\xa0\x80")");          // A surrogate.
  EXPECT_EQ(Quote("\xf4\x90\x80\x80"), R"("\xf4\x90\x80\x80")");  // Past U+10FFFF.
}

TEST(QuoteTest, EscapesAndCutsBetweenCharacters) {
  EXPECT_EQ(Quote("a\n\"b\""), R"("a\n\"b\"")");
  const std::string run(79, 'x');
  EXPECT_EQ(Quote(run + "é"), absl::StrCat("\"", run, "...\""));
}

}  // namespace
}  // namespace tensord
