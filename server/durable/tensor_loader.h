#ifndef TENSORD_SERVER_DURABLE_TENSOR_LOADER_H_
#define TENSORD_SERVER_DURABLE_TENSOR_LOADER_H_

#include <list>
#include <memory>

#include "server/durable/folder.h"
#include "server/models/mapped_file.h"

namespace tensord::durable {

// Turns a tensor's files into a buffer. A large one is a private mapping, so an update copies only
// the pages that it touches, and never reaches the file. Thread-safe, and its methods block.
class TensorLoader {
 public:
  // The arguments outlive it.
  TensorLoader(Folder& folder, Scheduler& scheduler);

  // Counts a tensor's bytes as resident in its placeholder, unless they are already.
  absl::Status Charge(const Caller& owner, const Tensor& unread) const;

  // Checks all of its files first. ABORTED if the disk has another version by now.
  absl::StatusOr<BufferPtr> Load(const Caller& owner, const Key& key, const Resident& unread);

  // Must be called often, by one thread. A mapping would fault or change with its file, so it is
  // moved to memory when another process opens that for writing. Returns the keys of those files.
  std::vector<Key> Guard();

 private:
  struct Mapping {
    Key key;
    uint64_t file = 0;
    std::unique_ptr<MappedFile> leased;
    std::weak_ptr<Buffer> buffer;
  };

  absl::StatusOr<BufferPtr> Read(const Caller& owner, const Opened& opened, const Tensor& unread);
  // Null if the file is not worth mapping, or not safe to.
  std::unique_ptr<MappedFile> Lease(const Opened& opened);

  Folder& folder_;
  Scheduler& scheduler_;
  const size_t most_mappings_;
  absl::Mutex mutex_;
  std::list<Mapping> arrivals_ ABSL_GUARDED_BY(mutex_);
  std::list<Mapping> guarded_;  // Guard's own.
  std::atomic<size_t> mappings_ = 0;
};

// Memory for what is read from the folder, counted as the server's own.
MemoryGrant GrantOf(Admission& admission);

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_TENSOR_LOADER_H_
