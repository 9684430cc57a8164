#include "server/shared/racing.h"

#include <algorithm>
#include <array>

namespace tensord {
namespace {

// These move or convert elements without looking at them.
constexpr auto kBlind = std::to_array<std::string_view>({"convert", "join", "strided_copy"});
// In the CPU's kernels for these, no address, loop bound or trap follows from a float. Their
// integers may be indices or divisors, which are checked once and then trusted.
constexpr auto kBlindToFloats = std::to_array<std::string_view>(
    {"affine", "gather", "gather_reduce", "gather_rows", "map", "matmul", "move_segments",
     "normalize", "packed_matmul", "pad_segments", "reduce", "segment_reduce", "softmax"});

bool Tolerates(const Step& step, const View& view) {
  const std::string_view name = step.primitive.name();
  return (view.dtype != DType::kBool && std::ranges::count(kBlind, name) != 0) ||
         (kFloatTypes.contains(view.dtype) && std::ranges::count(kBlindToFloats, name) != 0);
}

}  // namespace

std::vector<bool> SlotsThatMayRace(const Binding& binding) {
  struct Uses {
    int reads = 0;
    int writes = 0;
    int outputs = 0;
    bool tolerated = true;
  };
  std::vector<Uses> uses(binding.slots.size());
  for (const Step& step : binding.steps) {
    for (const View& view : step.inputs) {
      ++uses[view.slot].reads;
      uses[view.slot].tolerated &= Tolerates(step, view);
    }
    for (const View& view : step.outputs) {
      ++uses[view.slot].writes;
      uses[view.slot].tolerated &= Tolerates(step, view);
    }
  }
  for (const View& view : binding.outputs) {
    ++uses[view.slot].outputs;
    uses[view.slot].tolerated &= view.offset == 0 && view.bytes() == binding.slots[view.slot].bytes;
  }
  std::vector<bool> may(uses.size());
  for (int slot = 0; slot < std::ssize(uses); ++slot) {
    const auto [reads, writes, outputs, tolerated] = uses[slot];
    may[slot] =
        tolerated && (slot < binding.num_inputs ? writes == 0 && outputs == 0
                                                : reads == 0 && writes == 1 && outputs == 1);
  }
  return may;
}

}  // namespace tensord
