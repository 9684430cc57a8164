#include "server/access/certificates.h"

#include <memory>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "kernels/tensor/error.h"
#include "openssl/err.h"
#include "openssl/pem.h"
#include "openssl/ssl.h"

namespace tensord {
namespace {

template <typename T, auto Free>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Free), Free>>;
using Certificate = Owned<X509, X509_free>;

// gRPC takes C strings, so nothing after a zero byte counts.
Owned<BIO, BIO_free> Reader(const std::string& pem) {
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(pem.c_str(), -1));
}

// OpenSSL would otherwise ask at the terminal.
int NoPassphrase(char* /*into*/, int /*size*/, int /*writing*/, void* /*state*/) { return -1; }

std::string_view LastReason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return reason == nullptr ? "no reason is given" : reason;
}

absl::StatusOr<std::vector<Certificate>> ReadCertificates(std::string_view flag,
                                                          const std::string& pem) {
  std::vector<Certificate> found;
  const auto reader = Reader(pem);
  ERR_clear_error();
  while (X509* next = PEM_read_bio_X509_AUX(reader.get(), nullptr, NoPassphrase, nullptr)) {
    found.emplace_back(next);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return Invalid(flag, ": certificate ", found.size() + 1, " is damaged or cut short");
  }
  if (found.empty()) {
    return Invalid(flag, " holds no certificate in PEM format, which begins with ",
                   "-----BEGIN CERTIFICATE-----");
  }
  return found;
}

absl::Time ToTime(const ASN1_TIME* time) {
  std::tm parts = {};
  if (ASN1_TIME_to_tm(time, &parts) != 1) return absl::UnixEpoch();
  return absl::FromTM(parts, absl::UTCTimeZone());
}

}  // namespace

absl::StatusOr<Validity> CheckCertificates(const Certificates& certificates) {
  const absl::Cleanup forget_errors = [] { ERR_clear_error(); };
  TD_ASSIGN_OR_RETURN(const auto chain, ReadCertificates("--tls-cert", certificates.chain));
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(Reader(certificates.key).get(), nullptr, NoPassphrase, nullptr));
  if (key == nullptr) {
    return Invalid(absl::StrContains(certificates.key, "ENCRYPTED")
                       ? "--tls-key has a passphrase; decrypt it with `openssl pkey`"
                       : "--tls-key holds no private key in PEM format");
  }
  X509* const own = chain[0].get();
  if (X509_check_private_key(own, key.get()) != 1) {
    return Invalid("--tls-key is not the key of the first certificate in --tls-cert");
  }
  // This refuses keys and signatures that are too weak.
  const Owned<SSL_CTX, SSL_CTX_free> trial(SSL_CTX_new(TLS_server_method()));
  for (const Certificate& link : chain) {
    if (trial == nullptr ||
        (link.get() == own ? SSL_CTX_use_certificate(trial.get(), own)
                           : SSL_CTX_add1_chain_cert(trial.get(), link.get())) != 1) {
      return Invalid("--tls-cert cannot be used: ", LastReason());
    }
  }
  if (!certificates.client_ca.empty()) {
    TD_RETURN_IF_ERROR(ReadCertificates("--tls-client-ca", certificates.client_ca).status());
  }
  return Validity{ToTime(X509_get0_notBefore(own)), ToTime(X509_get0_notAfter(own))};
}

}  // namespace tensord
