#include "formats/files/number.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "formats/decimal.h"
#include "formats/files/io.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

using Kind = Number::Kind;
using Limits = std::numeric_limits<double>;

std::string_view TakeDigits(std::string_view& text) {
  size_t count = 0;
  while (count < text.size() && text[count] >= '0' && text[count] <= '9') ++count;
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

bool TakeMinus(std::string_view& text) {
  return !absl::ConsumePrefix(&text, "+") && absl::ConsumePrefix(&text, "-");
}

// From the digits, since a double has too few: 9007199254740993.0 is a whole number, and odd.
std::optional<uint64_t> WholeMagnitude(std::string_view whole, std::string_view fraction,
                                       int64_t exponent) {
  uint64_t magnitude = 0;
  int64_t places = std::ssize(whole) + exponent;
  const auto shift_in = [&](int digit) {
    return !__builtin_mul_overflow(magnitude, 10, &magnitude) &&
           !__builtin_add_overflow(magnitude, digit, &magnitude);
  };
  for (const std::string_view digits : {whole, fraction}) {
    for (const char c : digits) {
      if (places-- > 0 ? !shift_in(c - '0') : c != '0') return std::nullopt;
    }
  }
  for (; places > 0 && magnitude != 0; --places) {
    if (!shift_in(0)) return std::nullopt;
  }
  return magnitude;
}

std::optional<Number> ParseUnsigned(std::string_view text) {
  std::string_view rest = text;
  const std::string_view whole = TakeDigits(rest);
  Number number{.kind = rest.empty() ? Kind::kInteger : Kind::kFloat};
  const std::string_view fraction = absl::ConsumePrefix(&rest, ".") ? TakeDigits(rest) : "";
  if (whole.empty() && fraction.empty()) {
    if (absl::EqualsIgnoreCase(text, "nan")) return Number{.value = Limits::quiet_NaN()};
    if (absl::EqualsIgnoreCase(text, "inf") || absl::EqualsIgnoreCase(text, "infinity")) {
      return Number{.value = Limits::infinity()};
    }
    return std::nullopt;
  }
  int64_t exponent = 0;
  std::string respelt;
  if (!rest.empty()) {
    const char letter = absl::ascii_tolower(rest[0]);
    if (letter != 'e' && letter != 'd') return std::nullopt;
    rest.remove_prefix(1);
    if (letter == 'd') {
      // Fortran always writes the sign, and "3d6" is no number.
      if (!rest.starts_with('+') && !rest.starts_with('-')) return std::nullopt;
      text = respelt = absl::StrCat(whole, ".", fraction, "e", rest);
    }
    const bool minus = TakeMinus(rest);
    const std::string_view digits = TakeDigits(rest);
    if (digits.empty() || !rest.empty()) return std::nullopt;
    for (const char c : digits) exponent = std::min<int64_t>(exponent * 10 + (c - '0'), 1 << 30);
    if (minus) exponent = -exponent;
  }
  number.magnitude = WholeMagnitude(whole, fraction, exponent);
  if (number.magnitude) {
    number.value = static_cast<double>(*number.magnitude);
    number.abridged = !fraction.empty() && exponent > std::ssize(fraction) && number.value >= 1e11;
  } else if (std::from_chars(text.begin(), text.end(), number.value).ec != std::errc()) {
    const size_t zeros = text.find_first_not_of("0.");
    number.overflows = std::ssize(whole) + exponent > static_cast<int64_t>(zeros);
    number.value = number.overflows ? Limits::infinity() : 0;
  }
  return number;
}

template <typename T>
T Rounded(const Number& number) {
  // A whole number is rounded once, and not through a double.
  if (!number.magnitude || *number.magnitude < (uint64_t{1} << 53)) {
    return ConvertElement<T>(number.value);
  }
  const auto size = ConvertElement<double>(ConvertElement<T>(*number.magnitude));
  return ConvertElement<T>(std::copysign(size, number.value));
}

template <typename T>
absl::Status Store(const Number& number, DType dtype, T& element) {
  if constexpr (kIsFloat<T>) {
    element = Rounded<T>(number);
    if (number.overflows ||
        (std::isfinite(number.value) && std::isinf(ConvertElement<double>(element)))) {
      return Invalid("is too large for ", dtype);
    }
  } else if constexpr (std::is_same_v<T, bool>) {
    if (number.magnitude.value_or(2) > 1 || number.value < 0) {
      return Invalid("does not fit bool, which holds true, false, 0 or 1");
    }
    element = number.value != 0;
  } else {
    const uint64_t most = number.value < 0 ? 0 - static_cast<uint64_t>(int64_t{kLowest<T>})
                                           : static_cast<uint64_t>(kHighest<T>);
    if (!number.magnitude || *number.magnitude > most) {
      return Invalid("does not fit ", dtype, ", which holds whole numbers from ", +kLowest<T>,
                     " to ", +kHighest<T>);
    }
    if (number.abridged) {
      return Invalid("may have lost digits, as long numbers do in a spreadsheet; for ", dtype,
                     ", write them all out");
    }
    element = static_cast<T>(number.value < 0 ? 0 - *number.magnitude : *number.magnitude);
  }
  return absl::OkStatus();
}

// Whether the float that stands for it would be written as another number.
bool LosesDigits(const Number& number, DType dtype) {
  if (number.kind != Kind::kInteger) {
    const auto narrow = static_cast<float>(number.value);
    return std::isfinite(narrow) && narrow != number.value &&
           ShortestDecimal(narrow) != number.value;
  }
  std::array<char, 8> element;
  return !StoreNumber(number, dtype, element.data()).ok() || !number.magnitude ||
         LoadNumber(dtype, element.data()).magnitude != number.magnitude;
}

}  // namespace

