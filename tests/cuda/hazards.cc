#include "tests/cuda/hazards.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace tensord::testing {

void VectorClock::Tick(size_t stream) {
  ticks_.resize(std::max(ticks_.size(), stream + 1));
  ++ticks_[stream];
}

void VectorClock::Merge(const VectorClock& other) {
  ticks_.resize(std::max(ticks_.size(), other.ticks_.size()));
  for (size_t i = 0; i < other.ticks_.size(); ++i) ticks_[i] = std::max(ticks_[i], other.ticks_[i]);
}

bool VectorClock::Covers(const VectorClock& other, size_t except) const {
  for (size_t i = 0; i < other.ticks_.size(); ++i) {
    if (i != except && at(i) < other.ticks_[i]) return false;
  }
  return true;
}

Hazards::~Hazards() {
  for (const auto& [data, block] : blocks_) std::free(const_cast<std::byte*>(data));
}

std::byte* Hazards::Allocate(size_t bytes, int device) {
  void* data = nullptr;
  if (posix_memalign(&data, 256, bytes) != 0) return nullptr;
  std::memset(data, 0xcd, std::min<size_t>(bytes, 1 << 20));
  blocks_[static_cast<std::byte*>(data)] = {bytes, device};
  bytes_on_[device] += bytes;
  return static_cast<std::byte*>(data);
}

std::string Hazards::Free(std::byte* data, int device, const VectorClock& known) {
  const auto block = blocks_.find(data);
  if (block == blocks_.end() || block->second.device != device) {
    return "a free of memory that this device did not allocate";
  }
  for (const Record& use : block->second.uses) {
    if (known.at(use.stream) < use.tick) {
      return absl::StrCat("memory was freed while stream ", use.stream, " may still use it");
    }
  }
  bytes_on_[device] -= block->second.bytes;
  blocks_.erase(block);
  std::free(data);
  return "";
}

size_t Hazards::bytes_on(int device) const {
  return bytes_on_.contains(device) ? bytes_on_.at(device) : 0;
}

bool Hazards::IsPinned(const std::byte* data) {
  const Block* block = Find(data, 1);
  return block != nullptr && block->device == kPinned;
}

Hazards::Block* Hazards::Find(const std::byte* data, size_t bytes) {
  auto block = blocks_.upper_bound(data);
  if (block == blocks_.begin()) return nullptr;
  --block;
  const size_t offset =
      reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(block->first);
  return offset + bytes <= block->second.bytes ? &block->second : nullptr;
}

std::string Hazards::Use(const Access& access, size_t stream, const VectorClock& clock,
                         const VectorClock& host) {
  if (access.bytes == 0) return "";
  Block* block = Find(access.data, access.bytes);
  if (block == nullptr) return "an access is out of bounds, or to freed or pageable memory";
  if (block->device != kPinned && block->device != access.device) {
    return "an access is to another device's memory";
  }
  std::erase_if(block->uses, [&](const Record& use) { return host.at(use.stream) >= use.tick; });
  std::string found;
  for (const Record& use : block->uses) {
    const bool overlaps = access.data < use.access.data + use.access.bytes &&
                          use.access.data < access.data + access.bytes;
    if (overlaps && (access.writes || use.access.writes) && clock.at(use.stream) < use.tick) {
      found = absl::StrCat(
          "stream ", stream, access.writes ? " writes" : " reads", " memory that stream ",
          use.stream, use.access.writes ? " writes" : " reads", ", with no event between them");
    }
  }
  block->uses.push_back({access, stream, clock.at(stream)});
  return found;
}

}  // namespace tensord::testing
