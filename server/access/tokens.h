#ifndef TENSORD_SERVER_ACCESS_TOKENS_H_
#define TENSORD_SERVER_ACCESS_TOKENS_H_

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/access/token_file.h"

struct evp_md_st;

namespace tensord {

// What a token gives its bearer.
struct Grant {
  Scope scope;
  // The same for all tokens of a name, and small. 0 for --token, whose bearers are not one client.
  uint64_t client = 0;

  // Whether a call that began with `earlier` has no right now that this lacks.
  bool Covers(const Grant& earlier) const;
};

// The tokens that are valid now. It keeps only their digests, with a random salt, so that the time
// of a search tells nothing of any token. Thread-safe.
class Tokens {
 public:
  using Digest = std::array<uint8_t, 32>;

  struct Match {
    std::shared_ptr<const Grant> grant;
    Digest digest = {};
    uint64_t generation = 0;
  };

  // With none yet.
  static absl::StatusOr<std::unique_ptr<Tokens>> Create();
  ~Tokens();

  // Takes the place of all, at one instant.
  absl::Status Replace(const std::vector<TokenHolder>& holders);

  // `authorization` is that header's value, or empty. Fails with UNAUTHENTICATED.
  absl::StatusOr<Match> Check(std::string_view authorization) const;
  // False once the token is gone, or has another name or fewer rights. Cheap while nothing changes.
  bool StillHolds(Match& match) const;

 private:
  struct Entry {
    Digest digest;
    std::shared_ptr<const Grant> grant;
  };

  Tokens() = default;

  absl::StatusOr<Digest> DigestOf(std::string_view token) const;
  Match Find(const Digest& digest) const;

  evp_md_st* sha256_ = nullptr;
  std::array<uint8_t, 16> salt_ = {};
  std::atomic<uint64_t> generation_ = 0;  // Changes under the mutex.
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, Entry> entries_ ABSL_GUARDED_BY(mutex_);  // By the first 8 bytes.
  absl::flat_hash_map<std::string, uint64_t> client_of_name_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_ACCESS_TOKENS_H_
