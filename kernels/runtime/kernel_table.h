#ifndef TENSORD_KERNELS_RUNTIME_KERNEL_TABLE_H_
#define TENSORD_KERNELS_RUNTIME_KERNEL_TABLE_H_

#include <array>
#include <string_view>
#include <variant>

#include "absl/status/status.h"
#include "kernels/graph/binding.h"

namespace tensord {

// Which primitives a back end has kernels for, by the dtype of a step's first input.
class KernelTable {
 public:
  // `device` is "cpu" or "cuda", and is not copied.
  explicit KernelTable(std::string_view device) : device_(device) {}

  template <typename P>
  KernelTable& Add(DTypeSet dtypes) {
    dtypes_[Primitive(P{}).index()] = dtypes;
    return *this;
  }

  std::string_view device() const { return device_; }

  // UNIMPLEMENTED, with the dtypes that would do, if a step has no kernel.
  absl::Status Check(const Binding& binding) const;

 private:
  std::string_view device_;
  std::array<DTypeSet, std::variant_size_v<Primitive>> dtypes_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_KERNEL_TABLE_H_
