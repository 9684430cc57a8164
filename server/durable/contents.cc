#include "server/durable/contents.h"

#include <algorithm>
#include <optional>

#include "kernels/tensor/error.h"
#include "server/durable/coding.h"

namespace tensord::durable {
namespace {

enum Tag : uint8_t { kEntry = 1, kRemoval = 2, kCeiling = 3, kLastFile = 4, kRetired = 5 };

void PutKey(std::string& edits, const Key& key) {
  PutNumber(edits, static_cast<uint64_t>(key.kind));
  PutText(edits, key.space);
  PutText(edits, key.name);
}

std::optional<Kind> ReadKind(Fields& fields) {
  const uint64_t number = fields.Number();
  if (number != 1 && number != 2) return std::nullopt;
  return static_cast<Kind>(number);
}

std::optional<Key> ReadKey(Fields& fields) {
  const std::optional<Kind> kind = ReadKind(fields);
  if (!kind) return std::nullopt;
  return Key{*kind, std::string(fields.Text()), std::string(fields.Text())};
}

std::optional<Entry> ReadEntry(Fields& fields, Kind kind) {
  Entry entry{.version = fields.Number(),
              .file = fields.Number(),
              .base = {fields.Number(), fields.Number()},
              .log = {fields.Number(), fields.Number()},
              .damaged = fields.Number() != 0};
  if (kind == Kind::kProgram) return entry;
  entry.idle_seconds = static_cast<uint32_t>(fields.Number());
  entry.device = fields.Text();
  const std::optional<DType> dtype = ParseDType(fields.Text());
  const uint64_t rank = fields.Number();
  if (!dtype || rank > kMaxRank) return std::nullopt;
  entry.dtype = *dtype;
  for (uint64_t i = 0; i < rank; ++i) entry.shape.push_back(static_cast<int64_t>(fields.Number()));
  const absl::StatusOr<size_t> bytes = CheckedByteSize(entry.dtype, entry.shape);
  if (!bytes.ok() || *bytes > entry.base.bytes) return std::nullopt;
  return entry;
}

// Without `entry`, removes the key.
void Replace(Contents& contents, Key key, std::optional<Entry> entry) {
  if (const auto old = contents.entries.find(key); old != contents.entries.end()) {
    if (!old->second.damaged && (!entry || entry->file != old->second.file)) {
      contents.retired[old->second.file] = key.kind;
    }
    contents.damaged -= old->second.damaged ? 1 : 0;
    contents.entries.erase(old);
  }
  if (!entry) return;
  contents.damaged += entry->damaged ? 1 : 0;
  contents.last_file = std::max(contents.last_file, entry->file);
  contents.ceiling = std::max(contents.ceiling, entry->version);
  contents.entries.emplace(std::move(key), *std::move(entry));
}

}  // namespace

std::string Key::Describe() const {
  return absl::StrCat(kind == Kind::kTensor ? "tensor " : "program ", Quote(name),
                      space.empty() ? "" : " of " + Quote(space));
}

void PutEntry(std::string& edits, const Key& key, const Entry& entry) {
  PutNumber(edits, kEntry);
  PutKey(edits, key);
  for (const uint64_t number : {entry.version, entry.file, entry.base.bytes, entry.base.checksum,
                                entry.log.bytes, entry.log.checksum, uint64_t{entry.damaged}}) {
    PutNumber(edits, number);
  }
  if (key.kind == Kind::kProgram) return;
  PutNumber(edits, entry.idle_seconds);
  PutText(edits, entry.device);
  PutText(edits, DTypeName(entry.dtype));
  PutNumber(edits, entry.shape.size());
  for (const int64_t size : entry.shape) PutNumber(edits, size);
}

void PutRemoval(std::string& edits, const Key& key) {
  PutNumber(edits, kRemoval);
  PutKey(edits, key);
}

void PutCeiling(std::string& edits, uint64_t version) {
  PutNumber(edits, kCeiling);
  PutNumber(edits, version);
}

bool Contents::Apply(std::string_view edits) {
  Fields fields(edits);
  while (!fields.empty()) {
    const uint64_t tag = fields.Number();
    if (tag == kEntry || tag == kRemoval) {
      std::optional<Key> key = ReadKey(fields);
      if (!key) return false;
      std::optional<Entry> entry = tag == kEntry ? ReadEntry(fields, key->kind) : std::nullopt;
      if (tag == kEntry && !entry) return false;
      Replace(*this, *std::move(key), std::move(entry));
    } else if (tag == kCeiling) {
      ceiling = std::max(ceiling, fields.Number());
    } else if (tag == kLastFile) {
      last_file = std::max(last_file, fields.Number());
    } else if (const auto kind = tag == kRetired ? ReadKind(fields) : std::nullopt) {
      retired[fields.Number()] = *kind;
    } else {
      return false;
    }
  }
  return fields.ok();
}

std::vector<std::string> EncodeEntries(const Contents& contents) {
  constexpr size_t kPiece = size_t{1} << 20;
  std::vector<std::string> pieces;
  for (const auto& [key, entry] : contents.entries) {
    if (pieces.empty() || pieces.back().size() >= kPiece) pieces.emplace_back();
    PutEntry(pieces.back(), key, entry);
  }
  return pieces;
}

std::string EncodeRest(const Contents& contents) {
  std::string edits;
  PutCeiling(edits, contents.ceiling);
  PutNumber(edits, kLastFile);
  PutNumber(edits, contents.last_file);
  for (const auto& [file, kind] : contents.retired) {
    PutNumber(edits, kRetired);
    PutNumber(edits, static_cast<uint64_t>(kind));
    PutNumber(edits, file);
  }
  return edits;
}

}  // namespace tensord::durable
