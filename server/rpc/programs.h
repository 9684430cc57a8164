#ifndef TENSORD_SERVER_RPC_PROGRAMS_H_
#define TENSORD_SERVER_RPC_PROGRAMS_H_

#include "server/durable/data_dir.h"
#include "server/rpc/service.h"

namespace tensord {

// Does again what LoadProgram did, for DataDir::Open.
Task<absl::StatusOr<std::shared_ptr<const Program>>> BuildStoredProgram(Scheduler& scheduler,
                                                                        const Caller& owner,
                                                                        StoredProgram stored,
                                                                        Reservation memory);

// Removes a client's program, from the disk too. It takes long, so gRPC's threads do not call it.
Task<absl::Status> RemoveProgram(Service& service, const Caller& caller, std::string_view name);

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_PROGRAMS_H_
