#ifndef TENSORD_SERVER_ACCESS_CERTIFICATES_H_
#define TENSORD_SERVER_ACCESS_CERTIFICATES_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace tensord {

// The contents of the three files, in PEM.
struct Certificates {
  std::string chain;
  std::string key;
  std::string client_ca;  // Empty unless clients need a certificate.
};

struct Validity {
  absl::Time from;
  absl::Time until;
};

// Fails, naming the flag and the cause, unless a handshake could use them. gRPC would tell only
// that it cannot listen. Returns the dates of the server's certificate.
absl::StatusOr<Validity> CheckCertificates(const Certificates& certificates);

}  // namespace tensord

#endif  // TENSORD_SERVER_ACCESS_CERTIFICATES_H_
