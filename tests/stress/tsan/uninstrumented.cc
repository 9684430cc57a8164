// Compiled without TSan: it runs before TSan has started, or under locks that TSan is not shown.
#include "absl/functional/any_invocable.h"
#include "grpc/grpc.h"
#include "tests/stress/tsan/edges.h"

namespace {

using Callback = absl::AnyInvocable<void()>;

// Not trivial to move, so that the code which moves it is this file's own.
struct SentCallback {
  explicit SentCallback(Callback callback) : sent(tensord::tsan::Send(std::move(callback))) {}
  SentCallback(SentCallback&& other) noexcept : sent(other.sent) { other.sent = nullptr; }

  void operator()() const {
    (*tensord::tsan::Receive<Callback>(sent))();
    __tsan_release(&tensord::tsan::calls_ended);
  }

  void* sent;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): gRPC fixes the name.
void grpc_call_run_in_event_engine(const grpc_call* call, Callback cb) {
  static const auto kOriginal = tensord::tsan::Original<void(const grpc_call*, Callback)>(
      "_Z29grpc_call_run_in_event_enginePK9grpc_callN" TENSORD_MANGLED_ABSL
      "12AnyInvocableIFvvEEE");
  kOriginal(call, SentCallback(std::move(cb)));
}

// This hides only the malloc, memcpy and the like that a library itself calls. No report is
// suppressed for having a library on its stack, as every handler has.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): TSan fixes the name.
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:libgrpc.so\n"
         "called_from_lib:libgrpc++.so\n"
         "called_from_lib:libgpr.so\n"
         "called_from_lib:libprotobuf.so\n"
         "called_from_lib:libabsl_cord.so\n"
         "called_from_lib:libabsl_cord_internal.so\n"
         "called_from_lib:libabsl_raw_hash_set.so\n"
         "called_from_lib:libabsl_status.so\n"
         "called_from_lib:libabsl_strings.so\n"
         "called_from_lib:libcares.so\n"
         "called_from_lib:libcrypto.so\n"
         "called_from_lib:libopentelemetry_exporter_otlp_grpc.so\n"
         "called_from_lib:libopentelemetry_otlp_recordable.so\n"
         "called_from_lib:libopentelemetry_proto.so\n"
         "called_from_lib:libssl.so\n";
}
