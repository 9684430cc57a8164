#include "tests/emulation/grid.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/emulation/fiber.h"
#include "tests/emulation/thread.h"

namespace tensord::emulation {
namespace {

// What holds on every GPU from sm_75 on.
constexpr uint32_t kMaxBlock = 1024;
constexpr uint32_t kMaxGridX = 0x7fffffff;
constexpr uint32_t kMaxGridY = 65535;
constexpr size_t kMaxParameterBytes = 32764;
constexpr size_t kMaxSharedBytes = size_t{48} << 10;

bool SameSite(const Site& a, const Site& b) {
  return a.line() == b.line() && a.column() == b.column();
}

struct Show {
  Site site;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Show& show) {
    sink.Append(absl::StrCat(show.site.file_name(), ":", show.site.line()));
  }
};

// Kept between launches, since a new stack costs system calls and page faults.
std::vector<std::unique_ptr<Fiber>>& IdleFibers() {
  thread_local std::vector<std::unique_ptr<Fiber>> fibers;
  return fibers;
}

// One launch. A thread runs until it waits or ends; then another is drawn from those that can run.
class Grid {
 public:
  Grid(const cuda::KernelLaunch& launch, uint64_t seed)
      : launch_(launch), random_(seed), threads_(launch.block) {}

  absl::Status Run() {
    place = {.block_size = {launch_.block, 1, 1},
             .grid_size = {launch_.grid_x, launch_.grid_y, 1},
             .parameter_bytes = launch_.parameter_bytes};
    // Steps of a size that shares no factor with the count reach every block once.
    const uint64_t blocks = uint64_t{launch_.grid_x} * launch_.grid_y;
    uint64_t stride = Below(blocks);
    while (std::gcd(stride, blocks) != 1) ++stride;
    uint64_t block = Below(blocks);
    for (uint64_t i = 0; i < blocks && error_.empty(); ++i, block = (block + stride) % blocks) {
      place.block = {static_cast<uint32_t>(block % launch_.grid_x),
                     static_cast<uint32_t>(block / launch_.grid_x), 0};
      RunBlock();
    }
    if (error_.empty()) return absl::OkStatus();
    for (Thread& thread : threads_) {
      if (thread.fiber != nullptr) IdleFibers().push_back(std::move(thread.fiber));
    }
    return absl::InternalError(
        absl::StrCat(launch_.name, ", block (", place.block.x, ",", place.block.y, "): ", error_));
  }

  int SyncBlock(bool vote, const Site& site) {
    Thread& self = Wait(State::kAtBarrier, site);
    if (at_barrier_ == 0) barrier_site_ = site;
    if (!SameSite(site, barrier_site_)) {
      Fail("divergent barrier: threads wait both at ", Show{barrier_site_}, " and at ", Show{site});
    }
    votes_ += vote ? 1 : 0;
    if (++at_barrier_ == launch_.block) {
      for (uint32_t i = 0; i < launch_.block; ++i) Release(i, votes_);
      at_barrier_ = 0;
      votes_ = 0;
    }
    self.fiber->Yield();
    return static_cast<int>(self.result);
  }

  // With `match`, the result is the lanes that offered the same.
  uint64_t Shuffle(uint32_t mask, uint64_t offer, uint32_t source_lane, bool match,
                   const Site& site) {
    const uint32_t lane = place.thread.x % kWarpSize;
    if (((mask >> lane) & (mask >> source_lane) & 1U) == 0) {
      Fail("the shuffle at ", Show{site}, " uses a lane outside its mask");
    }
    Thread& self = Wait(State::kAtShuffle, site);
    self.mask = mask;
    self.offer = offer;
    self.source_lane = source_lane;
    const uint32_t warp = place.thread.x - lane;
    uint32_t& waiting = at_shuffle_[warp / kWarpSize];
    waiting |= 1U << lane;
    if ((waiting & mask) == mask && AllAgree(warp, self)) {
      waiting &= ~mask;
      for (uint32_t lanes = mask; lanes != 0; lanes &= lanes - 1) {
        const uint32_t other = warp + std::countr_zero(lanes);
        Release(other, match ? Matching(warp, mask, threads_[other].offer)
                             : threads_[warp + threads_[other].source_lane].offer);
      }
    }
    self.fiber->Yield();
    return self.result;
  }

  void* SharedMemory(const void* key, size_t bytes) {
    size_t total = bytes;
    for (auto& [other, memory] : shared_) {
      if (other == key) return memory.data();
      total += memory.size();
    }
    if (total > kMaxSharedBytes) Fail(total, " bytes of shared memory are too many");
    const auto noise = static_cast<std::byte>(0x41 + Below(0x3e));
    return shared_.emplace_back(key, std::vector<std::byte>(bytes, noise)).second.data();
  }

  // From a thread, which never goes on. Its stack is dropped as it is, so no part may own memory.
  template <typename... Parts>
  void Fail(const Parts&... parts) {
    error_ = absl::StrCat(parts...);
    threads_[place.thread.x].fiber->Yield();
  }

 private:
  enum class State : uint8_t { kReady, kAtBarrier, kAtShuffle, kDone };

  struct Thread {
    State state = State::kReady;
    std::unique_ptr<Fiber> fiber;  // From its start to its end.
    Site site;
    uint32_t mask = 0;
    uint32_t source_lane = 0;
    uint64_t offer = 0;
    uint64_t result = 0;
  };

