// One kernel for each primitive. A kernel cuts the work into pieces that depend only on operands
// and tuning, and allocates nothing that grows with them: it asks for scratch memory instead.
#ifndef TENSORD_KERNELS_CPU_KERNELS_H_
#define TENSORD_KERNELS_CPU_KERNELS_H_

#include <optional>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "kernels/cpu/context.h"
#include "kernels/graph/binding.h"
#include "kernels/runtime/kernel_table.h"

namespace tensord::cpu {

// Returns void or, if it can fault, std::optional<Fault> with `step` unset.
template <typename P, typename Result = void>
using Kernel = Result (*)(const Context& context, const Step& step, const P& op);

// How much Context::scratch the step needs with up to `threads` threads, under any Tuning. Asked
// before every run, so it is quick.
template <typename P>
using ScratchRule = size_t (*)(const Step& step, const P& op, int threads);

class KernelSet : public KernelTable {
 public:
  KernelSet() : KernelTable("cpu") {}

  // kernels.Add<Reduce, RunReduce, ReduceScratch>(kAnyType).
  template <typename P, auto kKernel, auto... kScratch>
  void Add(DTypeSet dtypes) {
    AddKind(&kKindOf<P>, dtypes);
    Entry& entry = entries_.emplace_back();
    entry.run = [](const Context& context, const Step& step) -> std::optional<Fault> {
      if constexpr (std::is_convertible_v<decltype(kKernel), Kernel<P>>) {
        kKernel(context, step, *step.primitive.As<P>());
        return std::nullopt;
      } else {
        return kKernel(context, step, *step.primitive.As<P>());
      }
    };
    if constexpr (sizeof...(kScratch) != 0) {
      entry.scratch = [](const Step& step, int threads) -> size_t {
        return (kScratch(step, *step.primitive.As<P>(), threads), ...);
      };
    }
  }

  // Both take what has passed Check.
  std::optional<Fault> Run(const Context& context, const Step& step) const {
    return entries_[NumberOf(step)].run(context, step);
  }
  // The most that any of its steps needs.
  size_t ScratchBytes(const Binding& binding, int threads) const;

 private:
  struct Entry {
    std::optional<Fault> (*run)(const Context&, const Step&) = nullptr;
    size_t (*scratch)(const Step&, int) = nullptr;
  };

  std::vector<Entry> entries_;
};

const KernelSet& AllKernels();

// Each group's file adds its kernels.
void AddCheckKernels(KernelSet& kernels);
void AddContractionKernels(KernelSet& kernels);
void AddMapKernels(KernelSet& kernels);
void AddMovementKernels(KernelSet& kernels);
void AddRandomKernels(KernelSet& kernels);
void AddReductionKernels(KernelSet& kernels);
void AddRowKernels(KernelSet& kernels);
void AddSpatialKernels(KernelSet& kernels);

// Runs the steps in order, with scratch memory of its own. Returns OK, DescribeFault's status, the
// cancellation's or a lack of memory. Appends each step's time to `step_seconds`, unless null.
absl::Status RunSteps(const Context& context, const Binding& binding,
                      std::vector<float>* step_seconds = nullptr);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_KERNELS_H_
