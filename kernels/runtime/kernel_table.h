#ifndef TENSORD_KERNELS_RUNTIME_KERNEL_TABLE_H_
#define TENSORD_KERNELS_RUNTIME_KERNEL_TABLE_H_

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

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
  void AddKind(const PrimitiveKind* kind, DTypeSet dtypes) {
    guesses_[Hash(kind)] = static_cast<uint8_t>(kinds_.size());
    kinds_.emplace_back(kind, dtypes);
  }
  // The number of the step's kernel, or the count of them if there is none.
  size_t NumberOf(const Step& step) const {
    const PrimitiveKind* kind = step.primitive.kind();
    size_t i = guesses_[Hash(kind)];
    if (i < kinds_.size() && kinds_[i].first == kind) return i;
    i = 0;
    while (i < kinds_.size() && kinds_[i].first != kind) ++i;
    return i;
  }

 private:
  // Not one of Abseil's tables: the GPU's benchmark links the kernels without that library.
  static constexpr size_t kGuesses = 1024;
  static size_t Hash(const PrimitiveKind* kind) {
    return reinterpret_cast<uintptr_t>(kind) / sizeof(PrimitiveKind) % kGuesses;
  }

  std::string_view device_;
  std::array<uint8_t, kGuesses> guesses_ = {};
  std::vector<std::pair<const PrimitiveKind*, DTypeSet>> kinds_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_KERNEL_TABLE_H_
