#ifndef TENSORD_SERVER_DURABLE_TIDY_H_
#define TENSORD_SERVER_DURABLE_TIDY_H_

#include "server/durable/manifest.h"

namespace tensord::durable {

// Finishes what the last server left undone: names the files that it committed, and removes those
// that it retired or never committed. Logs what is missing or unknown, and leaves the latter alone.
// Returns the highest number that any file has had.
absl::StatusOr<uint64_t> Tidy(FileSystem& files, Manifest& manifest);

// Removes all files of this number, or else leaves a name by which Tidy knows them.
absl::Status RemoveFiles(FileSystem& files, uint64_t file, Kind kind);

// Moves the files of a damaged entry to where the server never looks.
void SetAside(FileSystem& files, const Key& key, const Entry& entry);

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_TIDY_H_
