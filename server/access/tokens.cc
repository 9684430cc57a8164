#include "server/access/tokens.h"

#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "openssl/crypto.h"
#include "openssl/evp.h"
#include "openssl/rand.h"

namespace tensord {
namespace {

uint64_t KeyOf(const Tokens::Digest& digest) {
  uint64_t key = 0;
  std::memcpy(&key, digest.data(), sizeof(key));
  return key;
}

}  // namespace

bool Grant::Covers(const Grant& earlier) const {
  const Scope& had = earlier.scope;
  return scope.space == had.space && (scope.may_store || !had.may_store) &&
         (scope.is_admin || !had.is_admin) &&
         (scope.quota == 0 || (had.quota != 0 && scope.quota >= had.quota));
}

absl::StatusOr<std::unique_ptr<Tokens>> Tokens::Create() {
  std::unique_ptr<Tokens> tokens(new Tokens);
  tokens->sha256_ = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  if (tokens->sha256_ == nullptr ||
      RAND_bytes(tokens->salt_.data(), static_cast<int>(tokens->salt_.size())) != 1) {
    return absl::InternalError("OpenSSL has no SHA-256 or no random numbers, which tokens need");
  }
  return tokens;
}

Tokens::~Tokens() { EVP_MD_free(sha256_); }

absl::StatusOr<Tokens::Digest> Tokens::DigestOf(std::string_view token) const {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  Digest digest = {};
  if (context == nullptr || EVP_DigestInit_ex(context.get(), sha256_, nullptr) != 1 ||
      EVP_DigestUpdate(context.get(), salt_.data(), salt_.size()) != 1 ||
      EVP_DigestUpdate(context.get(), token.data(), token.size()) != 1 ||
      EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) != 1) {
    return absl::InternalError("OpenSSL failed to compute a digest");
  }
  return digest;
}

absl::Status Tokens::Replace(const std::vector<TokenHolder>& holders) {
  absl::flat_hash_map<uint64_t, Entry> entries;
  for (const TokenHolder& holder : holders) {
    const auto grant = std::make_shared<Grant>(Grant{.scope = holder.scope});
    if (const std::string& name = holder.scope.space; !name.empty()) {
      const absl::MutexLock lock(mutex_);
      grant->client = client_of_name_.try_emplace(name, client_of_name_.size() + 1).first->second;
    }
    for (const std::string& token : holder.tokens) {
      TD_ASSIGN_OR_RETURN(const Digest digest, DigestOf(token));
      if (!entries.try_emplace(KeyOf(digest), Entry{digest, grant}).second) {
        return Invalid("--token is also a token of --token-file");
      }
    }
  }
  const absl::MutexLock lock(mutex_);
  entries_.swap(entries);
  ++generation_;
  return absl::OkStatus();
}

Tokens::Match Tokens::Find(const Digest& digest) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto it = entries_.find(KeyOf(digest));
  const bool found = it != entries_.end() &&
                     CRYPTO_memcmp(it->second.digest.data(), digest.data(), digest.size()) == 0;
  return {found ? it->second.grant : nullptr, digest, generation_};
}

absl::StatusOr<Tokens::Match> Tokens::Check(std::string_view authorization) const {
  constexpr std::string_view kScheme = "bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs a token, in the header \"authorization: Bearer TOKEN\"");
  }
  TD_ASSIGN_OR_RETURN(const Digest digest,
                      DigestOf(absl::StripAsciiWhitespace(authorization.substr(kScheme.size()))));
  Match match = Find(digest);
  if (match.grant == nullptr) return absl::UnauthenticatedError("the token is not valid here");
  return match;
}

bool Tokens::StillHolds(Match& match) const {
  if (match.generation == generation_) return true;
  const Match now = Find(match.digest);
  if (now.grant == nullptr || !now.grant->Covers(*match.grant)) return false;
  match.generation = now.generation;
  return true;
}

}  // namespace tensord
