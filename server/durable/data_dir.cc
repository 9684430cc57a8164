#include "server/durable/data_dir.h"

#include <algorithm>
#include <thread>

#include "absl/synchronization/notification.h"
#include "kernels/runtime/thread_work.h"
#include "server/durable/crew.h"
#include "server/durable/program_files.h"
#include "server/durable/tensor_change.h"
#include "server/durable/tensor_loader.h"
#include "server/models/wait.h"
#include "server/store/program.h"
#include "server/store/version.h"
#include "server/telemetry/log.h"

namespace tensord::durable {
namespace {

// As many commits as this can share a sync. Reads have threads of their own, so no write delays
// one.
constexpr size_t kWriters = 16;
constexpr size_t kReaders = 4;
constexpr absl::Duration kPeriod = absl::Milliseconds(250);
constexpr absl::Duration kPauseAfterFailure = absl::Seconds(5);
// How far the manifest's ceiling is kept ahead of the versions, which count microseconds: a day.
constexpr uint64_t kVersionsAhead = uint64_t{86400} * 1000000;

Task<Turns::Turn> TakeTurn(Turns& turns, const Scope& scope,
                           absl::Span<const std::string_view> names) {
  const auto take = [&](auto done) { turns.Take(scope, names, std::move(done)); };
  co_return co_await Await<Turns::Turn>(take);
}

// A client has not named a file, so to it a missing one is the server's fault.
absl::Status ForClient(const absl::Status& status) {
  if (!absl::IsNotFound(status)) return status;
  return MakeError(absl::StatusCode::kInternal, "DISK_ERROR", "data-dir", status.message());
}

class ThreadedDataDir final : public DataDir {
 public:
  ThreadedDataDir(std::unique_ptr<Folder> folder, Scheduler& scheduler, Programs& programs)
      : folder_(std::move(folder)),
        scheduler_(scheduler),
        store_(scheduler.parts().store),
        programs_(programs),
        program_turns_(scheduler.parts().workers),
        loader_(*folder_, scheduler) {}

  ~ThreadedDataDir() override {
    StopChores();
    closed_.Notify();
    if (guard_.joinable()) guard_.join();
  }

  void Start(ProgramBuilder build) {
    folder_->manifest().Inspect([](const Contents& all) { KeepVersionsAbove(all.ceiling); });
    // On a disk that takes no writes, what is there is still worth serving.
    if (const absl::Status status = RaiseCeiling(); !status.ok()) {
      Log(LogLevel::kWarn, status.message());
    }
    store_.set_backing(this);
    folder_->manifest().Inspect([&](const Contents& contents) {
      for (const auto& [key, entry] : contents.entries) {
        if (key.kind == Kind::kTensor) Restore(key, entry);
      }
    });
    RestorePrograms(*folder_, scheduler_, programs_, build);
    chores_ = std::thread([this] { DoChores(); });
    guard_ = std::thread([this] {
      while (!closed_.WaitForNotificationWithTimeout(kPeriod)) {
        const std::vector<Key> disturbed = loader_.Guard();
        const absl::MutexLock lock(mutex_);
        to_rewrite_.insert(disturbed.begin(), disturbed.end());
      }
    });
  }

  Task<absl::Status> Save(const Scope& scope, absl::Span<const Store::Write> writes,
                          absl::Span<const std::string_view> removals,
                          const Cancellation& cancellation, Reservation& memory) override {
    const auto save = [&] { return SaveNow(scope, writes, removals, cancellation, memory); };
    co_return co_await OnWriter(save);
  }

  void Load(const Scope& scope, std::string_view name, ResidentPtr unread) override {
    readers_.Post([this, scope, key = Key{Kind::kTensor, scope.space, std::string(name)},
                   unread = std::move(unread)] {
      const Caller owner{.scope = scope, .cancellation = Cancellation()};
      absl::StatusOr<BufferPtr> buffer = loader_.Load(owner, key, *unread);
      if (absl::IsAborted(buffer.status())) return;
      if (absl::IsDataLoss(buffer.status())) {
        const std::string why = absl::StrCat(key.Describe(), ": ", buffer.status().message(),
                                             "; store it again, or delete it");
        Log(LogLevel::kError, why);
        buffer = MakeError(absl::StatusCode::kDataLoss, "DAMAGED_FILE", key.name, why);
      } else if (!buffer.ok()) {
        buffer = Within(key.Describe() + " is on disk", ForClient(buffer.status()));
      }
      store_.FinishLoad(scope, key.name, unread->version(), std::move(buffer));
    });
  }

