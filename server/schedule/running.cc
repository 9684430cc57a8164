// The life of one run: Scheduler::Run.
#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "kernels/runtime/thread_work.h"
#include "server/schedule/batcher.h"
#include "server/schedule/in_place.h"
#include "server/schedule/line.h"
#include "server/schedule/run_guard.h"
#include "server/schedule/run_inputs.h"
#include "server/schedule/scheduler.h"
#include "server/shared/shared_run.h"
#include "server/store/backing.h"

namespace tensord {
namespace {

constexpr size_t kLongWork = size_t{4} << 20;
// What gRPC takes in of a stream's chunks before they are asked for.
constexpr size_t kReceiveWindow = size_t{4} << 20;
// A graph whose plan takes more than this waits for that memory.
constexpr size_t kLargePlan = size_t{1} << 20;

// The names that a run stores or releases.
absl::StatusOr<std::vector<std::string_view>> ChangedNames(const RunSpec& spec,
                                                           const Scope& scope) {
  std::vector<std::string_view> names;
  if (spec.store_as.empty() && spec.release.empty()) return names;
  absl::flat_hash_set<std::string_view> stored;
  for (const std::string_view name : spec.store_as) {
    if (name.empty()) continue;
    TD_RETURN_IF_ERROR(Within(spec.is_put ? "tensor.name" : "store_as", scope.CheckName(name)));
    if (!stored.insert(name).second) return Invalid("store_as holds ", Quote(name), " twice");
    names.push_back(name);
  }
  for (const std::string_view name : spec.release) {
    TD_RETURN_IF_ERROR(Within("release", scope.CheckName(name)));
    if (stored.contains(name)) return Invalid(Quote(name), " is in both store_as and release");
    names.push_back(name);
  }
  return names;
}

// The stages of one run, in the order of Go.
class Running {
 public:
  Running(const Scheduler::Parts& parts, Turns& turns, Watcher& watcher, Batcher& batcher,
          const RunSpec& spec, const Caller& caller, RunPeer& peer, RunOutcome& outcome,
          RunGuard& guard, Reservation planning)
      : parts_(parts),
        turns_(turns),
        batcher_(batcher),
        spec_(spec),
        caller_(caller),
        peer_(peer),
        outcome_(outcome),
        plan_(*outcome.plan),
        guard_(guard),
        reservation_(std::move(planning)),
        inputs_(parts, spec, plan_, caller, peer),
        in_place_(parts, watcher, spec, caller.scope) {}

  Task<absl::Status> Go() {
    TD_CO_ASSIGN_OR_RETURN(changed_, ChangedNames(spec_, caller_.scope));
    if (spec_.durable) TD_CO_RETURN_IF_ERROR(parts_.store.CheckDurable(spec_.store_as));
    if (only_plans()) changed_.clear();
    if (!changed_.empty()) TD_CO_RETURN_IF_ERROR(parts_.store.CheckRights(caller_.scope, changed_));
    if (plan_.slow_to_bind()) co_await MoveTo(parts_.workers);
    TD_CO_RETURN_IF_ERROR(inputs_.Declare());
    if (!inputs_.refs_are_read()) TD_CO_RETURN_IF_ERROR(co_await inputs_.ReadRefs());
    const bool updates = inputs_.ReadsAnyOf(changed_);
    TD_CO_RETURN_IF_ERROR(Prepare(updates));
    reservation_ = {};

    // A run that waits must not keep old versions alive, and reads its refs anew afterwards.
    if (updates || inputs_.has_chunks()) ForgetRefs();
    const Admission::Request request{
        .bytes = bytes_,
        .held_bytes = spec_.message_bytes + std::min(inputs_.chunked_bytes(), kReceiveWindow),
        .cancellation = &caller_.cancellation,
        .caller = &caller_};
    absl::StatusOr<Reservation> granted = TryAdmit();
    if (!granted.ok()) {
      ForgetRefs();
      granted = co_await WaitForMemory(request, granted.status());
    }
    TD_CO_ASSIGN_OR_RETURN(reservation_, std::move(granted));

    if (spec_.shared != nullptr) WorkInRegions();
    if (inputs_.slow_to_fill()) co_await MoveTo(parts_.workers);
    TD_CO_RETURN_IF_ERROR(inputs_.FillInline(reservation_));
    if (inputs_.has_chunks()) {
      TD_CO_RETURN_IF_ERROR(co_await inputs_.ReceiveChunks(target_, reservation_));
    }
    if (updates) turn_ = co_await TakeTurn();
    if (!inputs_.refs_are_read()) TD_CO_RETURN_IF_ERROR(co_await inputs_.ReadRefs());

    guard_.Begin();
    absl::Status computed;
    if (!ComputeAtOnce(computed)) computed = co_await ComputeSomewhere();
    computed = guard_.End(std::move(computed), outcome_.outputs);
    if (computed.ok() && in_place_.found()) in_place_.TakeOperands(outcome_.outputs);
    inputs_.Clear();
    if (spec_.shared != nullptr) computed = co_await DeliverToRegions(std::move(computed));
    if (!computed.ok()) {
      outcome_.outputs.clear();
      co_return computed;
    }

    if (peer_.ReplyIsSlow(outcome_)) co_await MoveTo(parts_.workers);
    TD_CO_RETURN_IF_ERROR(peer_.BuildReply(outcome_, reservation_));
    if (changed_.empty()) co_return absl::OkStatus();
    if (!updates) turn_ = co_await TakeTurn();
    TD_CO_RETURN_IF_ERROR(guard_.WillCommit(outcome_.outputs));
    co_return co_await Commit();
  }

