#ifndef TENSORD_SERVER_ACCESS_ACCESS_H_
#define TENSORD_SERVER_ACCESS_ACCESS_H_

#include <memory>
#include <optional>

#include "absl/synchronization/mutex.h"
#include "server/access/certificates.h"
#include "server/access/settings.h"
#include "server/access/tokens.h"
#include "server/access/watched_files.h"

namespace tensord {

// The server's tokens and certificates, kept up with their files. The const methods are for any
// thread, and the others for one.
class Access {
 public:
  // Fails if the settings do not fit together, if a file is bad, or if they would leave a server
  // on the address `listen` open to other machines without saying so.
  static absl::StatusOr<std::unique_ptr<Access>> Open(const AccessSettings& settings,
                                                      std::string_view listen);

  // Null if calls need none.
  const Tokens* tokens() const { return tokens_.get(); }
  // Null without TLS. Another object after each change.
  std::shared_ptr<const Certificates> certificates() const;
  // Where --model-dir loads to.
  std::string_view folder_space() const { return tokens_ != nullptr ? Scope::kShared : ""; }

  // Takes up the files that have changed. To be called often; it looks only now and then.
  void Poll();
  // Reads all files now. In both, what is bad is logged, and leaves the old in force.
  void Reload();

 private:
  explicit Access(const AccessSettings& settings);

  absl::Status LoadTokens();
  absl::Status LoadCertificates();
  void Refresh(bool forced);

  const AccessSettings settings_;
  std::unique_ptr<Tokens> tokens_;
  std::optional<WatchedFiles> token_file_;
  std::optional<WatchedFiles> tls_files_;
  std::chrono::steady_clock::time_point next_look_;
  absl::Time retry_certificates_at_ = absl::InfiniteFuture();  // If they are not yet valid.
  mutable absl::Mutex mutex_;
  std::shared_ptr<const Certificates> certificates_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_ACCESS_ACCESS_H_
