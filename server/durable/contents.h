// What the manifest says that the folder holds, and the edits that its records are made of.
#ifndef TENSORD_SERVER_DURABLE_CONTENTS_H_
#define TENSORD_SERVER_DURABLE_CONTENTS_H_

#include <compare>
#include <map>
#include <string>
#include <vector>

#include "kernels/tensor/shape.h"

namespace tensord::durable {

// The numbers are the layout's.
enum class Kind : uint8_t { kTensor = 1, kProgram = 2 };

struct Key {
  Kind kind = Kind::kTensor;
  std::string space;
  std::string name;

  auto operator<=>(const Key&) const = default;
  // `tensor "w"`, and its namespace if it has one.
  std::string Describe() const;
};

// The first bytes of a file, and their checksum.
struct Extent {
  uint64_t bytes = 0;
  uint64_t checksum = 0;

  bool operator==(const Extent&) const = default;
};

struct Entry {
  uint64_t version = 0;
  uint64_t file = 0;  // The number in the names of its files.
  Extent base;
  Extent log;  // Of row updates, which apply to the base in order.
  // Its files failed a check, so they are kept when it is replaced or deleted.
  bool damaged = false;

  // The rest is a tensor's.
  uint32_t idle_seconds = 0;
  std::string device;  // Empty for the host.
  DType dtype = DType::kUInt8;
  Shape shape;
};

// Each of these appends one edit to `edits`.
void PutEntry(std::string& edits, const Key& key, const Entry& entry);
void PutRemoval(std::string& edits, const Key& key);
void PutCeiling(std::string& edits, uint64_t version);

struct Contents {
  std::map<Key, Entry> entries;
  // The files of entries that were replaced or deleted, until they are known to be gone.
  std::map<uint64_t, Kind> retired;
  size_t damaged = 0;  // Of the entries.
  uint64_t last_file = 0;
  uint64_t ceiling = 0;  // No version that a server has given out is higher.

  // False if `edits` make no sense, and then some may have been applied.
  bool Apply(std::string_view edits);
};

// Edits that build all of `contents` from nothing, in pieces of about a MiB. The first function
// covers `entries`, and the second the rest.
std::vector<std::string> EncodeEntries(const Contents& contents);
std::string EncodeRest(const Contents& contents);

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_CONTENTS_H_
