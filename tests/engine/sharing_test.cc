// How runs share memory, names and copies.
#include <deque>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/tensor/host_memory.h"
#include "server/schedule/admission.h"
#include "server/schedule/fair_count.h"
#include "server/schedule/workload.h"
#include "server/store/resident.h"
#include "server/store/turns.h"

namespace tensord {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr size_t kMiB = 1 << 20;

// Runs tasks only when told to.
class ManualWorkers final : public Workers {
 public:
  int size() const override { return 1; }
  void Post(absl::AnyInvocable<void() &&> task) override { tasks_.push_back(std::move(task)); }
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> piece) override {
    for (int64_t i = 0; i < count; ++i) piece(i);
  }
  void RunAll() {
    for (; !tasks_.empty(); tasks_.pop_front()) std::move(tasks_.front())();
  }

 private:
  std::deque<absl::AnyInvocable<void() &&>> tasks_;
};

// Of 160 MiB, 10 are the small requests' share, and one of up to 1 MiB is small.
class AdmissionTest : public ::testing::Test {
 protected:
  using Answer = std::optional<absl::StatusOr<Reservation>>;

  Answer& Ask(size_t bytes, const Cancellation* cancellation = nullptr, size_t held = 0) {
    Answer& answer = answers_.emplace_back();
    admission_.Admit({bytes, held, cancellation},
                     [&answer](absl::StatusOr<Reservation> given) { answer = std::move(given); });
    return answer;
  }
  Answer& AskAs(const Caller& caller, size_t bytes) {
    Answer& answer = answers_.emplace_back();
    admission_.Admit({.bytes = bytes, .caller = &caller},
                     [&answer](absl::StatusOr<Reservation> given) { answer = std::move(given); });
    return answer;
  }
  bool Granted(const Answer& answer) {
    workers_.RunAll();
    return answer && answer->ok();
  }

  // Giving memory back admits those that still wait, which must give theirs back too.
  void TearDown() override {
    do {
      workers_.RunAll();
      for (Answer& answer : answers_) answer.reset();
    } while (admission_.used() != 0);
  }

  const Caller greedy_{.cancellation = Cancellation(), .client = 1};
  const Caller modest_{.cancellation = Cancellation(), .client = 2};
  ManualWorkers workers_;
  Admission admission_{160 * kMiB, absl::Hours(1), workers_};
  std::deque<Answer> answers_;
};

TEST_F(AdmissionTest, WhatCouldNeverFitIsRefusedAtOnceAndNamesTheFlag) {
  for (const size_t bytes : {150 * kMiB + 1, SIZE_MAX}) {
    const absl::Status status = Ask(bytes).value().status();
    EXPECT_TRUE(absl::IsResourceExhausted(status));
    EXPECT_THAT(status.message(), HasSubstr("--max-memory"));
  }
  EXPECT_TRUE(Granted(Ask(150 * kMiB)));
}

TEST_F(AdmissionTest, LargeRequestsWaitInOrder) {
  Answer& first = Ask(100 * kMiB);
  const Answer& second = Ask(100 * kMiB);
  const Answer& third = Ask(10 * kMiB);
  EXPECT_FALSE(Granted(second) || Granted(third));
  first.reset();
  EXPECT_TRUE(Granted(second) && Granted(third));
  EXPECT_EQ(admission_.used(), 110 * kMiB);
}

TEST_F(AdmissionTest, SmallRequestsPassAWaitingLargeOneButOnlyWithinTheirShare) {
  Answer& running = Ask(20 * kMiB);
  const Answer& large = Ask(150 * kMiB);
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(Granted(Ask(kMiB)));
  EXPECT_FALSE(Granted(Ask(kMiB)));
  running.reset();
  EXPECT_TRUE(Granted(large));
  EXPECT_EQ(admission_.used(), 160 * kMiB);
}

TEST_F(AdmissionTest, ACancelledWaiterLeavesAndUnblocksThoseBehindIt) {
  Cancellation cancellation;
  Ask(100 * kMiB);
  const Answer& cancelled = Ask(100 * kMiB, &cancellation);
  const Answer& behind = Ask(10 * kMiB);
  cancellation.Cancel();
  admission_.DropStopped();
  EXPECT_TRUE(Granted(behind));
  EXPECT_TRUE(absl::IsCancelled(cancelled.value().status()));
}

TEST_F(AdmissionTest, TheQueueIsBoundedByTheMessagesThatItHolds) {
  Cancellation cancellation;
  Ask(150 * kMiB);
  EXPECT_FALSE(Ask(50 * kMiB, &cancellation, 50 * kMiB).has_value());
  EXPECT_EQ(ErrorReason(Ask(50 * kMiB, &cancellation, 50 * kMiB).value().status()), "OVERLOADED");
  cancellation.Cancel();
  admission_.DropStopped();
  workers_.RunAll();
}

TEST_F(AdmissionTest, AWaiterThatResidentTensorsCrowdOutIsRefused) {
  BufferPtr buffer = AllocateHost(1).value();
  buffer->set_charge(std::move(Ask(100 * kMiB).value().value()));
  const Answer& waiter = Ask(100 * kMiB);
  ASSERT_TRUE(admission_.MakeResident(*buffer).ok());
  workers_.RunAll();
  EXPECT_TRUE(absl::IsResourceExhausted(waiter.value().status()));
  buffer.reset();
  EXPECT_EQ(admission_.used(), 0);
}

