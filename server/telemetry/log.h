#ifndef TENSORD_SERVER_TELEMETRY_LOG_H_
#define TENSORD_SERVER_TELEMETRY_LOG_H_

#include <cstdint>
#include <string_view>

namespace tensord {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarn, kError };

// Sends all logging, gRPC's and protobuf's too, to standard error: one line an entry, as text or as
// JSON. A thread of its own writes, and drops the oldest entries rather than hold a request up.
void StartLogging(LogLevel level, bool json);
// Writes what is queued.
void StopLogging();

// Thread-safe. A client's text in `message` has been through Quote.
void Log(LogLevel level, std::string_view message);
bool LogEnabled(LogLevel level);

}  // namespace tensord

#endif  // TENSORD_SERVER_TELEMETRY_LOG_H_
