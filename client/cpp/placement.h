// Puts the large tensors of one attempt into shared memory, and takes its results out.
#ifndef TENSORD_CLIENT_CPP_PLACEMENT_H_
#define TENSORD_CLIENT_CPP_PLACEMENT_H_

#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/call.h"
#include "client/cpp/shared_memory.h"
#include "client/cpp/transfer.h"

namespace tensord::client {

// Is the same for runs whose results are likely to be of about the same sizes.
std::string KindOfRun(const v1::RunRequest& run);

// What finds no room stays on the socket, as does everything for a client without shared memory.
class Placement {
 public:
  explicit Placement(const Call& call) : call_(call), shared_(call.channel().shared_memory()) {}

  // Names the inputs that lie in a region already, and copies the others into one.
  Status MoveInputs(Upload& upload);
  // Names room for outputs of these sizes: that of `out`, where that is in a region.
  Status Offer(v1::RunRequest& run, std::span<const size_t> sizes,
               std::span<const SharedBuffer> out);

  // Sends the request through `exchange`, which returns once the server has answered or the call
  // has failed. Unless the server is then known to have ended the run, no memory is used again.
  Status Attempt(absl::FunctionRef<Status()> exchange);

  // For an output that the reply says is in shared memory. With `keep`, the caller may hold the
  // tensor for as long as it likes.
  Result<Tensor> Take(size_t index, const TensorType& type, bool keep) const;

 private:
  struct Room {
    Place place;
    bool callers_own = false;
  };

  std::optional<Place> LocateUsable(std::span<const std::byte> bytes) const;
  Status Copy(Upload::Part& part, const SharedBuffer& into, Progress& progress) const;

  const Call& call_;
  SharedMemory* const shared_;
  std::vector<Place> inputs_;
  std::map<size_t, Room> outputs_;
  // Of `out`: buffers that the server does not have, and that get a copy.
  std::vector<Place> stale_;
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_PLACEMENT_H_
