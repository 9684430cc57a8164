#ifndef TENSORD_SERVER_MODELS_CATALOG_H_
#define TENSORD_SERVER_MODELS_CATALOG_H_

#include <map>
#include <memory>
#include <vector>

#include "server/models/scan.h"
#include "server/schedule/scheduler.h"
#include "server/store/programs.h"

namespace tensord {

class TensorFile;

// What serves from the model folder, and the changes that keep that in step with the files. They
// block, and one thread makes them. List and GuardFiles may be called beside them.
class Catalog {
 public:
  // The references outlive it. Cancelling `caller` cuts a change short.
  Catalog(Path root, Scheduler& scheduler, Programs& programs, const Caller& caller)
      : root_(std::move(root)), scheduler_(scheduler), programs_(programs), caller_(caller) {}

  // Finds the models that are new, which from now on are "loading".
  absl::Status Announce();
  // As in ModelFolder.
  absl::Status Reload(std::string_view name);
  absl::Status Unload(std::string_view name);

  std::vector<ModelStatus> List() const;
  // See TensorFile::Guard. One thread calls it.
  void GuardFiles();

 private:
  using Found = std::map<ModelKey, FoundModel>;

  struct Version {
    ModelStatus status;
    // What serves, if anything does, and the files that it came from.
    std::shared_ptr<const Program> program;
    std::shared_ptr<TensorFile> tensors;
    Footprint footprint;
  };
  // By number. Versions are replaced, never changed, so List can read them as they are.
  using Versions = std::map<int64_t, std::shared_ptr<const Version>>;

  void Announce(const Found& found, std::string_view name);
  Versions LoadPrograms(const ModelKey& key, const FoundModel& found, const Versions& old);
  Versions LoadTensors(const ModelKey& key, const FoundModel& found, const Versions& old);
  // `old` with an error, if that is not null and serves.
  static std::shared_ptr<const Version> Failed(ModelStatus status, const absl::Status& error,
                                               const Version* old);
  // Makes `versions` serve. None take the model away.
  void Install(const ModelKey& key, Versions versions);
  Versions VersionsOf(const ModelKey& key) const;
  std::vector<ModelKey> Keys(std::string_view name) const;
  absl::Status NoSuchModel(std::string_view name) const;

  const Path root_;
  Scheduler& scheduler_;
  Programs& programs_;
  const Caller& caller_;
  mutable absl::Mutex mutex_;
  std::map<ModelKey, Versions> models_ ABSL_GUARDED_BY(mutex_);
  // Replaced ones too, while runs still read them.
  std::vector<std::shared_ptr<TensorFile>> guarded_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_CATALOG_H_
