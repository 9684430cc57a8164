#ifndef TENSORD_SERVER_MODELS_TENSOR_FILE_H_
#define TENSORD_SERVER_MODELS_TENSOR_FILE_H_

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "server/models/footprint.h"
#include "server/models/mapped_file.h"

namespace tensord {

// The resident tensors of one reading of a .safetensors file, each called "`name`/its key". The
// methods block. One thread loads and publishes it; after that it is thread-safe.
class TensorFile {
 public:
  // The arguments outlive it.
  TensorFile(Scheduler& scheduler, const Caller& caller, std::string name)
      : scheduler_(scheduler), caller_(caller), name_(std::move(name)) {}

  absl::Status Read(const Path& path, Footprint& footprint);
  // At one instant, stores its tensors and deletes the others of `earlier`, which may be null.
  absl::Status Publish(const TensorFile* earlier);
  // Deletes its tensors, but for those that a client has replaced since.
  void Withdraw() const;

  // Must be called often once it is published, by one thread, for as long as it returns true. It
  // frees the file for a process that wants to write it, or gives it up if one has.
  bool Guard();
  // Whether Guard has had to do so, after which the file must be read again to be mapped.
  bool detached() const { return detached_; }
  // Why Guard had to withdraw the tensors, if it did.
  absl::Status lost() const;

 private:
  Task<absl::Status> Commit(absl::Span<Store::Write> writes, const TensorFile* withdrawn) const;
  void Lose(const absl::Status& why);

  Scheduler& scheduler_;
  const Caller& caller_;
  const std::string name_;
  std::unique_ptr<MappedFile> mapping_;
  std::map<std::string, Tensor> unpublished_;
  std::map<std::string, uint64_t, std::less<>> versions_;  // Of those that it has stored.
  std::atomic<bool> detached_ = false;
  mutable absl::Mutex mutex_;
  absl::Status lost_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_TENSOR_FILE_H_