std::optional<Number> ParseNumber(std::string_view text) {
  if (!text.empty() && text[0] > '9') {
    const bool truth = absl::EqualsIgnoreCase(text, "true");
    if (truth || absl::EqualsIgnoreCase(text, "false")) {
      return Number{.kind = Kind::kBool, .value = truth ? 1.0 : 0.0, .magnitude = truth};
    }
  }
  const bool minus = TakeMinus(text);
  std::optional<Number> number = ParseUnsigned(text);
  if (number && minus) number->value = -number->value;
  return number;
}

Number LoadNumber(DType dtype, const char* element) {
  return VisitDType(dtype, [&]<typename T>(T) {
    const T x = Load<T>(element);
    Number number{.value = ConvertElement<double>(x)};
    if constexpr (kIsFloat<T>) {
      const double size = std::abs(number.value);
      if (size < 0x1p64 && size == std::floor(size)) number.magnitude = static_cast<uint64_t>(size);
    } else {
      number.kind = std::is_same_v<T, bool> ? Kind::kBool : Kind::kInteger;
      const auto bits = ConvertElement<uint64_t>(x);
      number.magnitude = number.value < 0 ? 0 - bits : bits;
    }
    return number;
  });
}

absl::Status StoreNumber(const Number& number, DType dtype, char* element) {
  return VisitDType(dtype, [&]<typename T>(T value) {
    absl::Status status = Store(number, dtype, value);
    std::memcpy(element, &value, sizeof(T));
    return status;
  });
}

void AppendElement(DType dtype, const char* element, std::string& text) {
  VisitDType(dtype, [&]<typename T>(T) {
    if constexpr (std::is_same_v<T, bool>) {
      text += *element != 0 ? "true" : "false";
    } else if constexpr (std::is_integral_v<T>) {
      absl::StrAppend(&text, +Load<T>(element));
    } else if (const double x = ShortestDecimal(Load<T>(element)); !std::isfinite(x)) {
      text += NonFiniteName(x);
    } else {
      std::array<char, 32> room;
      const std::string_view digits(room.data(), std::to_chars(room.begin(), room.end(), x).ptr);
      text += digits;
      if (digits.find_first_of(".e") == std::string_view::npos) text += ".0";
    }
  });
}

absl::Status Census::Add(const Number& number, absl::FunctionRef<std::string()> where) {
  const auto remember = [&](std::string& first, bool is_one) {
    if (is_one && first.empty()) first = where();
  };
  const bool integer = number.kind == Kind::kInteger;
  if (wanted_) {
    std::array<char, 8> element;
    const absl::Status status = StoreNumber(number, *wanted_, element.data());
    if (!status.ok()) return Invalid(where(), " ", status.message());
    remember(rounded_, integer && kFloatTypes.contains(*wanted_) && LosesDigits(number, *wanted_));
    return absl::OkStatus();
  }
  integers_ = integers_ || integer;
  floats_ = floats_ || number.kind == Kind::kFloat;
  remember(bool_, number.kind == Kind::kBool);
  if (integer) {
    const bool negative = number.value < 0;
    remember(negative_, negative);
    remember(beyond_int64_, !negative && number.magnitude > uint64_t{kHighest<int64_t>});
    remember(beyond_uint64_,
             !number.magnitude || (negative && number.magnitude > uint64_t{1} << 63));
  }
  remember(beyond_float32_, number.overflows || (std::isfinite(number.value) &&
                                                 std::isinf(static_cast<float>(number.value))));
  remember(rounded_, rounded_.empty() && LosesDigits(number, DType::kFloat32));
  return absl::OkStatus();
}

absl::StatusOr<DType> Census::Finish(std::vector<std::string>& notes) const {
  if (wanted_) {
    if (!rounded_.empty()) notes.push_back(absl::StrCat(rounded_, " is rounded to fit ", *wanted_));
    return *wanted_;
  }
  if (!bool_.empty()) {
    if (!integers_ && !floats_) return DType::kBool;
    notes.push_back(bool_ + " is among numbers, so true is read as 1 and false as 0");
  }
  if (integers_ && !floats_) {
    constexpr std::string_view kWayOut = "; --dtype float64 would round it";
    if (!beyond_uint64_.empty()) return Invalid(beyond_uint64_, " does not fit 64 bits", kWayOut);
    if (beyond_int64_.empty()) return DType::kInt64;
    if (negative_.empty()) return DType::kUInt64;
    return Invalid(beyond_int64_, " does not fit int64, and ", negative_, " does not fit uint64",
                   kWayOut);
  }
  if (!beyond_float32_.empty()) {
    return Invalid(beyond_float32_, " is too large for float32; try --dtype float64");
  }
  if (!rounded_.empty()) {
    notes.push_back(rounded_ + " is rounded to fit float32; --dtype float64 keeps more digits");
  }
  return DType::kFloat32;
}

}  // namespace tensord::files
