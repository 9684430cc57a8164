// The emulation runs sound kernels as a GPU does, and catches unsound ones.
#include "tests/emulation/grid.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <thread>
#include <vector>

#include "kernels/cuda/kernels/tiles.cuh"

namespace tensord::cuda {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

constexpr uint32_t kThreads = 64;

template <auto kKernel>
absl::Status RunOn(std::vector<int>& data, uint64_t seed = 1) {
  int* const pointer = data.data();
  return emulation::RunKernel({.name = "test",
                               .function = Entry<kKernel>(),
                               .grid_x = static_cast<uint32_t>(data.size() / kThreads),
                               .block = kThreads,
                               .parameters = static_cast<const void*>(&pointer),
                               .parameter_bytes = sizeof(pointer)},
                              seed);
}

template <auto kKernel>
std::vector<int> Result(uint64_t seed = 1) {
  std::vector<int> data(6 * kThreads);
  std::iota(data.begin(), data.end(), 0);
  EXPECT_EQ(RunOn<kKernel>(data, seed), absl::OkStatus());
  return data;
}

template <auto kKernel>
std::string Failure() {
  std::vector<int> data(kThreads);
  return RunOn<kKernel>(data).ToString();
}

template <bool kSynchronised>
__global__ void ReverseBlocks(int* data) {
  auto& tile = Shared<Pack<int, kThreads>>();
  tile.lanes[threadIdx.x] = data[ThreadInGrid()];
  if (kSynchronised) __syncthreads();
  data[ThreadInGrid()] = tile.lanes[kThreads - 1 - threadIdx.x];
}

bool IsReversed(const std::vector<int>& data) {
  for (size_t i = 0; i < data.size(); ++i) {
    if (data[i] != static_cast<int>(i ^ (kThreads - 1))) return false;
  }
  return true;
}

TEST(GridTest, BarrierOrdersSharedMemory) {
  for (int seed = 0; seed < 20; ++seed) EXPECT_TRUE(IsReversed(Result<ReverseBlocks<true>>(seed)));
}

TEST(GridTest, MissingBarrierGivesAWrongResult) {
  for (int seed = 0; seed < 20; ++seed) {
    EXPECT_FALSE(IsReversed(Result<ReverseBlocks<false>>(seed)));
  }
}

TEST(GridTest, SeveralThreadsRunKernelsAtOnce) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      for (int i = 0; i < 50; ++i) EXPECT_TRUE(IsReversed(Result<ReverseBlocks<true>>(i)));
    });
  }
}

__global__ void NumberInTurn(int* data) {
  static thread_local int turn = 0;
  data[ThreadInGrid()] = turn++ % ThreadsInGrid();
}

TEST(GridTest, SeedDecidesTheOrderOfBlocksAndThreads) {
  const std::vector<int> turns = Result<NumberInTurn>(1);
  EXPECT_EQ(turns, Result<NumberInTurn>(1));
  EXPECT_FALSE(std::is_sorted(turns.begin(), turns.begin() + kThreads));
  int first_block_ran_first = 0;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    first_block_ran_first += Result<NumberInTurn>(seed)[0] < int{kThreads} ? 1 : 0;
  }
  EXPECT_LT(first_block_ran_first, 10);
}

__global__ void SumWarps(int* data) {
  int sum = data[ThreadInGrid()];
  for (uint32_t flip = 16; flip > 0; flip /= 2) sum += __shfl_xor_sync(~0U, sum, flip);
  data[ThreadInGrid()] = sum;
}

__global__ void SpreadInHalfWarps(int* data) {
  const uint32_t mask = threadIdx.x % 32 < 16 ? 0xffffU : 0xffff0000U;
  data[ThreadInGrid()] = __shfl_sync(mask, data[ThreadInGrid()], 3, 16);
}

TEST(GridTest, ShufflesExchangeValues) {
  const std::vector<int> sums = Result<SumWarps>();
  const std::vector<int> spread = Result<SpreadInHalfWarps>();
  for (int i = 0; i < static_cast<int>(sums.size()); ++i) {
    ASSERT_EQ(sums[i], i / 32 * 32 * 32 + 31 * 32 / 2) << i;
    ASSERT_EQ(spread[i], i / 16 * 16 + 3) << i;
  }
}

__global__ void ShiftInQuarterWarps(int* data) {
  const double own = data[ThreadInGrid()];
  data[ThreadInGrid()] =
      static_cast<int>(1000 * __shfl_up_sync(~0U, own, 3, 8) + __shfl_down_sync(~0U, own, 2, 8));
}

TEST(GridTest, ShiftsStopAtTheEndsOfAGroup) {
  const std::vector<int> shifted = Result<ShiftInQuarterWarps>();
  for (int i = 0; i < static_cast<int>(shifted.size()); ++i) {
    ASSERT_EQ(shifted[i], 1000 * (i % 8 < 3 ? i : i - 3) + (i % 8 < 6 ? i + 2 : i)) << i;
  }
}

