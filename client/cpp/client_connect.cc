// Making a client: the checks of its options, and the look-up of replicas.
#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/cpp/channel.h"
#include "client/cpp/check.h"
#include "client/cpp/resolve.h"
#include "tensord/client.h"

namespace tensord::client {
namespace {

constexpr size_t kLongestKey = 256;

std::optional<std::string> Variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::string AddressOrDefault(const std::string& address) {
  return address.empty() ? Variable("TENSORD_ADDRESS").value_or("localhost:50051") : address;
}

// gRPC would take a missing port for 443, and a URL for the name of a host.
Status CheckAddress(std::string_view address) {
  if (address.starts_with("unix:") && address != "unix:") return {};
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon != 0 && colon != std::string_view::npos && !address.starts_with("http://") &&
      !address.starts_with("https://") && absl::SimpleAtoi(address.substr(colon + 1), &port) &&
      port > 0 && port <= UINT16_MAX && std::ranges::all_of(address, absl::ascii_isgraph)) {
    return {};
  }
  return Invalid("the address is ", Quote(address), ", but must be HOST:PORT or unix:PATH");
}

Status CheckTls(const TlsOptions& tls) {
  if (tls.certificate.empty() != tls.key.empty()) {
    return Invalid("a TLS client certificate and its key must be given together");
  }
  for (const auto& [what, pem, mark] :
       {std::tuple("authority", &tls.ca, "CERTIFICATE-----"),
        std::tuple("certificate", &tls.certificate, "CERTIFICATE-----"),
        std::tuple("key", &tls.key, "PRIVATE KEY-----")}) {
    if (pem->empty() || absl::StrContains(*pem, mark)) continue;
    return Invalid("the TLS ", what, " is not PEM text with a line that ends in ", mark);
  }
  return {};
}

}  // namespace

Result<Client> Client::Connect(ConnectOptions options) {
  options.address = AddressOrDefault(options.address);
  TD_TRY(CheckAddress(options.address));
  if (!options.routing_key) options.routing_key = Variable("TENSORD_ROUTING_KEY");
  if (const std::string key = options.routing_key.value_or("");
      key.size() > kLongestKey || !std::ranges::all_of(key, absl::ascii_isgraph)) {
    return Invalid("the routing key may hold up to ", kLongestKey,
                   " printable ASCII characters, and no spaces");
  }
  if (!std::ranges::all_of(options.token, absl::ascii_isgraph)) {
    return Invalid("the token may hold only printable ASCII characters, and no spaces");
  }
  if (options.timeout.count() < 0 || options.connect_timeout.count() < 0 || options.retries < 0) {
    return Invalid("timeouts and the number of retries cannot be negative");
  }
  if (options.tls) TD_TRY(CheckTls(*options.tls));
  if (options.shared_memory && !options.address.starts_with("unix:")) {
    return Invalid("shared memory needs an address unix:PATH, not ", Quote(options.address));
  }
  return Client(Channel::Open(std::move(options)));
}

Result<std::vector<Client>> Client::ConnectReplicas(ConnectOptions options) {
  options.routing_key = "";
  std::vector<std::string> hosts = absl::StrSplit(AddressOrDefault(options.address), ',');
  for (std::string& host : hosts) {
    absl::StripAsciiWhitespace(&host);
    TD_TRY(CheckAddress(host));
  }
  std::vector<Client> replicas;
  for (const std::string& host : hosts) {
    ConnectOptions own = options;
    std::vector<std::string> addresses = {host};
    if (!host.starts_with("unix:")) {
      TD_ASSIGN_OR_RETURN(addresses, Resolve(host));
      if (own.tls && own.tls->server_name.empty()) own.tls->server_name = HostOf(host);
    }
    for (const std::string& address : addresses) {
      if (std::ranges::count(replicas, address, &Client::address) != 0) continue;
      own.address = address;
      TD_ASSIGN_OR_RETURN(Client replica, Connect(own));
      replicas.push_back(std::move(replica));
    }
  }
  return replicas;
}

const std::string& Client::address() const { return channel_->options().address; }

}  // namespace tensord::client
