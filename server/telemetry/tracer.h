// Spans, as the rest of the server sees them. Free of OpenTelemetry's headers.
#ifndef TENSORD_SERVER_TELEMETRY_TRACER_H_
#define TENSORD_SERVER_TELEMETRY_TRACER_H_

#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace tensord {

// One whose value is empty text is left out.
struct SpanAttribute {
  const char* key;
  std::variant<std::string_view, int64_t, double> value;
};

// The span of one call. Thread-safe. Text may be a client's.
class CallSpan {
 public:
  virtual ~CallSpan() = default;

  virtual std::string TraceId() const = 0;
  // Adds a span below this one that began at `start` and ends now.
  virtual void AddChild(std::string_view name, absl::Time start, const absl::Status& status,
                        absl::Span<const SpanAttribute> attributes) = 0;
  // Once, and last.
  virtual void End(const absl::Status& status, absl::Span<const SpanAttribute> attributes) = 0;
};

// Thread-safe, and never waits for the collector. Outlives its spans.
class Tracer {
 public:
  virtual ~Tracer() = default;

  // Null if the call is not sampled. The last two are the caller's W3C headers, or empty.
  virtual std::unique_ptr<CallSpan> Start(std::string_view name, std::string_view traceparent,
                                          std::string_view tracestate) = 0;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_TELEMETRY_TRACER_H_
