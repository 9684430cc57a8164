// The two kinds of field in the manifest and the row logs, and the checksum of every file.
#ifndef TENSORD_SERVER_DURABLE_CODING_H_
#define TENSORD_SERVER_DURABLE_CODING_H_

#include <cstdint>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace tensord::durable {

inline constexpr size_t kNumberBytes = 8;

// Little-endian.
void PutNumber(std::string& to, uint64_t number);
// Its length as a number, then its bytes.
void PutText(std::string& to, std::string_view text);

// Takes fields off the front of some bytes. Once they run out, it gives zeros and is not ok.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : rest_(bytes) {}

  uint64_t Number();
  std::string_view Text() { return Bytes(Number()); }
  std::string_view Bytes(uint64_t count);

  bool ok() const { return ok_; }
  bool empty() const { return rest_.empty(); }

 private:
  std::string_view rest_;
  bool ok_ = true;
};

// XXH3, in 64 bits.
uint64_t Checksum(std::string_view bytes, uint64_t seed);

// The same, of bytes that come in pieces.
class RunningChecksum {
 public:
  explicit RunningChecksum(uint64_t seed = 0);
  RunningChecksum(const RunningChecksum&) = delete;
  RunningChecksum& operator=(const RunningChecksum&) = delete;
  ~RunningChecksum();

  void Add(std::string_view bytes);
  uint64_t value() const;

 private:
  XXH3_state_s* const state_;
};

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_CODING_H_
