#ifndef TENSORD_KERNELS_RUNTIME_KERNEL_TABLE_H_
#define TENSORD_KERNELS_RUNTIME_KERNEL_TABLE_H_

#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "kernels/graph/binding.h"

namespace tensord {

// Which primitives a back end has kernels for, by the dtype of a step's first operand.
class KernelTable {
 public:
  // `device` is "cpu" or "cuda", and is not copied.
  explicit KernelTable(std::string_view device) : device_(device) {}

  std::string_view device() const { return device_; }

  // UNIMPLEMENTED, with the dtypes that would do, if a step has no kernel.
  absl::Status Check(const Binding& binding) const;

 protected:
  // Kernels are numbered in the order in which they are added.
  void AddKind(const PrimitiveKind* kind, DTypeSet dtypes);
  // The number of the step's kernel, or the count of them if there is none.
  size_t NumberOf(const Step& step) const;

 private:
  std::string_view device_;
  absl::flat_hash_map<const PrimitiveKind*, size_t> numbers_;
  std::vector<DTypeSet> dtypes_;  // By number.
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_KERNEL_TABLE_H_
