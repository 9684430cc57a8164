#include "tests/fuzz/server.h"

#include <deque>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "kernels/cpu/backend.h"
#include "kernels/ops/ops.h"
#include "server/models/folder_server.h"
#include "server/rpc/regions.h"
#include "server/rpc/service.h"
#include "server/store/program.h"
#include "server/telemetry/log.h"

namespace tensord::fuzz {
namespace {

using google::protobuf::MethodDescriptor;

// A pool without threads. Kernels still cut their work as they would for three.
class Queue final : public Workers {
 public:
  int size() const override { return 3; }

  void Post(absl::AnyInvocable<void() &&> task) override {
    const absl::MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
  }

  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> piece) override {
    for (int64_t i = 0; i < count; ++i) piece(i);
  }

  // Runs tasks until there are none and `done` holds. `idle` ends the waits that are overdue.
  void RunUntil(absl::FunctionRef<bool()> done, absl::FunctionRef<void()> idle) {
    // Counted in naps, which a busy machine only makes longer.
    constexpr int kMostNaps = 30000;
    for (int naps = 0; naps < kMostNaps; ++naps) {
      while (auto task = Next()) {
        std::move(task)();
        naps = 0;
      }
      if (done()) return;
      absl::SleepFor(absl::Milliseconds(1));
      idle();
    }
    Finding("a call waits, and nothing is left that could end its wait");
  }

 private:
  absl::AnyInvocable<void() &&> Next() {
    const absl::MutexLock lock(mutex_);
    if (tasks_.empty()) return nullptr;
    auto task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  absl::Mutex mutex_;
  std::deque<absl::AnyInvocable<void() &&>> tasks_ ABSL_GUARDED_BY(mutex_);
};

// Each piece has a block of its own, so that ASan sees a read beyond it.
absl::Cord InSlices(std::string_view bytes) {
  constexpr size_t kSlice = 512;  // A cord copies what is shorter.
  absl::Cord cord;
  while (!bytes.empty()) {
    const size_t size = (bytes.size() - 1) % kSlice + 1;
    std::vector<char> block(bytes.begin(), bytes.begin() + size);
    const std::string_view view(block.data(), size);
    cord.Append(absl::MakeCordFromExternal(view, [kept = std::move(block)] {}));
    bytes.remove_prefix(size);
  }
  return cord;
}

class FakeCall final : public Call {
 public:
  FakeCall(Service& service, Exchange& exchange) : service_(service), exchange_(exchange) {}

  Detached Serve() {
    const MethodDescriptor& method = *exchange_.method;
    const std::string path = absl::StrCat("/", method.service()->full_name(), "/", method.name());
    Handler* handler = std::ranges::find(Methods(), path, &Method::path)->handler;
    exchange_.status = co_await handler(service_, *this);
    CheckRefusal(exchange_.status);
    if (exchange_.status.ok() && !method.server_streaming() && replies_ != 1) {
      Finding(absl::StrCat(path, " succeeded with ", replies_, " replies"));
    }
    over_ = true;
  }

  bool over() const { return over_; }

  void Cancel() {
    const absl::MutexLock lock(mutex_);
    caller_.cancellation.Cancel();
    for (const std::shared_ptr<Caller>& hurried : hurried_) hurried->cancellation.Cancel();
  }

  Caller& caller() override { return caller_; }

  std::shared_ptr<const Caller> CallerUntil(absl::Time deadline) override {
    const absl::MutexLock lock(mutex_);
    return hurried_.emplace_back(
        new Caller{.scope = caller_.scope, .cancellation = Cancellation(deadline)});
  }

  std::string_view Header(const char* key) const override {
    return exchange_.triton_grpc_error && std::string_view(key) == "triton_grpc_error" ? "true"
                                                                                       : "";
  }

  void Read(Wait /*wait*/, absl::AnyInvocable<void(Received) &&> done) override {
    if (reads_ > exchange_.messages.size()) Finding("a handler reads after the last message");
    Soon([this, at = reads_++, done = std::move(done)]() mutable {
      if (at < exchange_.messages.size()) {
        const std::string& message = exchange_.messages[at];
        return std::move(done)(exchange_.in_slices ? InSlices(message) : absl::Cord(message));
      }
      if (!exchange_.hangs_up) return std::move(done)(std::nullopt);
      Cancel();
      service_.scheduler.DropStopped();
      std::move(done)(caller_.cancellation.status());
    });
  }

