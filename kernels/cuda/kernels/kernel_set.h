// One launching function for each primitive.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_KERNEL_SET_H_
#define TENSORD_KERNELS_CUDA_KERNELS_KERNEL_SET_H_

#include <vector>

#include "kernels/cuda/kernels/launcher.h"
#include "kernels/runtime/kernel_table.h"

namespace tensord::cuda {

class KernelSet : public KernelTable {
 public:
  KernelSet() : KernelTable("cuda") {}

  // kernels.Add<Reduce, LaunchReduce, ReduceScratch>(kAnyType), with
  //   void LaunchReduce(const Reduce& op, const Launcher& launcher);
  //   size_t ReduceScratch(const Reduce& op, const Step& step);  // Optional.
  template <typename P, auto kLaunch, auto... kScratch>
  void Add(DTypeSet dtypes) {
    AddKind(&kKindOf<P>, dtypes);
    Entry& entry = entries_.emplace_back();
    entry.launch = [](const Launcher& launcher) {
      kLaunch(*launcher.step.primitive.As<P>(), launcher);
    };
    if constexpr (sizeof...(kScratch) != 0) {
      entry.scratch = [](const Step& step) -> size_t {
        return (kScratch(*step.primitive.As<P>(), step), ...);
      };
    }
  }

  // Both take a step that has passed Check.
  void Launch(const Launcher& launcher) const {
    entries_[NumberOf(launcher.step)].launch(launcher);
  }
  size_t ScratchBytes(const Step& step) const {
    const Entry& entry = entries_[NumberOf(step)];
    return entry.scratch != nullptr ? entry.scratch(step) : 0;
  }

 private:
  struct Entry {
    void (*launch)(const Launcher&) = nullptr;
    size_t (*scratch)(const Step&) = nullptr;
  };

  std::vector<Entry> entries_;
};

// Each group's file adds its kernels.
void AddAttentionKernels(KernelSet& kernels);
void AddCheckKernels(KernelSet& kernels);
void AddContractionKernels(KernelSet& kernels);
void AddMapKernels(KernelSet& kernels);
void AddMovementKernels(KernelSet& kernels);
void AddRandomKernels(KernelSet& kernels);
void AddReductionKernels(KernelSet& kernels);
void AddRowKernels(KernelSet& kernels);
void AddSpatialKernels(KernelSet& kernels);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_KERNEL_SET_H_
