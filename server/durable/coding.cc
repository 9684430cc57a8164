#include "server/durable/coding.h"

#include <xxhash.h>

#include <bit>
#include <cstring>

namespace tensord::durable {

static_assert(std::endian::native == std::endian::little);

void PutNumber(std::string& to, uint64_t number) {
  to.append(reinterpret_cast<const char*>(&number), kNumberBytes);
}

void PutText(std::string& to, std::string_view text) {
  PutNumber(to, text.size());
  to.append(text);
}

uint64_t Fields::Number() {
  uint64_t number = 0;
  const std::string_view bytes = Bytes(kNumberBytes);
  if (ok_) std::memcpy(&number, bytes.data(), kNumberBytes);
  return number;
}

std::string_view Fields::Bytes(uint64_t count) {
  ok_ = ok_ && count <= rest_.size();
  const std::string_view bytes = rest_.substr(0, ok_ ? count : 0);
  rest_.remove_prefix(ok_ ? count : rest_.size());
  return bytes;
}

uint64_t Checksum(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

RunningChecksum::RunningChecksum(uint64_t seed) : state_(XXH3_createState()) {
  XXH3_64bits_reset_withSeed(state_, seed);
}

RunningChecksum::~RunningChecksum() { XXH3_freeState(state_); }

void RunningChecksum::Add(std::string_view bytes) {
  XXH3_64bits_update(state_, bytes.data(), bytes.size());
}

uint64_t RunningChecksum::value() const { return XXH3_64bits_digest(state_); }

}  // namespace tensord::durable
