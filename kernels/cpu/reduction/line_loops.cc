#include "kernels/cpu/reduction/line_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduction/line_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"
#include "kernels/cpu/reduction/fold-inl.h"
#include "kernels/cpu/reduction/keys-inl.h"
#include "kernels/cpu/reduction/normalize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
constexpr LineLoops<T> MakeLineLoops() {
  LineLoops<T> loops = {.fold_rows = lines::FoldRows<T>,
                        .fold_columns = lines::FoldColumns<T>,
                        .arg_rows = lines::ArgRows<T>,
                        .arg_columns = lines::ArgColumns<T>};
  if constexpr (kIsFloat<T>) {
    loops.divide = lines::Divide<T>;
    loops.sum_along_row = lines::SumAlongRow<T>;
    loops.sum_along_columns = lines::SumAlongColumns<T>;
    loops.softmax_rows = lines::SoftmaxRows<T>;
    loops.softmax_columns = lines::SoftmaxColumns<T>;
    loops.normalize = lines::Normalize<T>;
  }
  return loops;
}

template <typename T>
const LineLoops<T>* LineTable() {
  static constexpr LineLoops<T> kLoops = MakeLineLoops<T>();
  return &kLoops;
}

const LineLoops<float>* Float32Table() { return LineTable<float>(); }

const KeyLoops* KeyTable() {
  static constexpr KeyLoops kLoops = {.encode = lines::Encode,
                                      .decode = lines::Decode,
                                      .encode_with_minima = lines::EncodeWithMinima,
                                      .pack_up_to = lines::PackUpTo,
                                      .partition = lines::Partition<uint32_t>,
                                      .partition_wide = lines::Partition<uint64_t>};
  return &kLoops;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(Float32Table);
HWY_EXPORT(KeyTable);

template <typename T>
const LineLoops<T>& BestLineLoops() {
  if constexpr (std::is_same_v<T, float>) {
    return *HWY_DYNAMIC_DISPATCH(Float32Table)();
  } else {
    return *HWY_STATIC_DISPATCH(LineTable)<T>();
  }
}
template const LineLoops<float>& BestLineLoops();
template const LineLoops<double>& BestLineLoops();
template const LineLoops<int64_t>& BestLineLoops();

const KeyLoops& BestKeyLoops() { return *HWY_DYNAMIC_DISPATCH(KeyTable)(); }

}  // namespace tensord::cpu
#endif