 private:
  bool only_plans() const { return spec_.explain == RunSpec::Explain::kPlan; }

  // Finds the device, and what the run will need there.
  absl::Status Prepare(bool updates) {
    TD_ASSIGN_OR_RETURN(const bool known, inputs_.FillSettings());
    Demand demand{
        .host_bytes = inputs_.sent_bytes(), .refs = inputs_.refs(), .is_put = spec_.is_put};
    if (known) {
      const Interruptible interruptible(caller_.cancellation);
      TD_ASSIGN_OR_RETURN(binding_, parts_.plans.Bind(plan_, 0, inputs_.values()));
      demand.work_bytes = binding_->work_bytes;
      if (!spec_.is_put && !parts_.placement.gpus().empty()) {
        demand.host_bytes =
            SaturatingAdd(demand.host_bytes, HostBytes(plan_, 0, *binding_, /*on_host=*/false));
      }
    }
    if (!known || plan_.segments.size() > 1 || demand.work_bytes > kLongWork) peer_.WillTakeLong();
    TD_ASSIGN_OR_RETURN(target_, parts_.placement.Choose(spec_.device, demand));
    const Binding* first = binding_.get();
    if (known && updates && plan_.segments.size() == 1 && in_place_.Find(plan_, *first, inputs_)) {
      target_ = parts_.placement.Prefer(spec_.device, target_, in_place_.home());
      if (target_.gpu == in_place_.home()) first = in_place_.before().get();
    }
    bytes_ = inputs_.HostBytes(target_);
    if (known && !only_plans()) {
      TD_RETURN_IF_ERROR(target_.device->kernels().Check(*binding_));
      bytes_ = SaturatingAdd(bytes_, target_.device->HostScratchBytes(*first));
      bytes_ = SaturatingAdd(bytes_, HostBytes(plan_, 0, *first, target_.gpu == nullptr));
    }
    return guard_.Accept(plan_, binding_.get(), target_, changed_, inputs_.sent_bytes());
  }

  void ForgetRefs() {
    if (inputs_.ForgetRefs()) binding_ = nullptr;
  }

  absl::StatusOr<Reservation> TryAdmit() {
    absl::StatusOr<Reservation> granted = parts_.admission.TryAdmit(bytes_, &caller_);
    if (!granted.ok() || spec_.line == nullptr) return granted;
    if (!spec_.line->IsFirst(spec_.place)) return absl::UnavailableError("");
    spec_.line->Leave(spec_.place);
    return granted;
  }

  Task<absl::StatusOr<Reservation>> WaitForMemory(const Admission::Request& request,
                                                  const absl::Status& refusal) {
    peer_.WillTakeLong();
    if (absl::IsResourceExhausted(refusal) && !parts_.placement.gpus().empty()) {
      parts_.store.DropReplicas(nullptr);
    }
    const absl::Time start = absl::Now();
    const auto admit = [&](Admission::Granted done) {
      if (spec_.line != nullptr) {
        spec_.line->Admit(spec_.place, request, std::move(done));
      } else {
        parts_.admission.Admit(request, std::move(done));
      }
    };
    absl::StatusOr<Reservation> granted = co_await Await<absl::StatusOr<Reservation>>(admit);
    outcome_.timing.queue += absl::Now() - start;
    co_return granted;
  }

