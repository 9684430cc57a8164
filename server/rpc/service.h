// The methods that the server has, and what they share.
#ifndef TENSORD_SERVER_RPC_SERVICE_H_
#define TENSORD_SERVER_RPC_SERVICE_H_

#include <atomic>
#include <map>
#include <string>
#include <vector>

#include "server/rpc/call.h"
#include "server/schedule/scheduler.h"
#include "server/store/programs.h"
#include "server/telemetry/metrics.h"

namespace tensord {

class DataDir;
class ModelFolder;
class Regions;
class Tracer;

struct MessageLimits {
  size_t max_message_size = size_t{256} << 20;
  size_t max_values_size = size_t{16} << 20;
  size_t max_receive_memory = size_t{1} << 30;
  size_t min_transfer_rate = size_t{64} << 10;
};

// All of it outlives every call.
struct Service {
  Scheduler& scheduler;
  Programs& programs;
  Metrics& metrics;
  MessageLimits limits;
  FairCount& streams;
  FairCount& swollen;  // The bytes of messages that were inflated, or grew much when parsed.
  Regions& regions;
  ModelFolder* models = nullptr;  // Null without --model-dir.
  DataDir* data = nullptr;        // Null without --data-dir.
  Tracer* tracer = nullptr;       // Null without --otlp-endpoint.
  absl::Duration slow_request = absl::InfiniteDuration();

  // For ListOps and GetServerInfo.
  std::vector<const KernelTable*> kernel_tables;
  std::map<std::string, uint64_t> limits_by_flag;
  std::string version;
  std::string instance;

  std::atomic<bool> stopping = false;  // Health has begun to say NOT_SERVING for good.

  Workers& workers() const { return scheduler.parts().workers; }
  Store& store() const { return scheduler.parts().store; }
};

// One of --max-streams, for a call that may stay open and idle.
absl::StatusOr<FairCount::Part> CountStream(Service& service, const Caller& caller);
// Bytes of Service::swollen.
absl::StatusOr<FairCount::Part> RoomToSwell(Service& service, const Caller& caller, size_t bytes);

// The CPU's figures for memory are admission's.
Gauges ReadGauges(const Scheduler::Parts& parts);

// Gives the status with which the call ends.
using Handler = Task<absl::Status>(Service& service, Call& call);

Handler HandleRun, HandleRunStream;
Handler HandlePutTensor, HandleGetTensor, HandleListTensors, HandleDeleteTensors;
Handler HandleLoadProgram, HandleListPrograms, HandleUnloadProgram;
Handler HandleReloadModels, HandleListModels;
Handler HandleShareMemory;
Handler HandleListOps, HandleGetServerInfo;
Handler HandleReflection;

struct Method {
  std::string_view path;
  std::string_view label;  // In metrics.
  Handler* handler;
};

// The last stands for every path that is not listed.
absl::Span<const Method> Methods();

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_SERVICE_H_
