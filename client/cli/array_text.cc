#include "client/cli/array_text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "client/cli/arguments.h"
#include "client/cli/terminal.h"
#include "formats/decimal.h"

namespace tensord::client::cli {
namespace {

// NumPy's print options.
constexpr int64_t kThreshold = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr int kPrecision = 8;
constexpr size_t kLineWidth = 75;

struct Float {
  double exact = 0;
  double shortest = 0;  // Its shortest decimal is that of the element, in the element's own dtype.
};

// "-12" "5" and, in the scientific form, "+03".
struct Digits {
  std::string whole;
  std::string fraction;
  std::string exponent;
};

template <typename... Precision>
Digits Spell(double x, std::chars_format form, Precision... precision) {
  std::array<char, 400> buffer;
  std::string_view text(buffer.data(),
                        std::to_chars(buffer.begin(), buffer.end(), x, form, precision...).ptr);
  Digits digits;
  if (const size_t e = text.find('e'); e != std::string_view::npos) {
    digits.exponent = text.substr(e + 1);
    text = text.substr(0, e);
  }
  const size_t point = text.find('.');
  digits.whole = text.substr(0, point);
  if (point != std::string_view::npos) digits.fraction = text.substr(point + 1);
  return digits;
}

Digits Shortened(const Float& x, std::chars_format form) {
  Digits digits = Spell(x.shortest, form);
  if (digits.fraction.size() <= kPrecision) return digits;
  digits = Spell(x.exact, form, kPrecision);
  digits.fraction.erase(digits.fraction.find_last_not_of('0') + 1);
  return digits;
}

std::string NonFinite(double x) { return std::isnan(x) ? "nan" : x > 0 ? "inf" : "-inf"; }

std::string PadLeft(std::string text, size_t width, char fill = ' ') {
  text.insert(0, width - std::min(width, text.size()), fill);
  return text;
}

double RoundTo(DType dtype, double x) {
  if (dtype == DType::kFloat64) return x;
  if (dtype == DType::kFloat16) return ConvertElement<double>(ConvertElement<Float16>(x));
  return ConvertElement<float>(x);
}

// From here on a dtype's positional form would show digits that it does not have.
double LargestPositional(DType dtype, double of_float64) {
  return dtype == DType::kFloat64 ? of_float64 : dtype == DType::kFloat16 ? 1e3 : 1e6;
}

std::string ScalarWord(DType dtype, const Float& x) {
  if (!std::isfinite(x.exact)) return NonFinite(x.exact);
  const double size = std::abs(x.exact);
  if (size == 0 || (size >= 1e-4 && size < LargestPositional(dtype, 1e16))) {
    const Digits digits = Spell(x.shortest, std::chars_format::fixed);
    return absl::StrCat(digits.whole, ".", digits.fraction.empty() ? "0" : digits.fraction);
  }
  const Digits digits = Spell(x.shortest, std::chars_format::scientific);
  return absl::StrCat(digits.whole, digits.fraction.empty() ? "" : ".", digits.fraction, "e",
                      digits.exponent);
}

bool NeedsExponents(DType dtype, const std::vector<Float>& numbers) {
  double least = INFINITY;
  double most = 0;
  for (const Float& x : numbers) {
    if (!std::isfinite(x.exact) || x.exact == 0) continue;
    least = std::min(least, std::abs(x.exact));
    most = std::max(most, std::abs(x.exact));
  }
  return most >= LargestPositional(dtype, 1e8) || least < RoundTo(dtype, 1e-4) ||
         RoundTo(dtype, most / least) > 1000;
}

// All get one form, and their points stand in one column.
std::vector<std::string> FloatWords(DType dtype, const std::vector<Float>& numbers) {
  const bool exponents = NeedsExponents(dtype, numbers);
  const auto form = exponents ? std::chars_format::scientific : std::chars_format::fixed;
  size_t decimals = 0;
  size_t exponent_size = 0;
  for (const Float& x : numbers) {
    if (!std::isfinite(x.exact)) continue;
    const Digits digits = Shortened(x, form);
    decimals = std::max(decimals, digits.fraction.size());
    exponent_size = std::max(exponent_size, digits.exponent.size());
  }
  std::vector<std::string> words;
  for (const Float& x : numbers) {
    if (!std::isfinite(x.exact)) {
      words.push_back(NonFinite(x.exact));
      continue;
    }
    Digits digits = Shortened(x, form);
    if (exponents) {
      // A short one goes on with its true digits, not with zeros.
      if (digits.fraction.size() < decimals) {
        digits = Spell(x.exact, form, static_cast<int>(decimals));
      }
      digits.exponent = absl::StrCat("e", digits.exponent.substr(0, 1),
                                     PadLeft(digits.exponent.substr(1), exponent_size - 1, '0'));
    }
    digits.fraction.resize(decimals, ' ');
    words.push_back(absl::StrCat(digits.whole, ".", digits.fraction, digits.exponent));
  }
  return words;
}

// ShortestDecimal gives a few float32 numbers a digit more, for readers that round twice.
double Shortest(float x) {
  std::array<char, 32> text;
  const auto form = std::chars_format::scientific;
  double decimal = 0;
  std::from_chars(text.begin(), std::to_chars(text.begin(), text.end(), x, form).ptr, decimal);
  return decimal;
}

std::vector<std::string> Words(const TensorType& type, std::string_view bytes) {
  std::vector<std::string> words;
  std::vector<Float> floats;
  VisitDType(static_cast<tensord::DType>(type.dtype), [&]<typename T>(T x) {
    for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
      if constexpr (std::is_same_v<T, bool>) {
        words.emplace_back(bytes[at] == 0 ? "False" : type.shape.empty() ? "True" : " True");
      } else {
        std::memcpy(&x, &bytes[at], sizeof(T));
        if constexpr (std::is_integral_v<T>) {
          words.push_back(absl::StrCat(+x));
        } else if constexpr (std::is_same_v<T, Float16> || std::is_same_v<T, double>) {
          floats.push_back({ConvertElement<double>(x), ShortestDecimal(x)});
        } else {
          floats.push_back({ConvertElement<double>(x), Shortest(ConvertElement<float>(x))});
        }
      }
    }
  });
  if (floats.empty()) return words;
  if (type.shape.empty()) return {ScalarWord(type.dtype, floats[0])};
  return FloatWords(type.dtype, floats);
}

}  // namespace

