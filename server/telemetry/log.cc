#include "server/telemetry/log.h"

#include <atomic>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "nlohmann/json.hpp"
#include "spdlog/async.h"
#include "spdlog/sinks/stdout_sinks.h"

namespace tensord {
namespace {

constexpr size_t kQueuedEntries = 2048;

// Never destroyed, since gRPC's threads may log while the process exits.
struct Logging {
  std::shared_ptr<spdlog::details::thread_pool> writer;
  std::shared_ptr<spdlog::logger> logger;
  std::atomic<bool> running = false;
};

Logging& State() {
  static absl::NoDestructor<Logging> state;
  return *state;
}

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  return kLevels[static_cast<size_t>(level)];
}

class LineFormatter final : public spdlog::formatter {
 public:
  explicit LineFormatter(bool json) : json_(json) {}

  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    const std::string time =
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(entry.time), absl::UTCTimeZone());
    const auto name = spdlog::level::to_string_view(entry.level);
    const std::string level(name.data(), name.size());
    std::string message(entry.payload.data(), entry.payload.size());
    std::string line;
    if (json_) {
      line = nlohmann::ordered_json{{"time", time}, {"level", level}, {"message", message}}.dump(
          -1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
    } else {
      std::ranges::replace_if(message, [](unsigned char c) { return c < ' '; }, ' ');
      line = absl::StrFormat("%s %-7s %s", time, level, message);
    }
    line += '\n';
    out.append(line.data(), line.data() + line.size());
  }

  std::unique_ptr<spdlog::formatter> clone() const override {
    return std::make_unique<LineFormatter>(json_);
  }

 private:
  bool json_;
};

class LibrarySink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    Log(entry.log_severity() >= absl::LogSeverity::kWarning ? LogLevel::kWarn : LogLevel::kDebug,
        absl::StrFormat("%s: %s", entry.source_basename(), entry.text_message().substr(0, 1000)));
  }
};

}  // namespace

void StartLogging(LogLevel level, bool json) {
  Logging& state = State();
  state.writer = std::make_shared<spdlog::details::thread_pool>(kQueuedEntries, 1);
  state.logger = std::make_shared<spdlog::async_logger>(
      "tensord", std::make_shared<spdlog::sinks::stderr_sink_mt>(), state.writer,
      spdlog::async_overflow_policy::overrun_oldest);
  state.logger->set_formatter(std::make_unique<LineFormatter>(json));
  state.logger->set_level(ToSpdlog(level));
  state.running = true;

  static absl::NoDestructor<LibrarySink> sink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(sink.get());
}

void StopLogging() {
  if (State().running.exchange(false)) State().writer.reset();
}

bool LogEnabled(LogLevel level) {
  return State().running && State().logger->should_log(ToSpdlog(level));
}

void Log(LogLevel level, std::string_view message) {
  if (LogEnabled(level)) State().logger->log(ToSpdlog(level), spdlog::string_view_t(message));
}

}  // namespace tensord
