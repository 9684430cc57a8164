// Parts of a file as buffers.
//
// A mapping alone shows what others write to its file, and faults once that is cut short. So the
// file is also leased: the system holds back whoever opens it for writing, for 45 s by default,
// while the mappings are moved into memory under their readers. Without a lease, only a file that
// has been made read-only is mapped, and a write to it is noticed afterwards.
#ifndef TENSORD_SERVER_MODELS_MAPPED_FILE_H_
#define TENSORD_SERVER_MODELS_MAPPED_FILE_H_

#include <memory>
#include <vector>

#include "formats/input_file.h"
#include "server/schedule/scheduler.h"

namespace tensord {

// One thread at a time may use it. Its buffers may be read and dropped on any.
class MappedFile {
 public:
  explicit MappedFile(InputFile file) : file_(std::move(file)) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  // Lets writers go on, so no buffer may still be mapped and in use.
  ~MappedFile();

  const InputFile& file() const { return file_; }

  // Must succeed before Map. A failure says why a mapping would not be safe.
  absl::Status Protect();
  bool leased() const { return leased_; }
  // A private buffer may be written like any other: the system then copies the pages concerned.
  // Nothing may write to it during MoveToMemory.
  absl::StatusOr<BufferPtr> Map(size_t offset, size_t bytes, bool is_private = false);

  // Whether a buffer that is alive is still the file's.
  bool InUse() const;
  // The first is for a file that is leased, and the second for one that is not.
  bool WriterWaits() const;
  bool WasWritten() const;
  // Copies the buffers that are in use to memory, at their addresses. With a scheduler, the copies
  // are counted as resident. After a failure some may still be the file's.
  absl::Status MoveToMemory(const Scheduler* counted_by, absl::Time deadline);

 private:
  class Part;

  const InputFile file_;
  bool leased_ = false;
  absl::Time modified_;
  std::vector<std::weak_ptr<Part>> parts_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_MAPPED_FILE_H_
