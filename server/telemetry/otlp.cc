#include "server/telemetry/otlp.h"

#include <atomic>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "opentelemetry/exporters/otlp/otlp_grpc_exporter_factory.h"
#include "opentelemetry/exporters/otlp/otlp_grpc_exporter_options.h"
#include "opentelemetry/sdk/common/global_log_handler.h"
#include "opentelemetry/sdk/resource/resource_detector.h"
#include "opentelemetry/sdk/trace/batch_span_processor_factory.h"
#include "opentelemetry/sdk/trace/batch_span_processor_options.h"
#include "opentelemetry/sdk/trace/samplers/parent_factory.h"
#include "opentelemetry/sdk/trace/samplers/trace_id_ratio_factory.h"
#include "opentelemetry/sdk/trace/tracer_provider_factory.h"
#include "opentelemetry/trace/propagation/http_trace_context.h"
#include "server/telemetry/log.h"
#include "utf8_validity.h"

namespace tensord {
namespace {

namespace otel = opentelemetry;
namespace sdk = opentelemetry::sdk;
using Text = otel::nostd::string_view;
using SpanPtr = otel::nostd::shared_ptr<otel::trace::Span>;

// What W3C asks a server to pass on. The SDK matches it with std::regex, which recurses.
constexpr size_t kMaxTraceState = 512;

// A collector refuses a whole batch for one string that is not UTF-8.
std::string Utf8(std::string_view text) {
  return utf8_range::IsStructurallyValid(text) ? std::string(text) : absl::CHexEscape(text);
}

// The codes that OpenTelemetry's conventions count as a gRPC server's errors.
bool IsServersFault(const absl::Status& status) {
  return absl::IsUnknown(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsUnimplemented(status) || absl::IsInternal(status) || absl::IsUnavailable(status) ||
         absl::IsDataLoss(status);
}

void Finish(otel::trace::Span& span, const absl::Status& status,
            absl::Span<const SpanAttribute> attributes) {
  for (const auto& [key, value] : attributes) {
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      if (!text->empty()) span.SetAttribute(key, Utf8(*text));
    } else if (const auto* whole = std::get_if<int64_t>(&value)) {
      span.SetAttribute(key, *whole);
    } else {
      span.SetAttribute(key, *std::get_if<double>(&value));
    }
  }
  if (!status.ok()) {
    const std::string message = Utf8(status.message());
    span.SetAttribute("error.type", absl::StatusCodeToString(status.code()));
    span.SetAttribute("tensord.error", message);
    if (IsServersFault(status)) span.SetStatus(otel::trace::StatusCode::kError, message);
  }
  span.End();
}

class OtlpSpan final : public CallSpan {
 public:
  OtlpSpan(otel::trace::Tracer& tracer, SpanPtr span) : tracer_(tracer), span_(std::move(span)) {}

  std::string TraceId() const override {
    const otel::trace::TraceId id = span_->GetContext().trace_id();
    return absl::BytesToHexString({reinterpret_cast<const char*>(id.Id().data()), id.Id().size()});
  }

  void AddChild(std::string_view name, absl::Time start, const absl::Status& status,
                absl::Span<const SpanAttribute> attributes) override {
    otel::trace::StartSpanOptions options;
    options.parent = span_->GetContext();
    options.start_system_time = absl::ToChronoTime(start);
    options.start_steady_time =
        std::chrono::steady_clock::now() - absl::ToChronoNanoseconds(absl::Now() - start);
    Finish(*tracer_.StartSpan(Utf8(name), options), status, attributes);
  }

  void End(const absl::Status& status, absl::Span<const SpanAttribute> attributes) override {
    Finish(*span_, status, attributes);
  }

 private:
  otel::trace::Tracer& tracer_;
  const SpanPtr span_;
};

class Headers final : public otel::context::propagation::TextMapCarrier {
 public:
  Headers(std::string_view parent, std::string_view state)
      : parent_(parent), state_(state.size() <= kMaxTraceState ? state : "") {}

  Text Get(Text key) const noexcept override {
    const std::string_view value = key == "traceparent" ? parent_ : state_;
    return {value.data(), value.size()};
  }
  void Set(Text /*key*/, Text /*value*/) noexcept override {}