  // A linear congruential generator's high bits: drawn once for each switch, so it must be cheap.
  uint64_t Below(uint64_t limit) {
    random_ = random_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<uint64_t>((__uint128_t{random_} * limit) >> 64);
  }

  Thread& Wait(State state, const Site& site) {
    Thread& self = threads_[place.thread.x];
    self.state = state;
    self.site = site;
    return self;
  }

  void Release(uint32_t index, uint64_t result) {
    threads_[index].state = State::kReady;
    threads_[index].result = result;
    ready_.push_back(index);
  }

  uint32_t Matching(uint32_t warp, uint32_t mask, uint64_t offer) const {
    uint32_t matching = 0;
    for (uint32_t lanes = mask; lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      if (threads_[warp + lane].offer == offer) matching |= 1U << lane;
    }
    return matching;
  }

  bool AllAgree(uint32_t warp, const Thread& self) const {
    for (uint32_t lanes = self.mask; lanes != 0; lanes &= lanes - 1) {
      const Thread& other = threads_[warp + std::countr_zero(lanes)];
      if (other.mask != self.mask || !SameSite(other.site, self.site)) return false;
    }
    return true;
  }

  void Advance(uint32_t index) {
    std::vector<std::unique_ptr<Fiber>>& idle = IdleFibers();
    Thread& thread = threads_[index];
    place.thread.x = index;
    if (thread.fiber != nullptr) {
      thread.fiber->Resume();
    } else {
      if (idle.empty()) idle.push_back(std::make_unique<Fiber>());
      thread.fiber = std::move(idle.back());
      idle.pop_back();
      thread.fiber->Start(
          reinterpret_cast<void (*)(const void*)>(const_cast<void*>(launch_.function)),
          launch_.parameters);
    }
    if (!thread.fiber->finished()) return;
    thread.state = State::kDone;
    idle.push_back(std::move(thread.fiber));
  }

  void RunBlock() {
    shared_.clear();
    for (uint32_t i = 0; i < launch_.block; ++i) Release(i, 0);
    while (!ready_.empty() && error_.empty()) {
      std::swap(ready_[Below(ready_.size())], ready_.back());
      const uint32_t index = ready_.back();
      ready_.pop_back();
      Advance(index);
    }
    if (!error_.empty()) return;
    const auto stuck = std::ranges::find_if(
        threads_, [](const Thread& thread) { return thread.state != State::kDone; });
    if (stuck == threads_.end()) return;
    error_ = absl::StrCat("divergent ", stuck->state == State::kAtBarrier ? "barrier" : "shuffle",
                          ": thread ", stuck - threads_.begin(), " waits at ", Show{stuck->site},
                          " for threads that never come");
  }

  const cuda::KernelLaunch& launch_;
  uint64_t random_;
  std::vector<Thread> threads_;
  std::vector<uint32_t> ready_;
  // Each is an allocation of its own, so that AddressSanitizer guards its ends.
  std::vector<std::pair<const void*, std::vector<std::byte>>> shared_;
  std::array<uint32_t, kMaxBlock / kWarpSize> at_shuffle_ = {};  // For each warp, which lanes.
  uint32_t at_barrier_ = 0;
  Site barrier_site_;
  uint32_t votes_ = 0;
  std::string error_;
};

thread_local Grid* running = nullptr;

absl::Status CheckLimits(const cuda::KernelLaunch& launch) {
  struct Limit {
    const char* what;
    size_t value;
    size_t most;
  };
  if (launch.function == nullptr || launch.parameters == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(launch.name, ": no function or no parameters"));
  }
  for (const Limit& limit : {Limit{"block", launch.block, kMaxBlock},
                             {"grid_x", launch.grid_x, kMaxGridX},
                             {"grid_y", launch.grid_y, kMaxGridY},
                             {"parameter_bytes", launch.parameter_bytes, kMaxParameterBytes}}) {
    if (limit.value >= 1 && limit.value <= limit.most) continue;
    return absl::InvalidArgumentError(absl::StrCat(launch.name, ": ", limit.what, " is ",
                                                   limit.value, " (valid: 1 to ", limit.most, ")"));
  }
  return absl::OkStatus();
}

}  // namespace

int SyncBlock(bool vote, Site site) { return running->SyncBlock(vote, site); }

uint64_t Shuffle(uint32_t mask, uint64_t offer, uint32_t source_lane, Site site) {
  return running->Shuffle(mask, offer, source_lane, false, site);
}

uint32_t MatchInWarp(uint32_t mask, uint64_t offer, Site site) {
  return static_cast<uint32_t>(
      running->Shuffle(mask, offer, place.thread.x % kWarpSize, true, site));
}

void* SharedMemory(const void* key, size_t bytes) { return running->SharedMemory(key, bytes); }

void FailMisaligned(size_t access_bytes) {
  running->Fail("thread ", place.thread.x, " makes a misaligned access of ", access_bytes,
                " bytes");
}

void FailParameterSize(size_t expected_bytes) {
  running->Fail("the kernel takes ", expected_bytes, " bytes of parameters, not ",
                place.parameter_bytes);
}

absl::Status RunKernel(const cuda::KernelLaunch& launch, uint64_t seed) {
  if (absl::Status status = CheckLimits(launch); !status.ok()) return status;
  Grid grid(launch, seed);
  running = &grid;
  absl::Status status = grid.Run();
  running = nullptr;
  return status;
}

}  // namespace tensord::emulation