  Task<Turns::Turn> TakeTurn() {
    const absl::Time start = absl::Now();
    std::atomic<bool> taken = false;
    // The run does not go on before this has returned.
    const auto take = [&](auto done) {
      turns_.Take(caller_.scope, changed_, [&taken, done](Turns::Turn turn) {
        taken = true;
        done(std::move(turn));
      });
      if (!taken) peer_.WillTakeLong();
    };
    Turns::Turn turn = co_await Await<Turns::Turn>(take);
    outcome_.timing.queue += absl::Now() - start;
    co_return turn;
  }

  // A batch, a later segment or a GPU would run other steps than those of the binding.
  void WorkInRegions() {
    if (binding_ == nullptr || plan_.segments.size() != 1 || target_.gpu != nullptr ||
        spec_.max_batch > 1 || in_place_.found()) {
      return;
    }
    spec_.shared->WorkInPlace(*binding_);
    inputs_.BorrowShared();
  }

  // A region that has shrunk is the cause of whatever else went wrong.
  Task<absl::Status> DeliverToRegions(absl::Status computed) {
    if (computed.ok()) {
      if (spec_.shared->BytesToDeliver(outcome_.outputs) > kLongCopy) {
        peer_.WillTakeLong();
        co_await MoveTo(parts_.workers);
      }
      spec_.shared->Deliver(outcome_.outputs, parts_.workers);
    }
    TD_CO_RETURN_IF_ERROR(spec_.shared->Check());
    co_return computed;
  }

  ExecutionContext Context() {
    return {
        .plans = parts_.plans,
        .device = *target_.device,
        .on_host = target_.gpu == nullptr,
        .cancellation = guard_.cancellation(),
        .reservation = reservation_,
        .timing = outcome_.timing,
        .workers = &parts_.workers,
        .explanation = spec_.explain == RunSpec::Explain::kRun ? &outcome_.explanation : nullptr};
  }

  // Returns false, with nothing done, unless the run is a tiny one for the CPU.
  bool ComputeAtOnce(absl::Status& status) {
    if (binding_ == nullptr || turn_ != nullptr || spec_.explain != RunSpec::Explain::kNo) {
      return false;
    }
    ExecutionContext context = Context();
    if (!CanExecuteAtOnce(plan_, inputs_.values(), *binding_, context) ||
        !inputs_.UseCopiesAt(target_)) {
      return false;
    }
    if (spec_.shared != nullptr) context.output_memory = spec_.shared->output_memory();
    outcome_.device = target_.device;
    status = ExecuteAtOnce(plan_, inputs_.values(), binding_, context, outcome_.outputs);
    return true;
  }

  // After a full GPU: once more without the replicas that it holds, and then on the CPU.
  Task<absl::Status> ComputeSomewhere() {
    absl::StatusOr<Tensors> outputs = co_await Compute();
    if (IsDeviceFull(outputs.status()) && parts_.store.DropReplicas(target_.gpu)) {
      outputs = co_await Compute();
    }
    if (IsDeviceFull(outputs.status()) && !target_.named) {
      target_ = parts_.placement.cpu();
      outputs = co_await Compute();
    }
    TD_CO_ASSIGN_OR_RETURN(outcome_.outputs, std::move(outputs));
    co_return absl::OkStatus();
  }

  Task<absl::StatusOr<Tensors>> Compute() {
    outcome_.device = target_.device;
    WorkFor(caller_.client);
    TD_CO_RETURN_IF_ERROR(caller_.cancellation.status());
    if (!only_plans() && !inputs_.UseCopiesAt(target_)) {
      const absl::Time start = absl::Now();
      TD_CO_RETURN_IF_ERROR(co_await inputs_.BringTo(target_, reservation_));
      outcome_.timing.transfer += absl::Now() - start;
    }
    ExecutionContext context = Context();
    outcome_.explanation = {};
    if (only_plans()) {
      TD_CO_ASSIGN_OR_RETURN(outcome_.explanation,
                             co_await ExplainPlan(plan_, inputs_.values(), context));
      co_return Tensors();
    }
    if (turn_ != nullptr) {
      context.rewrite_last = [this](std::shared_ptr<const Binding> last) {
        if (in_place_.Find(plan_, *last, inputs_) && in_place_.home() == target_.gpu) {
          return in_place_.before();
        }
        in_place_.Abandon();
        return last;
      };
    }
    const std::optional<Joinable> joinable =
        AsJoinable(spec_, caller_.scope, plan_, binding_.get(), target_, inputs_);
    if (joinable) {
      const Batcher::Run run{*joinable, plan_, binding_, target_,       inputs_.values(),
                             context,   peer_, outcome_, caller_.client};
      co_return co_await batcher_.Execute(run);
    }
    if (spec_.shared != nullptr) context.output_memory = spec_.shared->output_memory();
    co_return co_await Execute(plan_, inputs_.values(), binding_, context);
  }

