#include "server/rpc/pace.h"

#include <algorithm>

namespace tensord {

absl::Status Pace::Inspect(Service& service, const Caller& caller, std::optional<size_t> awaited,
                           absl::Duration stall_timeout, std::string_view what) {
  constexpr absl::Duration kTimeoutWhenCrowding = absl::Seconds(1);
  const absl::Time now = absl::Now();
  // If the whole process stood still, that was not the client's fault.
  const absl::Duration passed =
      std::clamp(now - std::exchange(inspected_, now), absl::ZeroDuration(), absl::Seconds(0.5));
  const bool crowds = awaited && stall_timeout > kTimeoutWhenCrowding &&
                      service.scheduler.parts().admission.Crowds(caller);
  const double haste = crowds ? absl::FDivDuration(stall_timeout, kTimeoutWhenCrowding) : 1;
  const size_t rate = service.limits.min_transfer_rate;
  const absl::Duration earned =
      absl::Seconds(static_cast<double>(std::exchange(moved_, 0)) / static_cast<double>(rate));
  behind_ = std::max(behind_ + (awaited ? passed * haste : -passed) - earned, absl::ZeroDuration());
  // Nothing shows progress within a message, so a large one gets longer.
  if (!awaited || behind_ <= stall_timeout * (1 + *awaited / kMaxStreamMessage)) {
    return absl::OkStatus();
  }
  return MakeError(
      absl::StatusCode::kDeadlineExceeded, "STALLED", "stall-timeout",
      absl::StrCat("the client was too slow to ", what, ": it fell ",
                   absl::FormatDuration(stall_timeout), " (--stall-timeout) behind ",
                   FormatBytes(rate), " a second (--min-transfer-rate)",
                   crowds ? ", on a clock that runs faster while it holds more than its share of "
                            "the memory that others wait for"
                          : ""));
}

}  // namespace tensord