  bool HasProgram(const Scope& scope, std::string_view name) const override {
    return folder_->manifest().Find({Kind::kProgram, scope.space, std::string(name)}).has_value();
  }

  Task<absl::StatusOr<uint64_t>> PutProgram(const Caller& caller, ProgramPtr program,
                                            const StoredProgram* stored) override {
    const std::string name = program->name();
    const std::string_view names[] = {name};
    const Turns::Turn turn = co_await TakeTurn(program_turns_, caller.scope, names);
    TD_CO_RETURN_IF_ERROR(caller.cancellation.status());
    if (stored == nullptr) {
      if (!HasProgram(caller.scope, name)) co_return programs_.Put(caller.scope, program);
      co_return absl::UnavailableError(
          absl::StrCat("another call made program ", Quote(name), " durable meanwhile; try again"));
    }
    TD_CO_ASSIGN_OR_RETURN(const uint64_t version, programs_.Prepare(caller.scope, name));
    Change change = ProgramChange({Kind::kProgram, caller.scope.space, name}, version, *stored);
    const auto save = [&] { return Commit({&change, 1}, caller.scope); };
    TD_CO_RETURN_IF_ERROR(co_await OnWriter(save));
    programs_.PutStored(caller.scope, name, std::move(program), version);
    co_return version;
  }

  Task<absl::Status> RemoveProgram(const Caller& caller, std::string_view name) override {
    const std::string_view names[] = {name};
    const Turns::Turn turn = co_await TakeTurn(program_turns_, caller.scope, names);
    if (HasProgram(caller.scope, name)) {
      TD_CO_RETURN_IF_ERROR(programs_.CheckRight(caller.scope, name));
      Change change{.key = {Kind::kProgram, caller.scope.space, std::string(name)}};
      const auto save = [&] { return Commit({&change, 1}, caller.scope); };
      TD_CO_RETURN_IF_ERROR(co_await OnWriter(save));
    }
    co_return programs_.Remove(caller.scope, name);
  }

  void FoldAll(absl::Duration patience) override {
    StopChores();
    const Cancellation in_time(absl::Now() + patience);
    std::vector<Key> logged;
    folder_->manifest().Inspect([&](const Contents& contents) {
      for (const auto& [key, entry] : contents.entries) {
        if (entry.log.bytes != 0) logged.push_back(key);
      }
    });
    for (const Key& key : logged) {
      const absl::Status status = folder_->Fold(key, [&] {
        return in_time.stopped() ? absl::CancelledError("--drain-timeout has passed")
                                 : absl::OkStatus();
      });
      if (!status.ok()) LogUnfolded(key, status);
    }
    RewriteDamaged(in_time);
  }

  Totals totals() const override {
    Totals totals{.bytes = folder_->used_bytes()};
    folder_->manifest().Inspect([&](const Contents& contents) {
      totals.entries = contents.entries.size();
      totals.damaged = contents.damaged;
    });
    return totals;
  }

 private:
  void Restore(const Key& key, const Entry& entry) {
    const auto& gpus = scheduler_.parts().placement.gpus();
    const auto gpu = std::ranges::find(gpus, entry.device, &Accelerator::name);
    Store::Write write{
        .name = key.name,
        .tensor = {entry.dtype, entry.shape,
                   std::make_shared<Placeholder>(gpu == gpus.end() ? nullptr : *gpu)},
        .idle_seconds = entry.idle_seconds,
        .version = entry.version,
        .durable = true,
        .unread = true};
    const Caller owner{.scope = {.space = key.space}, .cancellation = Cancellation()};
    // If there is no room now, its first reader asks again, and is told.
    if (write.tensor.on_host()) loader_.Charge(owner, write.tensor).IgnoreError();
    Store::Hold beyond_limits(store_);
    store_.Commit(owner.scope, {&write, 1}, {}, &beyond_limits).IgnoreError();
  }

