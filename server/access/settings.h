// Where the server listens, who may call it, and what a connection may hold.
#ifndef TENSORD_SERVER_ACCESS_SETTINGS_H_
#define TENSORD_SERVER_ACCESS_SETTINGS_H_

#include <cstdint>
#include <string>

#include "absl/time/time.h"

namespace tensord {

// Each text is empty if its flag is not given.
struct AccessSettings {
  std::string token;
  std::string token_file;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  bool no_auth = false;

  bool has_tokens() const { return !token.empty() || !token_file.empty(); }
};

struct TransportLimits {
  uint64_t max_connections = 0;
  uint64_t max_connection_streams = 0;
  uint64_t stream_window = 0;
  absl::Duration handshake_timeout;
  absl::Duration idle_timeout;  // Zero for none.
};

}  // namespace tensord

#endif  // TENSORD_SERVER_ACCESS_SETTINGS_H_
