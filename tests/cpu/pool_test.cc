#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>
#include <vector>

#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/notification.h"
#include "gtest/gtest.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/fair_queue.h"
#include "kernels/cpu/pool.h"
#include "kernels/cpu/thread_limit.h"

namespace tensord::cpu {
namespace {

// Only a failing test waits this long.
constexpr absl::Duration kPatience = absl::Seconds(60);

template <typename Condition>
bool Eventually(Condition condition) {
  const absl::Time deadline = absl::Now() + kPatience;
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Microseconds(200));
  }
  return true;
}

TEST(PoolTest, StartsTasksInOrderElsewhereAndFinishesThemAtItsEnd) {
  std::vector<int> order;
  {
    const auto pool = StartWorkers(1);
    for (int i = 0; i < 500; ++i) {
      pool->Post([&order, i, caller = std::this_thread::get_id()] {
        EXPECT_NE(std::this_thread::get_id(), caller);
        order.push_back(i);
      });
    }
  }
  EXPECT_EQ(order.size(), 500);
  EXPECT_TRUE(std::ranges::is_sorted(order));
}

TEST(PoolTest, MissesNoTaskWhileItsThreadsFallAsleep) {
  const auto pool = StartWorkers(2);
  for (int i = 0; i < 400; ++i) {
    absl::Notification ran;
    pool->Post([&] { ran.Notify(); });
    ASSERT_TRUE(ran.WaitForNotificationWithTimeout(kPatience));
    const absl::Time until = absl::Now() + absl::Microseconds(i % 100);
    while (absl::Now() < until) {
    }
  }
}

TEST(PoolTest, RunsEachPieceOnceForManyCallersAtOnce) {
  for (const int threads : {1, 2, 5, 40}) {
    const auto pool = StartWorkers(threads);
    const auto call = [&] {
      for (const int count : {0, 1, 2, 3, 7, 33, 1000}) {
        std::vector<int> calls(count);
        pool->ParallelFor(count, [&](int64_t i) { ++calls[i]; });
        EXPECT_EQ(calls, std::vector<int>(count, 1));
      }
    };
    absl::BlockingCounter callers(20);
    for (int i = 0; i < 20; ++i) {
      pool->Post([&] {
        pool->ParallelFor(2, [&](int64_t) { call(); });
        callers.DecrementCount();
      });
    }
    call();
    callers.Wait();
  }
}

TEST(PoolTest, UsesAsManyThreadsAsItsSizeAndNoMore) {
  constexpr int kThreads = 6;
  const auto pool = StartWorkers(kThreads);
  std::atomic<int> started = 0;
  std::atomic<int> running = 0;
  pool->ParallelFor(100, [&](int64_t) {
    EXPECT_LE(++running, kThreads);
    ++started;
    EXPECT_TRUE(Eventually([&] { return started >= kThreads; }));
    absl::SleepFor(absl::Microseconds(300));
    --running;
  });
}

TEST(PoolTest, AHelperTurnsToATaskAtItsNextPiece) {
  std::atomic<int> started = 0;
  std::atomic<int> started_before_task = 0;
  absl::Notification posted;
  const auto pool = StartWorkers(2);
  pool->Post([&] {
    const auto owner = std::this_thread::get_id();
    pool->ParallelFor(50, [&](int64_t) {
      ++started;
      posted.WaitForNotification();
      if (std::this_thread::get_id() != owner) return;
      EXPECT_TRUE(Eventually([&] { return started_before_task != 0; }));
    });
  });
  EXPECT_TRUE(Eventually([&] { return started == 2; }));
  pool->Post([&] { started_before_task = started.load(); });
  posted.Notify();
  EXPECT_TRUE(Eventually([&] { return started == 50; }));
  EXPECT_EQ(started_before_task, 2);
}