  // Runs `work` where it may block, and goes on in the pool.
  Task<absl::Status> OnWriter(absl::FunctionRef<absl::Status()> work) {
    Workers& workers = scheduler_.parts().workers;
    const auto start = [&](auto done) {
      writers_.Post([&workers, work, done, client = WorkingFor()] {
        WorkFor(client);
        workers.Post([done, status = work()] { done(status); });
      });
    };
    co_return co_await Await<absl::Status>(start);
  }

  absl::Status SaveNow(const Scope& scope, absl::Span<const Store::Write> writes,
                       absl::Span<const std::string_view> removals,
                       const Cancellation& cancellation, Reservation& memory) {
    TD_RETURN_IF_ERROR(cancellation.status());
    std::vector<Change> changes;
    for (const Store::Write& write : writes) {
      if (!write.durable) continue;
      TD_ASSIGN_OR_RETURN(Change change, TensorChange(scope.space, write, cancellation, memory));
      if (change.write && IsOnDisk(scope, change.key, write.tensor)) {
        change.write = nullptr;
        change.is_update = true;
      }
      changes.push_back(std::move(change));
    }
    for (const std::string_view name : removals) {
      changes.push_back({.key = {Kind::kTensor, scope.space, std::string(name)}});
    }
    return Commit(absl::MakeSpan(changes), scope);
  }

  // Whether a store changes nothing but the version, as an update of no rows does.
  bool IsOnDisk(const Scope& scope, const Key& key, const Tensor& tensor) {
    const std::optional<Entry> entry = folder_->manifest().Find(key);
    if (!entry || entry->damaged || entry->dtype != tensor.dtype || entry->shape != tensor.shape) {
      return false;
    }
    Store::Lookup lookup{.name = key.name, .version = entry->version, .header_only = true};
    const std::optional<absl::Status> read = store_.TryRead(scope, {&lookup, 1});
    return read && read->ok() && lookup.found->tensor().buffer == tensor.buffer &&
           lookup.found->tensor().offset == tensor.offset;
  }

  absl::Status Commit(absl::Span<Change> changes, const Scope& scope) {
    absl::Status status = ForClient(folder_->Commit(changes, scope.quota));
    if (status.ok()) return status;
    absl::Status named =
        Within(absl::StrCat(changes[0].key.Describe(), changes.size() > 1 ? " and others" : "",
                            IsUncertain(status) ? "" : " stayed as before"),
               status);
    if (ErrorSubject(status) == "data-dir") Log(LogLevel::kError, named.message());
    return named;
  }

  absl::Status RaiseCeiling() {
    uint64_t ceiling = 0;
    folder_->manifest().Inspect([&](const Contents& contents) { ceiling = contents.ceiling; });
    if (ceiling >= VersionClock() + kVersionsAhead / 2) return absl::OkStatus();
    std::string edits;
    PutCeiling(edits, VersionClock() + kVersionsAhead);
    return folder_->manifest().Commit(edits, /*frees=*/true);
  }

  void StopChores() {
    stopping_.Cancel();
    if (!chores_.joinable()) return;
    stop_chores_.Notify();
    chores_.join();
  }

  void DoChores() {
    for (absl::Duration pause = kPeriod; !stop_chores_.WaitForNotificationWithTimeout(pause);) {
      absl::Status status = RaiseCeiling();
      status.Update(DeleteExpired());
      for (const Key& key : folder_->TakeDue()) {
        const absl::Status folded = folder_->Fold(key, [&] { return stopping_.status(); });
        if (!folded.ok() && !stopping_.stopped()) LogUnfolded(key, folded);
        status.Update(folded);
      }
      RewriteDamaged(stopping_);
      pause = status.ok() ? kPeriod : kPauseAfterFailure;
    }
  }

  void LogUnfolded(const Key& key, const absl::Status& why) {
    Log(LogLevel::kWarn,
        absl::StrCat("the log of ", key.Describe(), " was not folded: ", why.message()));
    const absl::MutexLock lock(mutex_);
    if (absl::IsDataLoss(why)) to_rewrite_.insert(key);
  }

