#ifndef TENSORD_SERVER_MODELS_FOLDER_SERVER_H_
#define TENSORD_SERVER_MODELS_FOLDER_SERVER_H_

#include <functional>
#include <memory>
#include <string>

#include "server/models/model_folder.h"
#include "server/schedule/scheduler.h"
#include "server/store/programs.h"

namespace tensord {

// The model folder with the threads that load and guard it, which leave the pool to the runs.
// Thread-safe. It must outlive every call, since it keeps mapped tensors safe to read.
class FolderServer : public ModelFolder {
 public:
  // Claims the names of the models, and loads nothing yet. Fails if the folder cannot be read.
  // All that it loads is named in `space`.
  static absl::StatusOr<std::unique_ptr<FolderServer>> Open(const std::string& path,
                                                            std::string_view space,
                                                            Scheduler& scheduler,
                                                            Programs& programs);

  // Begins the first load. `after_change` is called on the loading thread after that one, once
  // ready() is true, and after each later change.
  virtual void Start(std::function<void()> after_change) = 0;
  // As Reload of all, for nobody to wait for.
  virtual void ReloadSoon() = 0;
  // Cuts a load short, answers all who wait, and refuses later changes. What serves goes on.
  // `after_change` is not called once this has returned.
  virtual void Stop() = 0;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_FOLDER_SERVER_H_
