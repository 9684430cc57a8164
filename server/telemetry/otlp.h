#ifndef TENSORD_SERVER_TELEMETRY_OTLP_H_
#define TENSORD_SERVER_TELEMETRY_OTLP_H_

#include "server/telemetry/tracer.h"

namespace tensord {

struct OtlpOptions {
  std::string endpoint;  // "http://HOST:PORT" or "https://HOST:PORT".
  double ratio = 1;      // The part that is traced of the calls that bring no traceparent.
  std::string version;
  std::string instance;
};

// A tracer that exports over OTLP/gRPC from a thread of its own, and honours the SDK's OTEL_*
// variables. Its destructor sends what is left, and gives up at the first failure.
std::unique_ptr<Tracer> OpenOtlpTracer(const OtlpOptions& options);

}  // namespace tensord

#endif  // TENSORD_SERVER_TELEMETRY_OTLP_H_
