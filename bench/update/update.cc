// Updates of a few rows of a large resident table, and what they do to its readers.
#include <array>
#include <atomic>
#include <future>
#include <random>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "bench/serving/load.h"

namespace tensord::bench {
namespace {

constexpr int64_t kWidth = 64;
constexpr int64_t kUpdatedRows = 1000;
constexpr int64_t kReadRows = 64;
constexpr int kReaders = 2;
constexpr int kSmallMiB = 4;

using Samples = std::vector<double>;  // In seconds.

// Its first and last rows are in every update and every lookup, so a reader would see a mix.
class Table {
 public:
  Table(Channel& channel, std::string name, int64_t mib)
      : name_(std::move(name)), rows_((mib << 20) / (kWidth * 4)) {
    v1::RunRequest run;
    run.set_op("expand");
    AddInput(run, "float32", {1}, Bytes(std::vector<float>{0}));
    AddInput(run, "int64", {2}, Bytes(std::vector<int64_t>{rows_, kWidth}));
    run.add_store_as(name_);
    channel.Call(kRun, Wire(run));
  }

  const std::string& name() const { return name_; }

  absl::Cord Update(std::mt19937_64& random, const std::string& store_as) const {
    v1::RunRequest run = Request("update_rows", kUpdatedRows, random);
    const std::vector<float> rows(kUpdatedRows * kWidth, static_cast<float>(random() % 100000));
    AddInput(run, "float32", {kUpdatedRows, kWidth}, Bytes(rows));
    run.add_store_as(store_as);
    return Wire(run);
  }

  absl::Cord Lookup(std::mt19937_64& random) const {
    return Wire(Request("lookup_table", kReadRows, random));
  }

 private:
  v1::RunRequest Request(const char* op, int64_t count, std::mt19937_64& random) const {
    std::vector<int64_t> ids(count);
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % rows_);
    ids.front() = 0;
    ids.back() = rows_ - 1;
    v1::RunRequest run;
    run.set_op(op);
    run.add_inputs()->set_ref(name_);
    AddInput(run, "int64", {count}, Bytes(ids));
    return run;
  }

  std::string name_;
  int64_t rows_;
};

// At most one each `period`, and at least three.
Samples Update(Channel& channel, const Table& table, const std::string& store_as, double seconds,
               double period = 0) {
  std::mt19937_64 random(std::random_device{}());
  Samples samples;
  for (const double end = Now() + seconds; Now() < end || samples.size() < 3;) {
    const absl::Cord request = table.Update(random, store_as);
    const double start = Now();
    channel.Call(kRun, request);
    samples.push_back(Now() - start);
    if (store_as != table.name()) {
      v1::DeleteTensorsRequest drop;
      drop.add_names(store_as);
      channel.Call("/tensord.v1.TensorService/DeleteTensors", Wire(drop));
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(start + period - Now()));
  }
  return samples;
}

Samples Read(const std::string& server, const Table& table, const std::atomic<bool>& stop) {
  const std::unique_ptr<Channel> channel = Channel::Open(server);
  Devices(*channel);
  std::mt19937_64 random(std::random_device{}());
  Samples samples;
  while (!stop) {
    const absl::Cord request = table.Lookup(random);
    const double start = Now();
    const absl::Cord reply = channel->Call(kRun, request);
    samples.push_back(Now() - start);
    const std::string rows(Parse<v1::RunResponse>(reply).outputs(0).data());
    Expect(rows.size() == kReadRows * kWidth * 4 && rows.ends_with(rows.substr(0, kWidth * 4)),
           "rows of one version of the table");
  }
  return samples;
}

// The readers' latencies while `meanwhile` runs.
template <typename Work>
Samples ReadDuring(const std::string& server, const Table& table, const Work& meanwhile) {
  std::atomic<bool> stop = false;
  std::array<std::future<Samples>, kReaders> readers;
  {
    const absl::Cleanup finish = [&] { stop = true; };
    for (auto& reader : readers) {
      reader = std::async(std::launch::async, [&] { return Read(server, table, stop); });
    }
    meanwhile();
  }
  Samples all;
  for (auto& reader : readers) std::ranges::copy(reader.get(), std::back_inserter(all));
  return all;
}

void PrintRow(const std::string& what, Samples samples) {
  std::ranges::sort(samples);
  absl::PrintF("| %s | %.3f | %.3f | %d |\n", what, Median(samples) * 1e3,
               samples[samples.size() * 99 / 100] * 1e3, samples.size());
  (void)std::fflush(stdout);
}

}  // namespace

void MeasureUpdates(const std::string& server, int table_mib, double seconds) {
  const std::unique_ptr<Channel> channel = Channel::Open(server);
  const Table small(*channel, "small", kSmallMiB);
  const Table large(*channel, "large", table_mib);
  const auto update = [](int mib, const char* how) {
    return absl::StrFormat("update of %d rows of a %d MiB table, %s", kUpdatedRows, mib, how);
  };
  const auto lookup = [](const char* when) {
    return absl::StrFormat("lookup of %d rows by each of %d readers, %s", kReadRows, kReaders,
                           when);
  };
  absl::PrintF("| what | median, ms | 99th percentile, ms | calls |\n|---|---|---|---|\n");
  PrintRow(update(kSmallMiB, "in place"), Update(*channel, small, small.name(), seconds));
  PrintRow(update(table_mib, "in place"), Update(*channel, large, large.name(), seconds));
  Samples updates;
  const auto while_updating = [&](double period) {
    return ReadDuring(server, large,
                      [&] { updates = Update(*channel, large, large.name(), seconds, period); });
  };
  const Samples beside_some = while_updating(0.01);
  const Samples beside_many = while_updating(0);
  PrintRow(update(table_mib, "in place, beside the readers"), updates);
  PrintRow(update(table_mib, "copied to another name"), Update(*channel, large, "copy", seconds));
  PrintRow(lookup("no updates"), ReadDuring(server, large, [&] {
             std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
           }));
  PrintRow(lookup("100 updates a second"), beside_some);
  PrintRow(lookup("updates back to back"), beside_many);
}

}  // namespace tensord::bench