__global__ void Ballot(int* data) {
  data[ThreadInGrid()] = static_cast<int>(__ballot_sync(~0U, threadIdx.x % 4 == 1));
}

__global__ void Match(int* data) {
  data[ThreadInGrid()] =
      static_cast<int>(__match_any_sync(~0U, threadIdx.x % 8) >> threadIdx.x % 8);
}

__global__ void Count(int* data) { data[ThreadInGrid()] = __syncthreads_count(threadIdx.x < 41); }

TEST(GridTest, VotesTellWhoAndHowMany) {
  EXPECT_THAT(Result<Ballot>(), Each(0x22222222));
  EXPECT_THAT(Result<Match>(), Each(0x01010101));
  EXPECT_THAT(Result<Count>(), Each(41));
}

__global__ void Vote(int* data) {
  data[ThreadInGrid()] = 10 * __syncthreads_or(threadIdx.x == 7);
  data[ThreadInGrid()] += __syncthreads_or(false);
}

TEST(GridTest, BarrierCollectsVotes) { EXPECT_THAT(Result<Vote>(), Each(10)); }

__global__ void LeaveBeforeBarrier(int* /*data*/) {
  if (threadIdx.x != 5) __syncthreads();
}

__global__ void WaitAtTwoBarriers(int* /*data*/) {
  if (threadIdx.x < 32) {
    __syncthreads();
  } else {
    __syncthreads();
  }
}

__global__ void LeaveBeforeShuffle(int* /*data*/) {
  if (threadIdx.x != 5) __syncwarp();
}

__global__ void ShuffleOutsideMask(int* /*data*/) { __syncwarp(1); }

TEST(GridTest, ReportsDivergenceAndGoesOn) {
  EXPECT_THAT(Failure<LeaveBeforeBarrier>(), HasSubstr("divergent barrier: thread 0 waits"));
  EXPECT_THAT(Failure<WaitAtTwoBarriers>(), HasSubstr("divergent barrier: threads wait both"));
  EXPECT_THAT(Failure<LeaveBeforeShuffle>(), HasSubstr("divergent shuffle"));
  EXPECT_THAT(Failure<ShuffleOutsideMask>(), HasSubstr("outside its mask"));
  EXPECT_TRUE(IsReversed(Result<ReverseBlocks<true>>()));
}

__global__ void LoadMisaligned(int* data) { Load(reinterpret_cast<Word<16>*>(data + 1)); }
__global__ void StoreMisaligned(int* data) { Store(reinterpret_cast<Word<8>*>(data + 1), {}); }

TEST(GridTest, ReportsMisalignedAccesses) {
  EXPECT_THAT(Failure<LoadMisaligned>(), HasSubstr("misaligned access of 16 bytes"));
  EXPECT_THAT(Failure<StoreMisaligned>(), HasSubstr("misaligned access of 8 bytes"));
}

__global__ void ShareTooMuch(int* /*data*/) { Shared<Pack<char, 49153>>(); }
__global__ void TakeMore(Word<16> /*parameters*/) {}

TEST(GridTest, EnforcesLaunchLimits) {
  EXPECT_THAT(Failure<ShareTooMuch>(), HasSubstr("49153 bytes of shared memory"));
  EXPECT_THAT(Failure<TakeMore>(), HasSubstr("takes 16 bytes of parameters, not 8"));
  const Word<16> word = {};
  const auto run = [&](uint32_t x, uint32_t y, uint32_t block, size_t bytes) {
    return emulation::RunKernel({"test", Entry<TakeMore>(), x, y, block, &word, bytes}, 1)
        .ToString();
  };
  EXPECT_EQ(run(1, 1, 1024, 16), "OK");
  EXPECT_THAT(run(1, 1, 1025, 16), HasSubstr("block is 1025"));
  EXPECT_THAT(run(0, 1, 1, 16), HasSubstr("grid_x is 0"));
  EXPECT_THAT(run(1U << 31, 1, 1, 16), HasSubstr("grid_x is 2147483648"));
  EXPECT_THAT(run(1, 65536, 1, 16), HasSubstr("grid_y is 65536"));
  EXPECT_THAT(run(1, 1, 1, 32765), HasSubstr("parameter_bytes is 32765"));
}

#ifdef __SANITIZE_ADDRESS__
__global__ void WritePastTheEnd(int* data) { Store(data + threadIdx.x + 1, 0); }
__global__ void WritePastSharedMemory(int* /*data*/) { (&Shared<int>())[threadIdx.x % 2] = 0; }

TEST(GridDeathTest, AddressSanitizerSeesWritesPastTheEnd) {
  EXPECT_DEATH(Failure<WritePastTheEnd>(), "heap-buffer-overflow");
  EXPECT_DEATH(Failure<WritePastSharedMemory>(), "heap-buffer-overflow");
}
#endif

}  // namespace
}  // namespace tensord::cuda