Result<ArrayText> ArrayText::For(TensorType type) {
  ArrayText text;
  text.type_ = std::move(type);
  const Shape& shape = text.type_.shape;
  if (NumElements(shape) == 0) return text;
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    count *= text.Elided(axis) ? 2 * kEdgeItems : shape[axis];
  }
  if (count > 2'000'000) {
    return Usage(Describe(text.type_), " is too large to print; use -o FILE or --json");
  }
  text.FindShown(0, 0);
  return text;
}

bool ArrayText::Elided(size_t axis) const {
  return type_.shape[axis] > 2 * kEdgeItems && NumElements(type_.shape) > kThreshold;
}

void ArrayText::FindShown(size_t axis, size_t position) {
  if (axis == type_.shape.size()) return shown_.push_back(position);
  const int64_t size = type_.shape[axis];
  for (int64_t i = 0; i < size; ++i) {
    if (i == kEdgeItems && Elided(axis)) i = size - kEdgeItems;
    FindShown(axis + 1, position * size + i);
  }
}

void ArrayText::Add(std::span<const std::byte> bytes) {
  const size_t width = SizeOf(type_.dtype);
  while (kept_.size() < shown_.size() * width) {
    const size_t wanted = shown_[kept_.size() / width] * width + kept_.size() % width;
    if (wanted >= seen_ + bytes.size()) break;
    kept_ += static_cast<char>(bytes[wanted - seen_]);
  }
  seen_ += bytes.size();
}

std::string ArrayText::ToString() const {
  if (shown_.empty()) return "[]";
  std::vector<std::string> words = Words(type_, kept_);
  if (type_.shape.empty()) return words[0];
  size_t width = 0;
  for (const std::string& word : words) width = std::max(width, word.size());
  for (std::string& word : words) word = PadLeft(std::move(word), width);
  const std::string* next = words.data();
  return Nested(0, next);
}

std::string ArrayText::Nested(size_t axis, const std::string*& word) const {
  const size_t inner_axes = type_.shape.size() - axis - 1;
  const std::string indent(axis + 1, ' ');
  // Each level leaves room for its closing bracket.
  const size_t room = kLineWidth - axis - 1;
  const int64_t items = Elided(axis) ? 2 * kEdgeItems + 1 : type_.shape[axis];
  std::string text = "[";
  size_t column = indent.size();
  for (int64_t i = 0; i < items; ++i) {
    const std::string item = i == kEdgeItems && Elided(axis) ? "..."
                             : inner_axes == 0               ? *word++
                                                             : Nested(axis + 1, word);
    if (i != 0 && inner_axes != 0) {
      text.append(inner_axes, '\n').append(indent);
    } else if (i != 0 && column + 1 + item.size() > room) {
      text.erase(text.find_last_not_of(' ') + 1).append("\n").append(indent);
      column = indent.size();
    } else if (i != 0) {
      text += ' ';
      ++column;
    }
    text += item;
    column += item.size();
  }
  return text + "]";
}

}  // namespace tensord::client::cli
