// Makes gRPC's threads take their oldest task first. They would take the newest, so that on a
// saturated server some reads and writes wait while ever newer ones pass them.
//
// gRPC has no setting for this, but its queue has both methods, and the dynamic linker lets a
// program stand in for one. Both symbols are weak: with a gRPC that is linked statically or has
// other names, this file does nothing. tests/service/test_startup.py notices that.

namespace tensord {

[[gnu::weak, gnu::visibility("default")]] void* PopOldest(void* queue) asm(
    "_ZN17grpc_event_engine12experimental14BasicWorkQueue9PopOldestEv");
[[gnu::weak, gnu::visibility("default")]] void* PopMostRecent(void* queue) asm(
    "_ZN17grpc_event_engine12experimental14BasicWorkQueue13PopMostRecentEv");

void* PopMostRecent(void* queue) { return PopOldest(queue); }

}  // namespace tensord