  absl::Status DeleteExpired() {
    if (absl::Now() < next_expiry_) return absl::OkStatus();
    next_expiry_ = absl::Now() + absl::Seconds(1);
    absl::Status status;
    for (const auto& [space, expired] : store_.ExpiredOnDisk()) {
      const Scope scope{.space = space};
      std::vector<std::string_view> names(expired.begin(), expired.end());
      const Turns::Turn turn = Wait(TakeTurn(scheduler_.turns(), scope, names));
      std::erase_if(names, [&](std::string_view name) { return !store_.IsExpired(scope, name); });
      // An owner's right to a name can lapse with the name, so none is asked for.
      std::vector<std::string_view> removals = names;
      std::erase_if(removals, [&](const auto& name) { return !store_.AnyDurable(scope, {name}); });
      Reservation none;
      const absl::Status removed = SaveNow(scope, {}, removals, stopping_, none);
      Store::Hold beyond_rights(store_);
      if (removed.ok()) store_.Commit(scope, {}, removals, &beyond_rights).IgnoreError();
      status.Update(removed);
    }
    return status;
  }

  // A tensor whose file is no longer to be trusted may still be whole in memory.
  void RewriteDamaged(const Cancellation& cancellation) {
    absl::ReleasableMutexLock lock(mutex_);
    const std::set<Key> keys = std::exchange(to_rewrite_, {});
    lock.Release();
    for (const Key& key : keys) {
      const Scope scope{.space = key.space};
      const std::string_view names[] = {key.name};
      const Turns::Turn turn = Wait(TakeTurn(scheduler_.turns(), scope, names));
      const std::optional<Entry> entry = folder_->manifest().Find(key);
      if (!entry || !entry->damaged) continue;
      Store::Lookup lookup{.name = key.name, .version = entry->version};
      const std::optional<absl::Status> read = store_.TryRead(scope, {&lookup, 1});
      absl::StatusOr<Reservation> memory = scheduler_.parts().admission.TryAdmit(0);
      if (!read || !read->ok() || !memory.ok()) continue;
      const Store::Write write{.name = key.name,
                               .tensor = lookup.found->tensor(),
                               .idle_seconds = entry->idle_seconds,
                               .version = entry->version,
                               .durable = true};
      if (SaveNow(scope, {&write, 1}, {}, cancellation, *memory).ok()) {
        Log(LogLevel::kWarn, absl::StrCat(key.Describe(), " has been written again from memory"));
      } else {
        const absl::MutexLock again(mutex_);
        if (cancellation.stopped()) to_rewrite_.insert(key);
      }
    }
  }

  const std::unique_ptr<Folder> folder_;
  Scheduler& scheduler_;
  Store& store_;
  Programs& programs_;
  Turns program_turns_;
  TensorLoader loader_;

  absl::Mutex mutex_;
  std::set<Key> to_rewrite_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_expiry_;
  Cancellation stopping_;
  absl::Notification stop_chores_;
  absl::Notification closed_;
  std::thread chores_;
  std::thread guard_;
  Crew writers_{kWriters};
  Crew readers_{kReaders};
};

}  // namespace
}  // namespace tensord::durable

namespace tensord {

absl::StatusOr<std::unique_ptr<DataDir>> DataDir::Open(const Settings& settings,
                                                       Scheduler& scheduler, Programs& programs,
                                                       ProgramBuilder build) {
  const std::string where = absl::StrCat("--data-dir ", Printable(settings.path));
  auto files = durable::OpenFileSystem(settings.path);
  if (!files.ok()) return Within(where, files.status());
  auto folder = durable::Folder::Open(*std::move(files), settings.max_bytes,
                                      durable::GrantOf(scheduler.parts().admission));
  if (!folder.ok()) return Within(where, folder.status());
  auto data = std::make_unique<durable::ThreadedDataDir>(*std::move(folder), scheduler, programs);
  data->Start(build);
  const Totals totals = data->totals();
  Log(LogLevel::kInfo, absl::StrCat(where, " holds ", totals.entries, " tensors and programs, in ",
                                    FormatBytes(totals.bytes)));
  return data;
}

}  // namespace tensord
