// The updates that a tensor has had since its file was written. Only the manifest says how much of
// a log counts, and has the checksum of that much. docs/durability.md has the layout.
#ifndef TENSORD_SERVER_DURABLE_ROW_LOG_H_
#define TENSORD_SERVER_DURABLE_ROW_LOG_H_

#include <functional>

#include "absl/functional/function_ref.h"
#include "server/durable/contents.h"
#include "server/durable/file_system.h"
#include "server/store/row_update.h"

namespace tensord::durable {

// Counts memory for as long as the result lives, or refuses it.
using MemoryGrant = std::function<absl::StatusOr<Reservation>(size_t bytes)>;

// Writes a record after `end`, and moves that. The operands are on the host.
absl::Status AppendRows(File& log, const RowUpdate& update, Extent& end);
// The same, for a record of another log.
absl::Status AppendRecord(File& log, std::string_view record, Extent& end);

// Gives each record between two ends that the log has had. The checksum comes last, so whatever was
// made of them must be thrown away if this fails.
absl::Status ReadRecords(File& log, const std::string& path, Extent from, Extent to,
                         const MemoryGrant& grant,
                         absl::FunctionRef<absl::Status(std::string_view)> take);

// Has `change` called on these bytes of a table, aligned as they are in it.
using TableEditor = absl::FunctionRef<absl::Status(size_t offset, size_t bytes,
                                                   absl::FunctionRef<void(std::byte*)> change)>;

// Stays within the table whatever the record holds.
absl::Status ApplyRecord(std::string_view record, const std::string& path, size_t table_bytes,
                         TableEditor edit);

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_ROW_LOG_H_