  absl::Status MakeResident(Tensor& output) {
    // A plan's constant is nobody's charge, and others may be reading it, so a copy is stored.
    if (output.on_host() && output.size() != 0 && !output.buffer->charged()) {
      const Tensor constant = std::exchange(output, {.dtype = output.dtype, .shape = output.shape});
      TD_RETURN_IF_ERROR(AllocateCharged(output, reservation_));
      std::memcpy(output.data(), constant.data(), constant.bytes());
    }
    return parts_.admission.MakeResident(*output.buffer);
  }

  Task<absl::Status> Commit() {
    TD_CO_RETURN_IF_ERROR(caller_.cancellation.status());
    absl::InlinedVector<Store::Write, 1> writes;
    for (size_t i = 0; i < spec_.store_as.size(); ++i) {
      if (spec_.store_as[i].empty()) continue;
      TD_CO_RETURN_IF_ERROR(MakeResident(outcome_.outputs[i]));
      writes.push_back({.name = spec_.store_as[i],
                        .tensor = outcome_.outputs[i],
                        .idle_seconds = spec_.idle_seconds,
                        .durable = spec_.durable});
      // Neither this update nor the next must take the run for one of the table's readers.
      if (in_place_.found()) outcome_.outputs[i].buffer = nullptr;
    }
    if (in_place_.found()) {
      peer_.WillTakeLong();
      const ExecutionContext context = Context();
      TD_CO_RETURN_IF_ERROR(co_await in_place_.WriteAndCommit(absl::MakeSpan(writes), context));
    } else if (spec_.durable || parts_.store.AnyDurable(caller_.scope, changed_)) {
      peer_.WillTakeLong();
      const absl::StatusOr<int> released =
          co_await CommitDurably(parts_.store, caller_.scope, absl::MakeSpan(writes), spec_.release,
                                 caller_.cancellation, reservation_);
      TD_CO_RETURN_IF_ERROR(released.status());
    } else {
      TD_CO_RETURN_IF_ERROR(
          parts_.store.Commit(caller_.scope, absl::MakeSpan(writes), spec_.release).status());
    }
    const Store::Write* write = writes.data();
    for (const std::string_view name : spec_.store_as) {
      outcome_.versions.push_back(name.empty() ? 0 : (write++)->version);
    }
    co_return absl::OkStatus();
  }

  const Scheduler::Parts& parts_;
  Turns& turns_;
  Batcher& batcher_;
  const RunSpec& spec_;
  const Caller& caller_;
  RunPeer& peer_;
  RunOutcome& outcome_;
  const Plan& plan_;
  RunGuard& guard_;

  std::vector<std::string_view> changed_;
  Target target_;
  std::shared_ptr<const Binding> binding_;  // Of the first segment, while it is known to hold.
  size_t bytes_ = 0;
  Reservation reservation_;
  RunInputs inputs_;
  InPlaceUpdate in_place_;
  Turns::Turn turn_;
};

}  // namespace

Task<absl::Status> Scheduler::Run(const RunSpec& spec, const Caller& caller, RunPeer& peer,
                                  RunOutcome& outcome) {
  if (draining()) co_return DrainingError();
  WorkFor(caller.client);
  TD_CO_ASSIGN_OR_RETURN(const FairCount::Part counted, CountRequest(caller));
  for (int i = 0; i < std::ssize(spec.inputs); ++i) {
    const absl::Status status = limits_.CheckRank(spec.inputs[i].shape);
    if (!status.ok()) co_return Within(peer.Describe(i), status);
  }
  outcome.plan = spec.plan;
  Reservation planning;
  if (outcome.plan == nullptr) {
    TD_CO_RETURN_IF_ERROR(limits_.CheckNesting(spec.graph.nodes));
    if (const size_t bytes = PlanBytes(spec.graph); bytes > kLargePlan) {
      peer.WillTakeLong();
      TD_CO_ASSIGN_OR_RETURN(planning, co_await Reserve(caller, bytes));
    }
    const Interruptible interruptible(caller.cancellation);
    TD_CO_ASSIGN_OR_RETURN(outcome.plan, parts_.plans.Compile(spec.graph));
  }
  RunGuard guard(*this, spec, caller);
  Running running(parts_, turns_, watcher_, *batcher_, spec, caller, peer, outcome, guard,
                  std::move(planning));
  co_return co_await running.Go();
}

}  // namespace tensord