  void Write(absl::Cord message) override {
    ++replies_;
    exchange_.last_reply = std::string(message);
    const google::protobuf::Descriptor* type = exchange_.method->output_type();
    const std::unique_ptr<google::protobuf::Message> reply(
        google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
    if (!reply->ParseFromString(exchange_.last_reply)) {
      Finding(absl::StrCat("a client cannot parse this ", type->name()));
    }
    Soon([held = std::move(message)] {});
  }

  void WriteLast(absl::Cord message) override { Write(std::move(message)); }

  void AwaitBacklog(size_t /*bytes*/, absl::AnyInvocable<void(absl::Status) &&> done) override {
    Soon([done = std::move(done)]() mutable { std::move(done)(absl::OkStatus()); });
  }

 private:
  void Soon(absl::AnyInvocable<void() &&> step) {
    exchange_.slow ? service_.workers().Post(std::move(step)) : std::move(step)();
  }

  Service& service_;
  Exchange& exchange_;
  Caller caller_;
  absl::Mutex mutex_;
  std::vector<std::shared_ptr<Caller>> hurried_ ABSL_GUARDED_BY(mutex_);
  size_t reads_ = 0;
  size_t replies_ = 0;
  std::atomic<bool> over_ = false;
};

class SmallServer final : public Server {
 public:
  SmallServer() {
    StartLogging(LogLevel::kError, /*json=*/false);
    LoadModels();
    at_rest_ = Counts();
  }

  Service& service() override { return service_; }

  void Call(absl::Span<Exchange> exchanges) override {
    std::deque<FakeCall> calls;
    for (Exchange& exchange : exchanges) calls.emplace_back(service_, exchange);
    Watch::OnOverdue([&] { std::ranges::for_each(calls, &FakeCall::Cancel); });
    for (FakeCall& call : calls) call.Serve();
    RunUntil([&] { return std::ranges::all_of(calls, &FakeCall::over); });
    Watch::OnOverdue(nullptr);
  }

  void Reset() override {
    const Scope scope;
    store_.DropSpace(scope.space);
    for (const Programs::Entry& entry : programs_.List(scope)) {
      programs_.Remove(scope, entry.program->name()).IgnoreError();  // Those of the folder stay.
    }
    RunUntil([] { return true; });
    if (Counts() == at_rest_) return;
    Finding(absl::StrCat("the server is left with ", Counts(), ", but began with ", at_rest_));
  }

 private:
  void RunUntil(absl::FunctionRef<bool()> done) {
    queue_.RunUntil(done, [&] { scheduler_.DropStopped(); });
  }

  std::string Counts() {
    return absl::StrCat(admission_.used(), " bytes admitted, ", usage_.Of("").bytes.load(),
                        " stored, ", store_.totals().tensors, " tensors, ",
                        admission_.waiting() + scheduler_.batch_counts().waiting, " waiting runs");
  }

  void LoadModels() {
    models_ = FolderServer::Open(TENSORD_FUZZ_MODELS, "", scheduler_, programs_).value();
    service_.models = models_.get();
    models_->Start([] {});
    RunUntil([&] { return models_->ready(); });
    for (const ModelStatus& model : models_->List()) {
      if (!model.error.ok()) Finding(model.error.message());
    }
  }

  Metrics::Labels Labels() const {
    Metrics::Labels labels{.ops = {"graph"}, .devices = {cpu_->name()}};
    for (const Method& method : Methods()) labels.methods.push_back(method.label);
    for (const Schema* schema : registry_.All()) labels.ops.push_back(schema->name());
    return labels;
  }

  Queue queue_;
  Usage usage_;
  Admission admission_{size_t{8} << 20, absl::Milliseconds(5), queue_, {.usage = &usage_}};
  const std::unique_ptr<Device> cpu_ = cpu::OpenDevice(queue_);
  const Registry registry_ = AllOps();
  PlanCache plans_{
      registry_,
      {.max_nodes = 500, .max_outputs = 32, .max_iterations = 20, .evaluator = cpu::Evaluate},
      size_t{256} << 10};
  Store store_{16, &usage_};
  Programs programs_{8, &usage_};
  Placement placement_{*cpu_, queue_.size(), {}, "this is a fuzzer"};
  Scheduler scheduler_{{queue_, plans_, store_, admission_, placement_}, {.max_requests = 8}};
  FairCount streams_{8};
  FairCount swollen_{size_t{1} << 20};
  const std::unique_ptr<Regions> regions_ = *Regions::Open("", 0);
  Metrics metrics_{Labels()};
  std::unique_ptr<FolderServer> models_;
  Service service_{
      .scheduler = scheduler_,
      .programs = programs_,
      .metrics = metrics_,
      .limits = {.max_message_size = size_t{1} << 20, .max_values_size = size_t{256} << 10},
      .streams = streams_,
      .swollen = swollen_,
      .regions = *regions_,
      .kernel_tables = {&cpu_->kernels()}};
  std::string at_rest_;
};

}  // namespace

const MethodDescriptor& FindMethod(std::string_view full_name) {
  const MethodDescriptor* method =
      google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(full_name);
  if (method == nullptr) Finding(absl::StrCat("there is no method ", full_name));
  return *method;
}

Server& Server::Get() {
  // Never destroyed, since libFuzzer exits from within a run.
  static auto* const server = new SmallServer;
  return *server;
}

}  // namespace tensord::fuzz