TEST_F(AdmissionTest, TheClientThatHoldsLeastGoesFirst) {
  Answer& first = AskAs(greedy_, 50 * kMiB);
  AskAs(greedy_, 100 * kMiB);
  const Answer& flood = AskAs(greedy_, 50 * kMiB);
  const Answer& late = AskAs(modest_, 50 * kMiB);
  admission_.DropStopped();
  EXPECT_TRUE(admission_.Crowds(greedy_));
  EXPECT_FALSE(admission_.Crowds(modest_));
  first.reset();
  EXPECT_TRUE(Granted(late));
  EXPECT_FALSE(Granted(flood));
}

TEST_F(AdmissionTest, AFloodOfSmallRequestsLeavesRoomForAnothers) {
  while (Granted(AskAs(greedy_, kMiB))) {
  }
  EXPECT_GT(admission_.used(), 144 * kMiB);
  EXPECT_TRUE(Granted(AskAs(modest_, kMiB)));
}

TEST(FairCountTest, FloodsLeaveRoomAndGiveAllBack) {
  FairCount count(1000);
  std::vector<FairCount::Part> parts;
  for (int round = 0; round < 2; ++round, parts.clear()) {
    for (const uint64_t client : {1, 2, 3}) {
      const size_t before = parts.size();
      while (FairCount::Part part = count.TryTake(client)) parts.push_back(std::move(part));
      EXPECT_GT(parts.size(), client == 1 ? 900 : before);
    }
    EXPECT_LE(parts.size(), 1000);
  }
}

// One run takes 10 ms. A flood asks every millisecond, and a modest client every 50.
TEST(WorkloadTest, AFloodIsHeldToTheBacklogAndKeepsNobodyOut) {
  Workload workload(absl::Milliseconds(200), /*least_runs=*/8);
  std::deque<Workload::Entry> queue;
  const auto ask = [&](uint64_t client, absl::Time now) {
    const Workload::Run run{.client = client, .work_bytes = kMiB};
    const bool accepted = workload.Check(run, now, absl::InfiniteFuture()).ok();
    if (accepted) queue.push_back(workload.Enter(run, now));
    return accepted;
  };
  for (int ms = 1; ms <= 5000; ++ms) {
    const absl::Time now = absl::FromUnixMillis(ms);
    ask(1, now);
    const bool modest_is_served = ms % 50 != 0 || ask(2, now);
    if (ms % 10 == 0) {
      workload.Leave(queue.front(), /*done=*/true, now);
      queue.pop_front();
    }
    if (ms < 1000) continue;
    ASSERT_TRUE(modest_is_served) << ms;
    ASSERT_THAT(queue.size(), ::testing::AllOf(::testing::Ge(15), ::testing::Le(25))) << ms;
  }
}

TEST(WorkloadTest, ABurstThatGotInKeepsNoOtherClientOut) {
  Workload workload(absl::Seconds(5), /*least_runs=*/8);
  const Workload::Run flood{.client = 1, .work_bytes = kMiB};
  const absl::Time start = absl::UnixEpoch();
  for (int i = 0; i < 999; ++i) workload.Enter(flood, start);
  const absl::Time now = start + absl::Seconds(2);
  workload.Leave(workload.Enter(flood, start), /*done=*/true, now);
  EXPECT_TRUE(absl::IsUnavailable(workload.Check(flood, now, absl::InfiniteFuture())));
  EXPECT_TRUE(workload.Check({.client = 2, .work_bytes = kMiB}, now, absl::InfiniteFuture()).ok());
}

TEST(TurnsTest, WritersOfOverlappingNamesGoInOrderAndOthersAtOnce) {
  ManualWorkers workers;
  Turns turns(workers);
  std::vector<int> order;
  std::array<Turns::Turn, 4> held;
  const auto take = [&](int who, const std::vector<std::string_view>& names) {
    turns.Take(Scope{}, names, [&, who](Turns::Turn turn) {
      order.push_back(who);
      held[who] = std::move(turn);
    });
  };
  take(0, {"a"});
  take(1, {"b", "a", "b"});
  take(2, {"b"});
  take(3, {"c"});
  workers.RunAll();
  EXPECT_THAT(order, ElementsAre(0, 3));
  held[0].reset();
  workers.RunAll();
  EXPECT_THAT(order, ElementsAre(0, 3, 1));
  held[1].reset();
  workers.RunAll();
  EXPECT_THAT(order, ElementsAre(0, 3, 1, 2));
}

TEST(ResidentTest, OneRunAtATimeMakesAReplicaAndAFailurePassesTheTaskOn) {
  Resident resident({.shape = {1}, .buffer = AllocateHost(4).value()}, 1);
  const auto* gpu = reinterpret_cast<const Accelerator*>(&resident);  // Only its address is used.
  std::vector<bool> told;
  const auto claim = [&] { resident.ClaimCopy(gpu, [&](bool mine) { told.push_back(mine); }); };
  claim();
  claim();
  EXPECT_THAT(told, ElementsAre(true));
  resident.FinishCopy(gpu, nullptr);
  claim();
  EXPECT_THAT(told, ElementsAre(true, false, true));
  const BufferPtr replica = AllocateHost(4).value();
  resident.FinishCopy(gpu, replica);
  EXPECT_EQ(resident.At(gpu), replica);
}

TEST(HostMemoryTest, ALargeBufferIsReusedAndAMissDoesNotGrowTheTotal) {
  TrimHostMemory(absl::ZeroDuration());
  const std::byte* first = AllocateHost(8 * kMiB).value()->data();
  EXPECT_EQ(AllocateHost(8 * kMiB).value()->data(), first);
  EXPECT_EQ(CachedHostMemory(), 8 * kMiB);
  const BufferPtr other = AllocateHost(6 * kMiB).value();
  EXPECT_EQ(CachedHostMemory(), 0);
}

}  // namespace
}  // namespace tensord
