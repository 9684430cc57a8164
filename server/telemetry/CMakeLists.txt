add_library(tensord_telemetry log.cc metrics.cc)
target_link_libraries(tensord_telemetry
  PUBLIC tensord_runtime
  PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry
          nlohmann_json::nlohmann_json prometheus-cpp::pull spdlog::spdlog)

add_library(tensord_otlp otlp.cc)
target_link_libraries(tensord_otlp
  PUBLIC tensord_telemetry
  PRIVATE opentelemetry-cpp::otlp_grpc_exporter opentelemetry-cpp::trace utf8_range::utf8_validity)
tensord_compile_quickly(tensord_otlp)
