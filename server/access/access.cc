#include "server/access/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

constexpr auto kBetweenLooks = std::chrono::milliseconds(500);
// A certificate whose issuer's clock is this far ahead will serve in a moment.
constexpr absl::Duration kClockSkew = absl::Minutes(5);
constexpr size_t kShortestSafeToken = 16;

// A host's name counts as beyond, whatever it resolves to now: gRPC resolves it again.
bool ReachesOnlyThisMachine(std::string_view listen) {
  if (listen.starts_with("unix:")) return true;
  std::string host(listen.substr(0, listen.rfind(':')));
  if (absl::EqualsIgnoreCase(host, "localhost")) return true;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  std::array<uint8_t, 4> v4 = {};
  if (inet_pton(AF_INET, host.c_str(), v4.data()) == 1) return v4[0] == IN_LOOPBACKNET;
  in6_addr v6 = {};
  if (inet_pton(AF_INET6, host.c_str(), &v6) != 1) return false;
  return IN6_IS_ADDR_LOOPBACK(&v6) ||
         (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == IN_LOOPBACKNET);
}

absl::Status CheckSettings(const AccessSettings& settings, std::string_view listen) {
  if (settings.tls_cert.empty() != settings.tls_key.empty()) {
    return Invalid("TLS needs both --tls-cert and --tls-key, which may name one file");
  }
  if (settings.tls_cert.empty() && !settings.tls_client_ca.empty()) {
    return Invalid("--tls-client-ca needs --tls-cert and --tls-key");
  }
  // Such a mistake must not put a key into the log, as the name of a file that is missing.
  for (const std::string* path :
       {&settings.tls_cert, &settings.tls_key, &settings.tls_client_ca, &settings.token_file}) {
    if (absl::StrContains(*path, "-----BEGIN") || absl::StrContains(*path, '\n')) {
      return Invalid("--token-file and the --tls flags take the path of a file, not its content");
    }
  }
  if (!settings.token.empty()) TD_RETURN_IF_ERROR(Within("--token", CheckToken(settings.token)));

  const bool authenticates = settings.has_tokens() || !settings.tls_client_ca.empty();
  if (authenticates && settings.no_auth) {
    Log(LogLevel::kWarn, "--no-auth has no effect beside a token or --tls-client-ca");
  }
  if (ReachesOnlyThisMachine(listen)) return absl::OkStatus();
  if (!authenticates && !settings.no_auth) {
    return absl::FailedPreconditionError(absl::StrCat(
        "--listen is ", Quote(listen), ", which is not a loopback address, and there is no ",
        "authentication: give --token, --token-file or --tls-client-ca, or --no-auth to let in ",
        "all who can reach it"));
  }
  if (!authenticates) {
    Log(LogLevel::kWarn, "--no-auth: all who can reach --listen may use and change everything");
  } else if (settings.tls_cert.empty()) {
    Log(LogLevel::kWarn, "without --tls-cert, tokens and tensors cross the network in the clear");
  }
  return absl::OkStatus();
}

std::string Day(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M UTC", time, absl::UTCTimeZone());
}

}  // namespace

Access::Access(const AccessSettings& settings) : settings_(settings) {
  using Files = std::vector<WatchedFiles::File>;
  if (!settings.token_file.empty()) {
    token_file_.emplace(Files{{"--token-file", settings.token_file}});
  }
  if (settings.tls_cert.empty()) return;
  Files files = {{"--tls-cert", settings.tls_cert}, {"--tls-key", settings.tls_key}};
  if (!settings.tls_client_ca.empty()) files.push_back({"--tls-client-ca", settings.tls_client_ca});
  tls_files_.emplace(std::move(files));
}

absl::StatusOr<std::unique_ptr<Access>> Access::Open(const AccessSettings& settings,
                                                     std::string_view listen) {
  // Before OpenSSL's first use. Nothing joins gRPC's threads, so one may still be ending, and
  // freeing its part of OpenSSL's state, when the handlers of exit would tear that down.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  TD_RETURN_IF_ERROR(CheckSettings(settings, listen));
  std::unique_ptr<Access> access(new Access(settings));
  if (settings.has_tokens()) {
    TD_ASSIGN_OR_RETURN(access->tokens_, Tokens::Create());
    TD_RETURN_IF_ERROR(access->LoadTokens());
  }
  TD_RETURN_IF_ERROR(access->LoadCertificates());
  return access;
}

std::shared_ptr<const Certificates> Access::certificates() const {
  const absl::MutexLock lock(mutex_);
  return certificates_;
}

absl::Status Access::LoadTokens() {
  std::vector<TokenHolder> holders;
  if (token_file_) {
    TD_ASSIGN_OR_RETURN(const std::vector<std::string> text, token_file_->Read());
    TD_ASSIGN_OR_RETURN(holders, ParseTokenFile(text[0], settings_.token_file));
  }
  const size_t names = holders.size();
  if (!settings_.token.empty()) holders.push_back({.tokens = {settings_.token}});
  TD_RETURN_IF_ERROR(tokens_->Replace(holders));
  if (token_file_) Log(LogLevel::kInfo, absl::StrCat("names in --token-file: ", names));

  std::vector<std::string> weak;
  for (const auto& [scope, tokens] : holders) {
    if (std::ranges::min(tokens, {}, &std::string::size).size() >= kShortestSafeToken) continue;
    weak.push_back(scope.space.empty() ? "--token" : Quote(scope.space));
  }
  if (!weak.empty()) {
    Log(LogLevel::kWarn, absl::StrCat("a token of under ", kShortestSafeToken,
                                      " characters can be guessed: ", weak[0],
                                      weak.size() > 1 ? " and others have one" : " has one",
                                      "; `openssl rand -hex 24` makes a good one"));
  }
  return absl::OkStatus();
}

absl::Status Access::LoadCertificates() {
  if (!tls_files_) return absl::OkStatus();
  retry_certificates_at_ = absl::InfiniteFuture();
  TD_ASSIGN_OR_RETURN(std::vector<std::string> pem, tls_files_->Read());
  pem.resize(3);
  auto next = std::make_shared<const Certificates>(Certificates{pem[0], pem[1], pem[2]});
  TD_ASSIGN_OR_RETURN(const Validity validity, CheckCertificates(*next));
  const absl::Time now = absl::Now();
  const std::string dates =
      absl::StrCat("--tls-cert is valid from ", Day(validity.from), " until ", Day(validity.until));
  const bool is_early = validity.from > now + kClockSkew;
  if (is_early) retry_certificates_at_ = validity.from;
  if (is_early || validity.until < now) {
    return Invalid(dates, ", and it is now ", Day(now));
  }
  {
    const absl::MutexLock lock(mutex_);
    certificates_ = std::move(next);
  }
  Log(LogLevel::kInfo, dates);
  return absl::OkStatus();
}

void Access::Refresh(bool forced) {
  const auto report = [](std::string_view what, const absl::Status& status) {
    if (status.ok()) return;
    Log(LogLevel::kError, absl::StrCat("the ", what, " are unchanged: ", status.message()));
  };
  if (token_file_ && (forced || token_file_->HaveSettledAnew())) report("tokens", LoadTokens());
  if (tls_files_ && (forced || tls_files_->HaveSettledAnew() ||
                     absl::Now() + kClockSkew >= retry_certificates_at_)) {
    report("certificates", LoadCertificates());
  }
}

void Access::Poll() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_look_) return;
  next_look_ = now + kBetweenLooks;
  Refresh(/*forced=*/false);
}

void Access::Reload() { Refresh(/*forced=*/true); }

}  // namespace tensord