TEST(PoolTest, LongTasksGiveWayAndNoMoreRunAtOnceThanItsSize) {
  constexpr int kClients = 7;
  std::atomic<int> started = 0;
  std::atomic<int> running = 0;
  absl::BlockingCounter ended(kClients);
  const auto pool = StartWorkers(2, absl::Microseconds(100));
  for (int client = kClients; client-- > 0;) {
    WorkFor(client);
    pool->Post([&] {
      ++started;
      EXPECT_TRUE(Eventually([&] {
        GiveWay();
        EXPECT_LE(++running, 2);
        absl::SleepFor(absl::Microseconds(50));
        --running;
        return started == kClients;
      }));
      ended.DecrementCount();
    });
  }
  ended.Wait();
}

TEST(FairQueueTest, ClientsGetEqualTimeWhateverTheirTasks) {
  FairQueue queue;
  for (int i = 0; i < 1000; ++i) {
    queue.Add(1, i % kWorkClasses, [] {});
    queue.Add(2, 0, [] {});
  }
  std::map<uint64_t, int> milliseconds;
  while (milliseconds[1] + milliseconds[2] < 1000) {
    FairQueue::Flow& flow = *queue.Next(/*begin_heavy=*/true);
    const int taken = flow.client->id == 1 ? 20 : 1;
    milliseconds[flow.client->id] += taken;
    flow.tasks.pop_front();
    queue.Charge(flow, std::chrono::milliseconds(taken));
    queue.Finish(flow);
  }
  EXPECT_NEAR(milliseconds[1], milliseconds[2], 20);
}

int SleepingWorkers() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string stat;
    std::getline(std::ifstream(task.path() / "stat"), stat);
    if (stat.find("(tensord-worker) S") != std::string::npos) ++count;
  }
  return count;
}

TEST(PoolTest, IdleThreadsSleep) {
  const auto pool = StartWorkers(3);
  pool->ParallelFor(30, [](int64_t) { absl::SleepFor(absl::Microseconds(200)); });
  EXPECT_TRUE(Eventually([] { return SleepingWorkers() == 3; }));
}

std::optional<int> QuotaOf(const std::string& groups,
                           const std::map<std::string, std::string>& files) {
  std::string root = ::testing::TempDir() + "cgroupXXXXXX";
  EXPECT_NE(mkdtemp(root.data()), nullptr);
  const auto write = [&](const std::filesystem::path& path, const std::string& text) {
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  };
  write(root + "/proc/self/cgroup", groups);
  const std::filesystem::path mount = root + "/sys/fs/cgroup";
  for (const auto& [name, text] : files) write(mount / name, text);
  const std::optional<int> quota = CgroupProcessors(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(ThreadLimitTest, ReadsCgroupV2) {
  EXPECT_EQ(QuotaOf("0::/", {{"cpu.max", "250000 100000"}}), 3);
  EXPECT_EQ(QuotaOf("0::/", {{"cpu.max", "1000 100000"}}), 1);
  EXPECT_EQ(QuotaOf("0::/", {{"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(QuotaOf("0::/a/b:c", {{"a/b:c/cpu.max", "800 100"}, {"a/cpu.max", "400 100"}}), 4);
  EXPECT_EQ(QuotaOf("0::/a/b:c", {{"a/b:c/cpu.max", "200 100"}, {"a/cpu.max", "400 100"}}), 2);
}

TEST(ThreadLimitTest, ReadsCgroupV1) {
  const std::string groups = "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n0::/";
  const auto with_quota = [&](const char* quota) {
    return QuotaOf(groups, {{"cpu,cpuacct/cpu.cfs_quota_us", quota},
                            {"cpu,cpuacct/cpu.cfs_period_us", "100000"}});
  };
  EXPECT_EQ(with_quota("200000"), 2);
  EXPECT_EQ(with_quota("-1"), std::nullopt);
}

TEST(ThreadLimitTest, IgnoresWhatItCannotRead) {
  EXPECT_EQ(QuotaOf("", {}), std::nullopt);
  EXPECT_EQ(QuotaOf("nonsense\n0::", {{"cpu.max", "5 0"}}), std::nullopt);
}

TEST(ThreadLimitTest, FollowsTheAffinityMask) {
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(AvailableThreads(), 1);
  }).join();
}

}  // namespace
}  // namespace tensord::cpu
