// The table of cases on every vector target that this machine has.
#include "kernels/cpu/kernels.h"

#include <sys/mman.h>

#include <cstring>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/loops.h"
#include "kernels/tensor/host_memory.h"
#include "tests/kernels/cases.h"

namespace tensord::cpu {
namespace {

using testing::CheckCase;
using testing::HostCases;
using testing::KernelCase;
using testing::SlotBytes;

// Runs in buffers of the server's own, so that an aligned view is aligned in memory too.
absl::Status RunInBuffers(const Binding& binding, SlotBytes& slots, Tuning tuning,
                          Workers* workers) {
  std::vector<BufferPtr> buffers;
  std::vector<std::byte*> data;
  for (const std::vector<std::byte>& slot : slots) {
    buffers.push_back(AllocateHost(slot.size()).value());
    data.push_back(buffers.back()->data());
    memcpy(data.back(), slot.data(), slot.size());
  }
  absl::Status status = RunSteps({.slots = data, .tuning = tuning, .workers = workers}, binding);
  for (size_t i = 0; i < slots.size(); ++i) memcpy(slots[i].data(), data[i], slots[i].size());
  return status;
}

bool SameBits(const SlotBytes& a, const SlotBytes& b) {
  return std::ranges::equal(
      a, b, [](const auto& x, const auto& y) { return memcmp(x.data(), y.data(), x.size()) == 0; });
}

// Each case must agree with the scalar loops, and give the same bits on one thread as on three.
void CheckCases(bool large, Tuning tuning) {
  const auto workers = StartWorkers(3);
  int count = 0;
  for (const KernelCase& kernel_case : HostCases()) {
    if (kernel_case.large != large) continue;
    ++count;
    const absl::Status difference =
        CheckCase(kernel_case, [&](const Binding& binding, SlotBytes& slots) {
          SlotBytes alone = slots;
          absl::Status status = RunInBuffers(binding, slots, tuning, workers.get());
          EXPECT_EQ(RunInBuffers(binding, alone, tuning, nullptr), status) << kernel_case.name;
          EXPECT_TRUE(!status.ok() || SameBits(alone, slots)) << kernel_case.name;
          return status;
        });
    EXPECT_EQ(difference, absl::OkStatus());
  }
  EXPECT_GT(count, 0);
}

class KernelsTest : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_P(KernelsTest, UsesTheChosenTarget) {
  EXPECT_STREQ(BestMoveLoops().target, hwy::TargetName(GetParam()));
}

TEST_P(KernelsTest, SmallCases) { CheckCases(/*large=*/false, {}); }

TEST_P(KernelsTest, SmallCasesStreamed) { CheckCases(/*large=*/false, {.stream_bytes = 0}); }

TEST_P(KernelsTest, SmallCasesInTinyPieces) {
  CheckCases(/*large=*/false, {.piece_bytes = 192, .stream_bytes = 1024});
}

INSTANTIATE_TEST_SUITE_P(EveryTarget, KernelsTest,
                         ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

// What only large cases reach is the same code for every target.
TEST(BestTargetTest, LargeCases) { CheckCases(/*large=*/true, {.stream_bytes = 2 << 20}); }

KernelCase Named(std::string_view name) {
  return HostCases().at(std::ranges::find(HostCases(), name, &KernelCase::name) -
                        HostCases().begin());
}

TEST(CheckCaseTest, NoticesAnyChangedByte) {
  const KernelCase kernel_case = Named("affine/float32/size=7");
  const SlotBytes slots = kernel_case.make().slots;
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    for (size_t at = 0; at < slots[slot].size(); ++at) {
      const absl::Status difference =
          CheckCase(kernel_case, [&](const Binding& binding, SlotBytes& bytes) {
            absl::Status status = RunInBuffers(binding, bytes, {}, nullptr);
            bytes[slot][at] ^= std::byte{1};
            return status;
          });
      EXPECT_FALSE(difference.ok()) << "slot " << slot << ", byte " << at;
    }
  }
}

TEST(CheckCaseTest, ExpectsAFaultOfExactlyTheCasesNamedSo) {
  for (const KernelCase& kernel_case : HostCases()) {
    if (kernel_case.large) continue;
    const absl::Status difference = CheckCase(
        kernel_case, [](const Binding&, SlotBytes&) { return absl::UnknownError("not run"); });
    EXPECT_EQ(difference.message().ends_with("not {OK}"),
              kernel_case.name.find("fault=") == std::string::npos)
        << difference;
  }
}

TEST(CheckCaseTest, RefusesALongSumInPlainFloat32) {
  const absl::Status difference = CheckCase(
      Named("gather_reduce/float32/sum,one_vast_bag,ids=int32"),
      [](const Binding& binding, SlotBytes& slots) {
        absl::Status status = RunInBuffers(binding, slots, {}, nullptr);
        const auto at = [&](const View& view) { return &slots[view.slot][view.byte_offset()]; };
        const Step& step = binding.steps[0];
        const auto* w = reinterpret_cast<const float*>(at(step.inputs[0]));
        const auto* ids = reinterpret_cast<const int32_t*>(at(step.inputs[1]));
        const auto* offsets = reinterpret_cast<const int32_t*>(at(step.inputs[2]));
        float sum = 0;
        for (int i = offsets[1]; i < offsets[2]; ++i) sum += w[ids[i]];
        reinterpret_cast<float*>(at(step.outputs[0]))[1] = sum;
        return status;
      });
  EXPECT_NE(difference.message().find("element [1,0]"), std::string::npos) << difference;
}

// The input is 8 GiB of address space, of which only one page is ever written.
TEST(VastOperandTest, ReadsPastElement2To32) {
  constexpr int64_t kRows = (int64_t{1} << 31) - 1;
  constexpr int64_t kBytes = 4 * kRows;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "the system does not lend 8 GiB of address space";
  const absl::Cleanup unmap = [&] { munmap(memory, kBytes); };
  auto* vast = static_cast<std::byte*>(memory);
  using Four = std::array<uint8_t, 4>;
  const Four last = {1, 2, 3, 4};
  memcpy(vast + kBytes - 4, last.data(), 4);

  const auto view = [](int slot, DType dtype, const Shape& shape) {
    return View{.slot = slot, .dtype = dtype, .shape = shape, .strides = DenseStrides(shape)};
  };
  const auto run = [&](const Primitive& op, const std::vector<View>& inputs, void* indices,
                       const Shape& shape) {
    std::array<Four, 2> y = {};
    const std::array<std::byte*, 3> slots = {vast, static_cast<std::byte*>(indices),
                                             reinterpret_cast<std::byte*>(y.data())};
    Binding binding;
    binding.steps.push_back({.primitive = op,
                             .inputs = inputs,
                             .outputs = {view(2, DType::kUInt8, shape)},
                             .labels = std::vector<OperandLabel>(inputs.size())});
    EXPECT_EQ(RunSteps({.slots = slots}, binding), absl::OkStatus());
    return y[1];
  };
  const View table = view(0, DType::kUInt8, {kRows, 4});
  std::array<int32_t, 2> ids = {0, kRows - 1};
  EXPECT_EQ(run(GatherRows{}, {table, view(1, DType::kInt32, {2})}, ids.data(), {2, 4}), last);
  EXPECT_EQ(run(GatherReduce{}, {table, view(1, DType::kInt32, {2})}, ids.data(), {2, 4}), last);
  std::array<int64_t, 3> offsets = {0, kBytes - 4, kBytes};
  EXPECT_EQ(run(PadSegments{}, {view(0, DType::kUInt8, {kBytes}), view(1, DType::kInt64, {3})},
                offsets.data(), {2, 4}),
            last);
  const View ends = {.dtype = DType::kUInt8, .shape = {2, 4}, .strides = {kBytes - 4, 1}};
  EXPECT_EQ(run(StridedCopy{}, {ends}, nullptr, {2, 4}), last);
}

}  // namespace
}  // namespace tensord::cpu
