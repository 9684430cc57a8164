// The CUDA kernels under emulation.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "absl/strings/match.h"
#include "kernels/cuda/kernels/copy_parameters.h"
#include "kernels/cuda/kernels/launcher.h"
#include "kernels/cuda/kernels/tiles.cuh"
#include "tests/emulation/huge_cases.h"
#include "tests/emulation/test_gpu.h"

namespace tensord::testing {
namespace {

using ::testing::ElementsAre;

View Dense(int slot, DType dtype, const Shape& shape) {
  return {slot, dtype, shape, DenseStrides(shape)};
}

template <typename T>
std::vector<std::byte> Bytes(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const std::byte*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

std::vector<std::string> Launches(const Step& step) {
  const std::vector<std::byte*> addresses(std::max(step.inputs.size(), step.outputs.size()));
  std::vector<std::byte> scratch(cuda::ScratchBytes(step));
  std::vector<std::string> names;
  cuda::ForEachLaunch(step, {.inputs = addresses, .outputs = addresses, .scratch = scratch.data()},
                      [&](const cuda::KernelLaunch& launch) { names.emplace_back(launch.name); });
  return names;
}

class KernelsTest : public ::testing::Test {
 protected:
  std::unique_ptr<TestGpu> gpu = std::move(OpenTestGpus()->front());
};

TEST_F(KernelsTest, PassTheTableOfCases) {
  ASSERT_FALSE(KernelCases().empty());
  for (const KernelCase& kernel_case : KernelCases()) {
#ifdef __SANITIZE_ADDRESS__
    // Tens of millions of switches between fibers: these run in the build without a sanitizer.
    if (absl::StrContains(kernel_case.name, "one_vast_bag") ||
        absl::StrContains(kernel_case.name, "a_million_empty_bags")) {
      continue;
    }
#endif
    // With few blocks the kernels loop, and a large case starts far fewer fibers.
    const uint32_t most_blocks = kernel_case.large ? 3 : kAnyGrid;
    EXPECT_EQ(CheckCase(kernel_case, StepsOn(*gpu, most_blocks)), absl::OkStatus())
        << kernel_case.name;
  }
}

TEST_F(KernelsTest, PassTheHugeCasesInMiniature) {
  for (const HugeCase& huge : HugeCases())
    EXPECT_EQ(huge.check(*gpu), absl::OkStatus()) << huge.name;
}

TEST_F(KernelsTest, TableCatchesAWritePastTheEnd) {
  const auto kernel_case = std::ranges::find_if(KernelCases(), [](const KernelCase& other) {
    return absl::StartsWith(other.name, "affine/float32") && !other.large &&
           other.make().binding->steps[0].outputs[0].size() > 0;
  });
  ASSERT_NE(kernel_case, KernelCases().end());
  const RunSteps one_too_many = [&](Binding binding, SlotBytes& slots) {
    Step& step = binding.steps[0];
    for (View* view : {step.inputs.data(), step.outputs.data()}) {
      view->shape = {view->size() + 1};
    }
    return StepsOn(*gpu)(binding, slots);
  };
  EXPECT_EQ(CheckCase(*kernel_case, StepsOn(*gpu)), absl::OkStatus());
  EXPECT_NE(CheckCase(*kernel_case, one_too_many), absl::OkStatus());
}

TEST_F(KernelsTest, CatchAKernelThatCouldStartTooEarly) {
  void (*idle)(const void*) = [](const void* /*parameters*/) {};
  const int parameters = 0;
  gpu->Launch({.name = "idle",
               .function = reinterpret_cast<const void*>(idle),
               .block = 32,
               .parameters = &parameters,
               .parameter_bytes = sizeof(parameters)});
  EXPECT_EQ(gpu->Finish(), absl::InternalError("idle: a thread did not wait for earlier kernels"));
}

// Bags on both sides of the length at which they are cut into pieces, at every phase.
TEST_F(KernelsTest, LongBagsAreExactInAnyOrderOfThreads) {
  constexpr int64_t kRows = 50, kWidth = 70, kPadding = 7;
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  std::vector<float> table(kRows * kWidth);
  for (float& x : table) x = static_cast<float>(random() % 200) - 100;
  std::vector<int64_t> offsets = {0};
  for (const int length : {128, 129, 127, 0, 256, 1, 257, 5000, 0, 130, 255, 3, 20000, 129}) {
    offsets.push_back(offsets.back() + length);
  }
  const int64_t bags = std::ssize(offsets) - 1;
  std::vector<int64_t> ids(offsets.back());
  for (int64_t& id : ids) id = static_cast<int64_t>(random() % kRows);
  std::vector<float> sums(bags * kWidth);
  for (int64_t i = 0; i < bags * kWidth; ++i) {
    for (int64_t at = offsets[i / kWidth]; at < offsets[i / kWidth + 1]; ++at) {
      if (ids[at] != kPadding) sums[i] += table[ids[at] * kWidth + i % kWidth];
    }
  }
  const Step step = {
      GatherReduce{.padding = {true, kPadding}, .has_offsets = true},
      {Dense(0, DType::kFloat32, {kRows, kWidth}), Dense(1, DType::kInt64, {offsets.back()}),
       Dense(2, DType::kInt64, {bags + 1})},
      {Dense(3, DType::kFloat32, {bags, kWidth})}};
  EXPECT_THAT(Launches(step), ElementsAre("gather_reduce", "join_pieces"));
  for (const uint32_t most_blocks : {1U, kAnyGrid}) {
    SlotBytes slots = {Bytes(table), Bytes(ids), Bytes(offsets),
                       Bytes(std::vector<float>(sums.size(), 0.5F))};
    ASSERT_EQ(StepsOn(*gpu, most_blocks)({.steps = {step}}, slots), absl::OkStatus());
    EXPECT_TRUE(slots[3] == Bytes(sums));
  }
}

Step SplitColumns(int64_t rows, int parts) {
  Step step = {StridedCopy{}};
  for (int i = 0; i < parts; ++i) {
    step.inputs.push_back({0, DType::kUInt8, {rows, 1}, {parts, 1}, i});
    step.outputs.push_back({1, DType::kUInt8, {rows, 1}, {1, 1}, i * rows});
  }
  return step;
}

TEST_F(KernelsTest, SplitTakesOneLaunchForHundredsOfParts) {
  EXPECT_THAT(Launches(SplitColumns(9, 3)), ElementsAre("copy_rows"));
  EXPECT_THAT(Launches(SplitColumns(9, cuda::kManyParts)), ElementsAre("copy_rows"));
}

TEST_F(KernelsTest, SplitWorksInManyLaunchesAndInManyBands) {
  for (const auto& [rows, parts] : {std::pair{2, 65536}, {120001, 5}}) {
    std::vector<uint8_t> x(static_cast<size_t>(rows) * parts);
    std::vector<uint8_t> y(x.size());
    for (size_t i = 0; i < x.size(); ++i) x[i] = y[i % parts * rows + i / parts] = i % 251 + 1;
    SlotBytes slots = {Bytes(x), std::vector<std::byte>(x.size())};
    ASSERT_EQ(StepsOn(*gpu, 2)({.steps = {SplitColumns(rows, parts)}}, slots), absl::OkStatus());
    EXPECT_TRUE(slots[1] == Bytes(y)) << parts;
  }
}

TEST(DivisorTest, DividesEveryMagnitudeExactly) {
  std::mt19937_64 random(3);  // NOLINT(bugprone-random-generator-seed)
  const auto draw = [&] { return static_cast<int64_t>(random() >> (1 + random() % 63)); };
  for (int i = 0; i < 100000; ++i) {
    const int64_t by = std::max<int64_t>(1, i < 63 ? int64_t{1} << i : draw());
    const int64_t multiple = std::max(by, draw() / by * by);
    for (const int64_t number : {draw(), multiple, multiple - 1, INT64_MAX}) {
      ASSERT_EQ(cuda::Divide(number, cuda::MakeDivisor(by)), number / by) << number << "/" << by;
    }
  }
}

}  // namespace
}  // namespace tensord::testing