 private:
  std::string_view parent_;
  std::string_view state_;
};

// The SDK complains of every span that it drops.
class Complaints final : public sdk::common::internal_log::LogHandler {
 public:
  void Handle(sdk::common::internal_log::LogLevel /*level*/, const char* /*file*/, int /*line*/,
              const char* message,
              const sdk::common::AttributeMap& /*attributes*/) noexcept override {
    const int64_t minute = absl::ToUnixSeconds(absl::Now()) / 60;
    if (message == nullptr || last_minute_.exchange(minute) == minute) return;
    Log(LogLevel::kWarn, absl::StrCat("traces are being lost (--otlp-endpoint): ", message));
  }

 private:
  std::atomic<int64_t> last_minute_ = 0;
};

// Keeps a dead collector from holding up the server's exit for every batch that is left.
class ImpatientExporter final : public sdk::trace::SpanExporter {
 public:
  ImpatientExporter(std::unique_ptr<SpanExporter> exporter, const std::atomic<bool>& stopping)
      : exporter_(std::move(exporter)), stopping_(stopping) {}

  std::unique_ptr<sdk::trace::Recordable> MakeRecordable() noexcept override {
    return exporter_->MakeRecordable();
  }
  sdk::common::ExportResult Export(
      const otel::nostd::span<std::unique_ptr<sdk::trace::Recordable>>& spans) noexcept override {
    if (!stopping_ || last_ == sdk::common::ExportResult::kSuccess) {
      last_ = exporter_->Export(spans);
    }
    return last_;
  }
  bool ForceFlush(std::chrono::microseconds timeout) noexcept override {
    return exporter_->ForceFlush(timeout);
  }
  bool Shutdown(std::chrono::microseconds timeout) noexcept override {
    return exporter_->Shutdown(timeout);
  }

 private:
  const std::unique_ptr<SpanExporter> exporter_;
  const std::atomic<bool>& stopping_;
  sdk::common::ExportResult last_ = sdk::common::ExportResult::kSuccess;
};

sdk::resource::Resource Describe(const OtlpOptions& options) {
  sdk::resource::ResourceAttributes attributes = {
      {"service.name", "tensord"},
      {"service.version", options.version.c_str()},
      {"service.instance.id", options.instance.c_str()}};
  // What the operator has set wins.
  return sdk::resource::Resource::Create(attributes)
      .Merge(sdk::resource::OTELResourceDetector().Detect());
}

class OtlpTracer final : public Tracer {
 public:
  explicit OtlpTracer(const OtlpOptions& options) {
    using sdk::common::internal_log::LogHandler;
    sdk::common::internal_log::GlobalLogHandler::SetLogHandler(
        std::shared_ptr<LogHandler>(std::make_shared<Complaints>()));
    otel::exporter::otlp::OtlpGrpcExporterOptions collector;
    collector.endpoint = options.endpoint;
    collector.use_ssl_credentials = options.endpoint.starts_with("https:");
    auto exporter = std::make_unique<ImpatientExporter>(
        otel::exporter::otlp::OtlpGrpcExporterFactory::Create(collector), stopping_);
    provider_ = sdk::trace::TracerProviderFactory::Create(
        sdk::trace::BatchSpanProcessorFactory::Create(std::move(exporter), {}), Describe(options),
        sdk::trace::ParentBasedSamplerFactory::Create(
            sdk::trace::TraceIdRatioBasedSamplerFactory::Create(options.ratio)));
    tracer_ = provider_->GetTracer("tensord", options.version);
  }

  ~OtlpTracer() override {
    stopping_ = true;
    provider_->Shutdown();
  }

  std::unique_ptr<CallSpan> Start(std::string_view name, std::string_view traceparent,
                                  std::string_view tracestate) override {
    otel::trace::StartSpanOptions options;
    options.kind = otel::trace::SpanKind::kServer;
    if (!traceparent.empty()) {
      otel::context::Context none;
      options.parent = otel::trace::propagation::HttpTraceContext().Extract(
          Headers(traceparent, tracestate), none);
    }
    SpanPtr span = tracer_->StartSpan({name.data(), name.size()}, options);
    if (!span->IsRecording()) return nullptr;
    return std::make_unique<OtlpSpan>(*tracer_, std::move(span));
  }

 private:
  std::atomic<bool> stopping_ = false;
  std::unique_ptr<sdk::trace::TracerProvider> provider_;
  otel::nostd::shared_ptr<otel::trace::Tracer> tracer_;
};

}  // namespace

std::unique_ptr<Tracer> OpenOtlpTracer(const OtlpOptions& options) {
  return std::make_unique<OtlpTracer>(options);
}

}  // namespace tensord
