// Finds memory that streams use with nothing to order them, by vector clocks.
#ifndef TENSORD_TESTS_CUDA_HAZARDS_H_
#define TENSORD_TESTS_CUDA_HAZARDS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tensord::testing {

// For each stream, how many of its operations are known to come first.
class VectorClock {
 public:
  uint64_t at(size_t stream) const { return stream < ticks_.size() ? ticks_[stream] : 0; }
  void Tick(size_t stream);
  void Merge(const VectorClock& other);
  // Whether this knows all that `other` does, leaving out the stream `except`.
  bool Covers(const VectorClock& other, size_t except = SIZE_MAX) const;

 private:
  std::vector<uint64_t> ticks_;
};

// The allocations, and the uses of each that the host has not yet seen end. Not thread-safe.
// Methods that return a string give what is wrong, or "".
class Hazards {
 public:
  static constexpr int kPinned = -1;

  struct Access {
    const std::byte* data;
    size_t bytes;
    bool writes;
    int device;  // Whose memory it must be, unless it is pinned.
  };

  ~Hazards();

  // Full of a pattern, not of zeros. `device` may be kPinned.
  std::byte* Allocate(size_t bytes, int device);
  // Only right if `known`, the clock of whoever frees it, is past every use.
  std::string Free(std::byte* data, int device, const VectorClock& known);
  size_t bytes_on(int device) const;
  bool IsPinned(const std::byte* data);

  // Notes a use by the latest operation of `stream`, whose clock is `clock`.
  std::string Use(const Access& access, size_t stream, const VectorClock& clock,
                  const VectorClock& host);

 private:
  struct Record {
    Access access;
    size_t stream;
    uint64_t tick;
  };
  struct Block {
    size_t bytes;
    int device;
    std::vector<Record> uses;
  };

  // Null unless one block holds the whole range.
  Block* Find(const std::byte* data, size_t bytes);

  std::map<const std::byte*, Block> blocks_;
  std::map<int, size_t> bytes_on_;
};

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_CUDA_HAZARDS_H_
