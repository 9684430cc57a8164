#include "server/durable/program_files.h"

#include "server/durable/coding.h"
#include "server/durable/file_names.h"
#include "server/models/wait.h"
#include "server/telemetry/log.h"

namespace tensord::durable {
namespace {

absl::StatusOr<StoredProgram> ReadProgram(Folder& folder, const Key& key, const Entry& entry) {
  TD_ASSIGN_OR_RETURN(const Opened opened, folder.OpenEntry(key, entry.version));
  StoredProgram stored;
  TD_RETURN_IF_ERROR(opened.ReadBase([&](std::string_view piece) {
    stored.onnx.Append(piece);
    return absl::OkStatus();
  }));
  const uint64_t length = Fields(std::string(stored.onnx.Subcord(0, kNumberBytes))).Number();
  if (SaturatingAdd(kNumberBytes, length) > stored.onnx.size()) {
    return Damaged(BasePath(entry.file, key.kind), "its request is cut short");
  }
  stored.request = std::string(stored.onnx.Subcord(kNumberBytes, length));
  stored.onnx.RemovePrefix(kNumberBytes + length);
  return stored;
}

}  // namespace

Change ProgramChange(Key key, uint64_t version, const StoredProgram& stored) {
  const uint64_t bytes = kNumberBytes + stored.request.size() + stored.onnx.size();
  const auto write = [&stored](Sink sink) {
    constexpr size_t kPiece = size_t{256} << 10;
    std::string piece;
    PutNumber(piece, stored.request.size());
    TD_RETURN_IF_ERROR(sink(piece));
    TD_RETURN_IF_ERROR(sink(stored.request));
    for (size_t at = 0; at < stored.onnx.size(); at += kPiece) {
      absl::CopyCordToString(stored.onnx.Subcord(at, kPiece), &piece);
      TD_RETURN_IF_ERROR(sink(piece));
    }
    return absl::OkStatus();
  };
  return {.key = std::move(key), .entry = {.version = version, .base = {bytes}}, .write = write};
}

void RestorePrograms(Folder& folder, Scheduler& scheduler, Programs& programs,
                     DataDir::ProgramBuilder build) {
  std::map<Key, Entry> entries;
  folder.manifest().Inspect([&](const Contents& contents) {
    entries.insert(contents.entries.lower_bound({.kind = Kind::kProgram}), contents.entries.end());
  });
  for (const auto& [key, entry] : entries) {
    const Caller owner{.scope = {.space = key.space}, .cancellation = Cancellation()};
    const auto restore = [&]() -> absl::StatusOr<std::shared_ptr<const Program>> {
      TD_ASSIGN_OR_RETURN(Reservation memory, Wait(scheduler.Reserve(owner, entry.base.bytes)));
      absl::StatusOr<StoredProgram> stored = ReadProgram(folder, key, entry);
      if (stored.ok() || absl::IsDataLoss(stored.status())) {
        folder.SetDamaged(key, entry.file, !stored.ok());
      }
      TD_RETURN_IF_ERROR(stored.status());
      return Wait(build(scheduler, owner, *std::move(stored), std::move(memory)));
    };
    absl::StatusOr<std::shared_ptr<const Program>> program = restore();
    if (!program.ok()) {
      const std::string why =
          absl::StrCat(key.Describe(), " could not be restored: ", program.status().message(),
                       "; load it again, or unload it");
      Log(LogLevel::kError, why);
      program =
          absl::IsDataLoss(program.status())
              ? MakeError(absl::StatusCode::kDataLoss, "DAMAGED_FILE", key.name, why)
              : MakeError(absl::StatusCode::kFailedPrecondition, "NOT_RESTORED", key.name, why);
    }
    programs.PutStored(owner.scope, key.name, std::move(program), entry.version);
  }
}

}  // namespace tensord::durable
