#include "tests/emulation/test_gpu.h"

#include <algorithm>

#include "kernels/cuda/launch.h"

namespace tensord::testing {
namespace {

absl::Status NoRoom() { return absl::ResourceExhaustedError("the GPU has too little memory"); }

std::byte* Start(absl::Span<const GpuMemory> slots, const View& view) {
  return slots[view.slot].get() + view.byte_offset();
}

Fault ReadFault(TestGpu& gpu, const Binding& binding, absl::Span<const GpuMemory> slots,
                uint64_t key) {
  const bool in_ids = ((key >> cuda::kFaultPositionBits) & 1) != 0;
  Fault fault = {
      .step = static_cast<int>(key >> (cuda::kFaultPositionBits + 1)),
      .position = static_cast<int64_t>(key & ((uint64_t{1} << cuda::kFaultPositionBits) - 1))};
  const Step& step = binding.steps[fault.step];
  fault.input = FaultedInput(step, in_ids);
  const View& view = step.inputs[fault.input];
  const auto read = [&](int64_t i) -> int64_t {
    const size_t bytes = SizeOf(view.dtype);
    int64_t value = 0;
    gpu.Copy(&value, Start(slots, view) + i * bytes, bytes);
    return bytes == 4 ? static_cast<int32_t>(value) : value;
  };
  fault.value = read(fault.position);
  if (!in_ids && fault.position > 0) fault.previous = read(fault.position - 1);
  return fault;
}

}  // namespace

absl::Status RunOnGpu(TestGpu& gpu, const Binding& binding, absl::Span<const GpuMemory> slots,
                      uint32_t most_blocks) {
  uint64_t key = cuda::kNoFault;
  std::vector<GpuMemory> held = {gpu.Allocate(sizeof(key))};
  if (held[0] == nullptr) return NoRoom();
  const cuda::FaultSlot fault = {reinterpret_cast<uint64_t*>(held[0].get()), gpu.MappedWord()};
  gpu.Copy(fault.key, &key, sizeof(key));
  *fault.raised = 0;

  int index = 0;
  for (const Step& step : binding.steps) {
    std::vector<const std::byte*> inputs(step.inputs.size());
    std::vector<std::byte*> outputs(step.outputs.size());
    const auto start = [&](const View& view) { return Start(slots, view); };
    std::ranges::transform(step.inputs, inputs.begin(), start);
    std::ranges::transform(step.outputs, outputs.begin(), start);
    cuda::StepContext context = {index++, inputs, outputs, nullptr, fault, gpu.multiprocessors()};
    if (const size_t bytes = cuda::ScratchBytes(step); bytes > 0) {
      context.scratch = held.emplace_back(gpu.Allocate(bytes)).get();
      if (context.scratch == nullptr) return NoRoom();
      gpu.Fill(context.scratch, 0x7b, bytes);
    }
    cuda::ForEachLaunch(step, context, [&](cuda::KernelLaunch launch) {
      launch.grid_x = std::min(launch.grid_x, most_blocks);
      gpu.Launch(launch);
    });
  }
  gpu.Copy(&key, fault.key, sizeof(key));
  if (absl::Status status = gpu.Finish(); !status.ok()) return status;
  if (*fault.raised != (key == cuda::kNoFault ? 0 : 1)) {
    return absl::InternalError("the fault's flag disagrees with its key");
  }
  if (key == cuda::kNoFault) return absl::OkStatus();
  return DescribeFault(binding, ReadFault(gpu, binding, slots, key));
}

RunSteps StepsOn(TestGpu& gpu, uint32_t most_blocks) {
  return [&gpu, most_blocks](const Binding& binding, SlotBytes& bytes) {
    std::vector<GpuMemory> slots;
    for (const std::vector<std::byte>& slot : bytes) {
      if (slots.emplace_back(gpu.Allocate(slot.size())) == nullptr) return NoRoom();
      gpu.Copy(slots.back().get(), slot.data(), slot.size());
    }
    absl::Status status = RunOnGpu(gpu, binding, slots, most_blocks);
    for (size_t i = 0; i < slots.size(); ++i) {
      gpu.Copy(bytes[i].data(), slots[i].get(), bytes[i].size());
    }
    status.Update(gpu.Finish());
    return status;
  };
}

}  // namespace tensord::testing
