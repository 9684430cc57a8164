#include "server/rpc/credentials.h"

#include "grpc/credentials.h"
#include "grpc/grpc_security.h"
#include "server/rpc/health.h"

namespace tensord {
namespace {

std::string_view View(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

// What gRPC's callbacks need. It belongs to the C credentials, which connections keep alive.
struct Guard {
  const Access& access;
  const std::function<void(std::string_view)> on_refusal;
  absl::Mutex mutex;
  std::shared_ptr<const Certificates> in_use ABSL_GUARDED_BY(mutex);
};

grpc_ssl_certificate_config_reload_status FetchCertificates(
    void* state, grpc_ssl_server_certificate_config** config) {
  Guard& guard = *static_cast<Guard*>(state);
  const std::shared_ptr<const Certificates> latest = guard.access.certificates();
  const absl::MutexLock lock(guard.mutex);
  if (latest == guard.in_use) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
  guard.in_use = latest;
  const grpc_ssl_pem_key_cert_pair pair = {latest->key.c_str(), latest->chain.c_str()};
  *config = grpc_ssl_server_certificate_config_create(
      latest->client_ca.empty() ? nullptr : latest->client_ca.c_str(), &pair, 1);
  return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
}

void CheckHeaders(void* state, grpc_auth_context* /*connection*/, const grpc_metadata* headers,
                  size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
  const Guard& guard = *static_cast<Guard*>(state);
  std::string_view path;
  std::optional<std::string_view> authorization;
  for (const grpc_metadata& header : absl::MakeSpan(headers, count)) {
    const std::string_view key = View(header.key);
    if (key == ":path") path = View(header.value);
    if (key == "authorization" && !authorization) authorization = View(header.value);
  }
  const absl::Status status =
      Health::Serves(path) ? absl::OkStatus()
                           : guard.access.tokens()->Check(authorization.value_or("")).status();
  if (!status.ok()) guard.on_refusal(path);
  done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(status.code()),
       status.ok() ? nullptr : std::string(status.message()).c_str());
}

// gRPC's C++ classes offer neither a gate without TLS nor a certificate, key and authority that
// change together; its C interface has both.
class Credentials final : public grpc::ServerCredentials {
 public:
  explicit Credentials(grpc_server_credentials* taken) : ServerCredentials(taken) {}
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> MakeCredentials(
    const Access& access, std::function<void(std::string_view)> on_refusal) {
  const grpc::internal::GrpcLibrary library;
  auto* guard = new Guard{.access = access, .on_refusal = std::move(on_refusal)};
  grpc_server_credentials* credentials = nullptr;
  if (const auto certificates = access.certificates()) {
    credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            certificates->client_ca.empty()
                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
            FetchCertificates, guard));
  } else {
    credentials = grpc_insecure_server_credentials_create();
  }
  grpc_server_credentials_set_auth_metadata_processor(
      credentials, {.process = access.tokens() != nullptr ? CheckHeaders : nullptr,
                    .destroy = [](void* state) { delete static_cast<Guard*>(state); },
                    .state = guard});
  return std::make_shared<Credentials>(credentials);
}

}  // namespace tensord
