#include "kernels/graph/literal.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "kernels/tensor/element.h"
#include "kernels/tensor/error.h"
#include "kernels/tensor/host_memory.h"

namespace tensord {
namespace {

std::string Show(double number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), number).ptr};
}

template <typename T>
std::optional<T> ParseWhole(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

template <typename T>
absl::Status OutOfRange(std::string_view shown, DType dtype) {
  return Invalid("is ", shown, ", but ", dtype, " holds whole numbers from ", +kLowest<T>, " to ",
                 +kHighest<T>);
}

template <typename T>
absl::StatusOr<T> FromNumber(double number, DType dtype) {
  if constexpr (std::is_same_v<T, bool>) {
    if (number != 0 && number != 1) {
      return Invalid("is ", Show(number), ", but bool holds true, false, 0 or 1");
    }
  } else if constexpr (std::is_integral_v<T>) {
    if (sizeof(T) == 8 && std::isfinite(number) && std::abs(number) >= 0x1p53) {
      return Invalid("is ", Show(number), ", which has already been rounded: send an integer of ",
                     "magnitude 2^53 or more as a string, in quotes");
    }
    if (static_cast<double>(ConvertElement<T>(number)) != number) {
      return OutOfRange<T>(Show(number), dtype);
    }
  }
  return ConvertElement<T>(number);
}

template <typename T>
absl::StatusOr<T> FromText(std::string_view text, DType dtype) {
  if constexpr (std::is_same_v<T, bool>) {
    return Invalid("is ", Quote(text), ", but bool holds true, false, 0 or 1, without quotes");
  } else if constexpr (std::is_integral_v<T>) {
    if (const std::optional<T> value = ParseWhole<T>(text)) return *value;
    return OutOfRange<T>(Quote(text), dtype);
  } else {
    using Limits = std::numeric_limits<double>;
    if (text == "NaN") return ConvertElement<T>(Limits::quiet_NaN());
    if (text == "Infinity") return ConvertElement<T>(Limits::infinity());
    if (text == "-Infinity") return ConvertElement<T>(-Limits::infinity());
    if (const auto value = ParseWhole<int64_t>(text)) return ConvertElement<T>(*value);
    if (const auto value = ParseWhole<uint64_t>(text)) return ConvertElement<T>(*value);
    return Invalid("is ", Quote(text), ", but a number is needed; only \"NaN\", \"Infinity\", ",
                   "\"-Infinity\" and integers may be in quotes");
  }
}

template <typename T>
absl::StatusOr<T> FromScalar(const Scalar& scalar, DType dtype) {
  if (const auto* number = std::get_if<double>(&scalar)) return FromNumber<T>(*number, dtype);
  if (const auto* text = std::get_if<std::string_view>(&scalar)) return FromText<T>(*text, dtype);
  if constexpr (std::is_same_v<T, bool>) {
    return std::get<bool>(scalar);
  } else {
    return Invalid("is ", std::get<bool>(scalar) ? "true" : "false", ", but ", dtype,
                   " holds numbers");
  }
}

}  // namespace

absl::Status StoreScalar(const Scalar& scalar, DType dtype, std::byte* element) {
  return VisitDType(dtype, [&]<typename T>(T) -> absl::Status {
    TD_ASSIGN_OR_RETURN(const T value, FromScalar<T>(scalar, dtype));
    std::memcpy(element, &value, sizeof(T));
    return absl::OkStatus();
  });
}

absl::StatusOr<Tensor> LiteralToTensor(const Literal& literal, std::optional<DType> wanted,
                                       std::string_view name) {
  const auto is_bool = [](const Scalar& item) { return std::holds_alternative<bool>(item); };
  const bool all_bool = !literal.items.empty() && std::ranges::all_of(literal.items, is_bool);
  Tensor tensor{.dtype = DefaultDType(wanted, all_bool), .shape = literal.shape};
  TD_ASSIGN_OR_RETURN(tensor.buffer, AllocateHost(tensor.bytes()));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const absl::Status status =
        StoreScalar(literal.items[i], tensor.dtype, tensor.data() + i * SizeOf(tensor.dtype));
    if (!status.ok()) return Invalid(name, FormatPosition(tensor.shape, i), " ", status.message());
  }
  return tensor;
}

}  // namespace tensord
