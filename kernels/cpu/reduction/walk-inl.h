// Walking over elements by vectors, so that one body serves the whole ones and the last, short one.
#if defined(TENSORD_KERNELS_CPU_REDUCTION_WALK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_KERNELS_CPU_REDUCTION_WALK_INL_H_
#undef TENSORD_KERNELS_CPU_REDUCTION_WALK_INL_H_
#else
#define TENSORD_KERNELS_CPU_REDUCTION_WALK_INL_H_
#endif

#include <cstdint>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE::lines {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
using Vector = hn::Vec<Tag<T>>;
template <typename T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

template <typename T>
HWY_INLINE Vector<T> Splat(T value) {
  return hn::Set(Tag<T>(), value);
}

struct Whole {
  template <typename T>
  HWY_INLINE Vector<T> Load(const T* from) const {
    return hn::LoadU(Tag<T>(), from);
  }
  template <class V>
  HWY_INLINE V Or(V v, V /*rest*/) const {
    return v;
  }
  template <typename T>
  HWY_INLINE void Store(Vector<T> v, T* to) const {
    hn::StoreU(v, Tag<T>(), to);
  }
};

// Without masked moves these two are long, and every loop would have its own copies.
template <typename T>
HWY_NOINLINE Vector<T> LoadPart(const T* from, size_t count) {
  return hn::LoadN(Tag<T>(), from, count);
}
template <typename T>
HWY_NOINLINE void StorePart(Vector<T> v, T* to, size_t count) {
  hn::StoreN(v, Tag<T>(), to, count);
}

// The first `count` lanes. The others load as zeros.
struct Part {
  template <typename T>
  HWY_INLINE Vector<T> Load(const T* from) const {
    return LoadPart(from, count);
  }
  // v, with `rest` in the other lanes.
  template <class V>
  HWY_INLINE V Or(V v, V rest) const {
    return hn::IfThenElse(hn::FirstN(hn::DFromV<V>(), count), v, rest);
  }
  template <typename T>
  HWY_INLINE void Store(Vector<T> v, T* to) const {
    StorePart(v, to, count);
  }

  size_t count;
};

// Calls body(position, Whole or Part) over [begin, end).
template <typename T, class Body>
HWY_INLINE void Walk(int64_t begin, int64_t end, const Body& body) {
  int64_t i = begin;
  for (; i + kLanes<T> <= end; i += kLanes<T>) body(i, Whole());
  if (i < end) body(i, Part{static_cast<size_t>(end - i)});
}

// `from` + `ahead` may lie outside the array.
template <typename T>
HWY_INLINE void FetchAhead(const T* from, int64_t ahead) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + ahead * sizeof(T)));
}

}  // namespace tensord::cpu::HWY_NAMESPACE::lines
HWY_AFTER_NAMESPACE();

#endif  // TENSORD_KERNELS_CPU_REDUCTION_WALK_INL_H_
