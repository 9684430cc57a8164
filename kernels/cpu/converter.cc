#include "kernels/cpu/converter.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/context.h"

namespace tensord::cpu {
namespace {

template <typename To, typename From>
void ConvertScalars(void* to, const void* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(to)[i] = ConvertElement<To>(static_cast<const From*>(from)[i]);
  }
}

ConvertLoop ScalarLoop(DType to, DType from) {
  return VisitDType(from, [to]<typename From>(From) {
    return VisitDType(to, []<typename To>(To) -> ConvertLoop { return ConvertScalars<To, From>; });
  });
}

// Whether a conversion means the same with a stop at `hub`.
bool MayPassThrough(DType hub, DType to, DType from) {
  const bool keeps_low_bits = !kFloatTypes.contains(from) && kIntegerTypes.contains(to);
  if (hub == DType::kInt32) return keeps_low_bits && (SizeOf(from) < 4 || SizeOf(to) <= 4);
  return !keeps_low_bits && SizeOf(from) < SizeOf(hub);
}

}  // namespace

Converter::Converter(DType to, DType from)
    : to_bytes_(ElementBytes(to)), from_bytes_(ElementBytes(from)) {
  if (to == from) return;
  if (!kFloatTypes.contains(from) && kIntegerTypes.contains(to)) {
    if (to_bytes_ == from_bytes_) return;
    // Where signedness makes no difference to the bits, the signed dtype's loop serves.
    if (to == DType::kUInt32) to = DType::kInt32;
    if (to == DType::kUInt64) to = DType::kInt64;
    if (from == DType::kUInt32 && to_bytes_ < 4) from = DType::kInt32;
  }
  const auto loop = [&table = BestMathLoops().convert](DType a, DType b) {
    return table[static_cast<size_t>(a)][static_cast<size_t>(b)];
  };
  first_ = loop(from, to);
  if (first_ != nullptr) return;
  for (const DType hub : {DType::kInt32, DType::kFloat32, DType::kFloat64}) {
    if (MayPassThrough(hub, to, from) && loop(from, hub) != nullptr && loop(hub, to) != nullptr) {
      first_ = loop(from, hub);
      second_ = loop(hub, to);
      return;
    }
  }
  first_ = ScalarLoop(to, from);
}

void Converter::operator()(void* to, const void* from, int64_t count) const {
  if (first_ == nullptr) {
    memcpy(to, from, count * to_bytes_);
  } else if (second_ == nullptr) {
    first_(to, from, count);
  } else {
    alignas(kLineBytes) std::array<std::byte, kTileElements * 8> tile;
    for (int64_t i = 0; i < count; i += kTileElements) {
      const int64_t size = std::min(kTileElements, count - i);
      first_(tile.data(), static_cast<const std::byte*>(from) + i * from_bytes_, size);
      second_(static_cast<std::byte*>(to) + i * to_bytes_, tile.data(), size);
    }
  }
}

}  // namespace tensord::cpu
