#include "tests/fuzz/target.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <limits>
#include <optional>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "formats/input_file.h"

namespace tensord::fuzz {
namespace {

// In CPU time, of code that the sanitizers make 10 to 100 times slower.
constexpr double kSecondsUntilCancel = 0.15;
constexpr double kSecondsUntilHang = 20;

struct Watched {
  absl::Mutex mutex;
  std::optional<double> since;
  std::function<void()> cancel;
};

void KeepWatch(Watched& watched, pthread_t runner) {
  for (;;) {
    absl::SleepFor(absl::Milliseconds(50));
    const absl::MutexLock lock(watched.mutex);
    const double spent = watched.since ? CpuSeconds() - *watched.since : 0;
    if (spent > kSecondsUntilCancel && watched.cancel) watched.cancel();
    if (spent <= kSecondsUntilHang) continue;
    (void)std::fprintf(stderr, "finding: one input has taken %.0f s of CPU time\n", spent);
    pthread_kill(runner, SIGABRT);  // The stack that is printed is then the one that hangs.
    return;
  }
}

Watched& TheWatched() {
  static Watched* const watched = [] {
    auto* made = new Watched;
    std::thread(KeepWatch, std::ref(*made), pthread_self()).detach();
    return made;
  }();
  return *watched;
}

}  // namespace

int64_t Dice::Integer(int64_t old) {
  constexpr std::array kBits = {3,  4,  5,  6,  7,  8,  10, 15, 16, 20,
                                24, 30, 31, 32, 40, 53, 61, 62, 63};
  switch (Below(6)) {
    case 0: return static_cast<int64_t>(static_cast<uint64_t>(old) + Below(5) - 2);
    case 1: return static_cast<int64_t>(Below(40));
    case 2:
    case 3: return static_cast<int64_t>(Below(8)) - 3;
    default: {
      const uint64_t edge = (uint64_t{1} << Pick(kBits)) + Below(3) - 1;
      return static_cast<int64_t>(OneIn(4) ? -edge : edge);
    }
  }
}

double Dice::Real(double old) {
  using Limits = std::numeric_limits<double>;
  constexpr std::array kReals = {0.0,
                                 0.5,
                                 1.5,
                                 0.999999,
                                 1e-5,
                                 1e-30,
                                 1e-45,
                                 5e-324,
                                 1e10,
                                 1e30,
                                 3e38,
                                 1e39,
                                 1e308,
                                 Limits::infinity(),
                                 Limits::quiet_NaN()};
  if (OneIn(3)) return OneIn(3) ? -Pick(kReals) : Pick(kReals);
  return static_cast<double>(Integer(std::abs(old) < 1e18 ? static_cast<int64_t>(old) : 0));
}

void Dice::MutateBytes(std::string& bytes) {
  constexpr size_t kMostAdded = 64;
  const size_t size = bytes.size();
  if (lent_ != nullptr) {
    bytes.resize(size + kMostAdded);
    bytes.resize(lent_(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
    return;
  }
  const size_t at = Below(size + 1);
  const size_t count = 1 + Below(8);
  switch (Below(4)) {
    case 0: bytes.erase(at, count); break;
    case 1: bytes.insert(at, bytes.substr(Below(size + 1), count)); break;
    case 2: bytes.replace(at, 1, absl::StrCat(Integer(0))); break;
    default: bytes.replace(at, 1, 1, static_cast<char>(Below(256)));
  }
}

void Finding(std::string_view what) {
  (void)std::fprintf(stderr, "finding: %s\n", std::string(what).c_str());
  std::abort();
}

void CheckRefusal(const absl::Status& status) {
  constexpr size_t kLongest = 2048;
  if (status.ok()) return;
  const std::string_view text = status.message();
  if (absl::IsInternal(status) || absl::IsUnknown(status)) Finding(status.ToString());
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\n'; };
  if (text.empty() || text.size() > kLongest || !IsUtf8(text) ||
      std::ranges::any_of(text, is_control)) {
    Finding(absl::StrCat("an error of ", text.size(), " bytes is not fit to show: ", text));
  }
}

Watch::Watch() {
  const absl::MutexLock lock(TheWatched().mutex);
  TheWatched().since = CpuSeconds();
}

Watch::~Watch() {
  const absl::MutexLock lock(TheWatched().mutex);
  TheWatched().since.reset();
}

void Watch::OnOverdue(std::function<void()> cancel) {
  const absl::MutexLock lock(TheWatched().mutex);
  TheWatched().cancel = std::move(cancel);
}

double CpuSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

}  // namespace tensord::fuzz
