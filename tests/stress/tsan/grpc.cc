// Shows TSan the order that the prebuilt gRPC promises, and no more: an operation's start comes
// before its callback, and every callback of a call before its end. Nothing here orders two calls,
// or a call's read with its write. exports.map lists what gRPC's own libraries see of this.
#include "grpc/grpc.h"

#include <algorithm>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "grpc/credentials.h"
#include "grpc/grpc_security.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "tests/stress/tsan/edges.h"

#define TENSORD_ORIGINAL(name) \
  static const auto kOriginal = tensord::tsan::Original<decltype(name)>(#name)

// Takes the place of the library's copy, so that the state of a generic call is instrumented.
template class grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, grpc::ByteBuffer>;

namespace {

using tensord::tsan::calls_ended;
using tensord::tsan::Receive;
using tensord::tsan::Send;
using tensord::tsan::server_started;

// With PLANT_RACE set, every callback counts itself without a lock, which TSan must report.
const bool kPlantRace = std::getenv("PLANT_RACE") != nullptr;
volatile int planted_race = 0;

struct Completion : grpc_completion_queue_functor {
  grpc_completion_queue_functor* next;
};

void Complete(grpc_completion_queue_functor* sent, int ok) {
  grpc_completion_queue_functor* next = Receive<Completion>(sent)->next;
  if (kPlantRace) planted_race = planted_race + 1;
  next->functor_run(next, ok);
  __tsan_release(&calls_ended);
}

struct SliceOwner {
  void (*destroy)(void*);
  void* data;
};

// Passes OnCancel on, and orders its end before OnDone.
class CancelRelay final : public grpc::internal::ServerReactor {
 public:
  CancelRelay(ServerReactor* reactor, void* done) : reactor_(reactor), done_(done) {}

  void OnDone() override {}
  void OnCancel() override {
    reactor_->OnCancel();
    __tsan_release(done_);
    delete this;
  }

 private:
  ServerReactor* reactor_;
  void* done_;
};

// A callback that belongs to no call. It runs between the server's start and its end.
template <typename Function>
struct WhileServing;

template <typename Result, typename... Arguments>
struct WhileServing<Result (*)(Arguments...)> {
  static inline Result (*callback)(Arguments...) = nullptr;

  static Result Run(Arguments... arguments) {
    __tsan_acquire(&server_started);
    const absl::Cleanup release = [] { __tsan_release(&calls_ended); };
    return callback(arguments...);
  }
};

template <typename Function>
Function Ordered(Function callback) {
  WhileServing<Function>::callback = callback;
  return callback == nullptr ? nullptr : WhileServing<Function>::Run;
}

}  // namespace

void grpc_server_credentials_set_auth_metadata_processor(grpc_server_credentials* creds,
                                                         grpc_auth_metadata_processor processor) {
  TENSORD_ORIGINAL(grpc_server_credentials_set_auth_metadata_processor);
  processor.process = Ordered(processor.process);
  static const auto kDestroy = processor.destroy;
  processor.destroy = [](void* state) {
    __tsan_acquire(&calls_ended);
    kDestroy(state);
  };
  kOriginal(creds, processor);
}

grpc_ssl_server_credentials_options*
grpc_ssl_server_credentials_create_options_using_config_fetcher(
    grpc_ssl_client_certificate_request_type client_certificate_request,
    grpc_ssl_server_certificate_config_callback cb, void* user_data) {
  TENSORD_ORIGINAL(grpc_ssl_server_credentials_create_options_using_config_fetcher);
  return kOriginal(client_certificate_request, Ordered(cb), user_data);
}

// Every batch of this server completes through a functor. Those of a blocking client do not.
grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  TENSORD_ORIGINAL(grpc_call_start_batch);
  const auto of_client = [](const grpc_op& op) { return op.op == GRPC_OP_RECV_STATUS_ON_CLIENT; };
  if (std::none_of(ops, ops + nops, of_client)) {
    auto* next = static_cast<grpc_completion_queue_functor*>(tag);
    tag = Send(Completion{{.functor_run = Complete, .inlineable = next->inlineable}, next});
  }
  return kOriginal(call, ops, nops, tag, reserved);
}

grpc_slice grpc_slice_new_with_user_data(void* p, size_t len, void (*destroy)(void*),
                                         void* user_data) {
  TENSORD_ORIGINAL(grpc_slice_new_with_user_data);
  const auto release = [](void* sent) {
    const std::unique_ptr<SliceOwner> owner = Receive<SliceOwner>(sent);
    owner->destroy(owner->data);
    __tsan_release(&calls_ended);
  };
  return kOriginal(p, len, release, Send(SliceOwner{destroy, user_data}));
}

extern "C" void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" void AnnotateIgnoreWritesEnd(const char* file, int line);

// Calls share what was read from their connection, and gRPC frees it by a count that TSan cannot
// see. That free is a tail call, so it would pass for ours.
void grpc_slice_unref(grpc_slice s) {
  TENSORD_ORIGINAL(grpc_slice_unref);
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  kOriginal(s);
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

void grpc_server_start(grpc_server* server) {
  TENSORD_ORIGINAL(grpc_server_start);
  __tsan_release(&server_started);
  kOriginal(server);
}

// The first thing that gRPC does for any call.
void* grpc_call_arena_alloc(grpc_call* call, size_t size) {
  TENSORD_ORIGINAL(grpc_call_arena_alloc);
  __tsan_acquire(&server_started);
  return kOriginal(call, size);
}

void grpc_call_unref(grpc_call* call) {
  TENSORD_ORIGINAL(grpc_call_unref);
  __tsan_release(&calls_ended);
  kOriginal(call);
}

void grpc_server_destroy(grpc_server* server) {
  TENSORD_ORIGINAL(grpc_server_destroy);
  kOriginal(server);
  __tsan_acquire(&calls_ended);
}

namespace grpc::internal {

// The last to count down may be the library, whose atomic operations TSan does not see.
void ServerCallbackCall::ScheduleOnDone(bool inline_ondone) {
  static const auto kOriginal = tensord::tsan::Original<void(ServerCallbackCall*, bool)>(
      "_ZN4grpc8internal18ServerCallbackCall14ScheduleOnDoneEb");
  __tsan_acquire(&callbacks_outstanding_);
  kOriginal(this, inline_ondone);
}

void ServerCallbackCall::CallOnCancel(ServerReactor* reactor) {
  static const auto kOriginal = tensord::tsan::Original<void(ServerCallbackCall*, ServerReactor*)>(
      "_ZN4grpc8internal18ServerCallbackCall12CallOnCancelEPNS0_13ServerReactorE");
  __tsan_acquire(&on_cancel_conditions_remaining_);
  kOriginal(this, new CancelRelay(reactor, &callbacks_outstanding_));
}

}  // namespace grpc::internal
