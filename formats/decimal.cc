#include "formats/decimal.h"

#include <charconv>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tensord {
namespace {

// Prints with std::to_chars's arguments, and reads the text back as a double.
template <typename... Format>
double Reread(float x, Format... format) {
  std::array<char, 32> text;
  double decimal = 0;
  std::from_chars(text.begin(), std::to_chars(text.begin(), text.end(), x, format...).ptr, decimal);
  return decimal;
}

std::string ElementText(const Tensor& tensor, int64_t index) {
  return VisitDType(tensor.dtype, [&]<typename T>(T element) -> std::string {
    std::memcpy(&element, tensor.data() + index * sizeof(T), sizeof(T));
    if constexpr (std::is_same_v<T, bool>) {
      return element ? "true" : "false";
    } else if constexpr (std::is_integral_v<T>) {
      return absl::StrCat(+element);
    } else {
      const double decimal = ShortestDecimal(element);
      if (!std::isfinite(decimal)) return std::string(NonFiniteName(decimal));
      std::array<char, 32> text;
      return {text.data(), std::to_chars(text.begin(), text.end(), decimal).ptr};
    }
  });
}

// show(i) for each i below `count`, with "..." for the middle of a long run.
template <typename Show>
std::vector<std::string> Elide(int64_t count, Show show) {
  constexpr int64_t kEdge = 4;
  std::vector<std::string> shown;
  for (int64_t i = 0; i < count; ++i) {
    if (i == kEdge && count > 3 * kEdge) {
      shown.emplace_back("...");
      i = count - kEdge;
    }
    shown.push_back(show(i));
  }
  return shown;
}

}  // namespace

double ShortestDecimal(float x) {
  if (!std::isfinite(x)) return x;
  // Small whole numbers are their own shortest decimal, and are common.
  if (std::abs(x) < 0x1p24F && x == static_cast<float>(static_cast<int32_t>(x))) return x;
  // Scientific, because the fixed form of a large number spells out every digit. A reader rounds
  // twice, through a double, which for a very few numbers takes more digits.
  const double decimal = Reread(x, std::chars_format::scientific);
  return static_cast<float>(decimal) == x ? decimal : Reread(x, std::chars_format::scientific, 8);
}

double ShortestDecimal(Float16 x) {
  const auto wide = ConvertElement<float>(x);
  if (!std::isfinite(wide)) return wide;
  for (int decimals = 0;; ++decimals) {
    // What rounds to a power of two reaches twice as far above it as below, so a decimal above may
    // do where the nearest does not. The second aim is the middle of that range.
    for (const float aim : {wide, wide * (1 + 0x1p-13F)}) {
      const double decimal = Reread(aim, std::chars_format::scientific, decimals);
      if (ConvertElement<Float16>(decimal).bits == x.bits) return decimal;
    }
  }
}

double ShortestDecimal(BFloat16 x) { return ShortestDecimal(ConvertElement<float>(x)); }

std::string_view NonFiniteName(double x) {
  if (std::isnan(x)) return "NaN";
  return x > 0 ? "Infinity" : "-Infinity";
}

std::vector<std::string> Preview(const Tensor& tensor) {
  if (tensor.shape.empty()) return {ElementText(tensor, 0)};
  if (tensor.size() == 0) return {"[]"};
  const int64_t width = tensor.shape.back();
  const Dims outer = Dims(tensor.shape).first(tensor.shape.size() - 1);
  return Elide(tensor.size() / width, [&](int64_t row) {
    const auto items =
        Elide(width, [&](int64_t i) { return ElementText(tensor, row * width + i); });
    return absl::StrCat(outer.size() > 1 ? FormatPosition(outer, row) + ": " : "", "[",
                        absl::StrJoin(items, ", "), "]");
  });
}

}  // namespace tensord
