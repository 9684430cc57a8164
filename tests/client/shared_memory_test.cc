// The client library's shared memory, against the Unix socket $TENSORD_TEST_SERVER. The test that
// prints "restart" waits for a line that says that there is a new server.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <numeric>
#include <thread>
#include <utility>

#include "gtest/gtest.h"
#include "tensord/client.h"

namespace tensord::client {
namespace {

constexpr int64_t kCount = int64_t{1} << 19;
constexpr size_t kBytes = kCount * sizeof(int32_t);

TensorType Type(int64_t count = kCount) { return {DType::kInt32, {count}}; }

Tensor Ramp(int32_t first, int64_t count = kCount) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return {{count}, std::move(values)};
}

bool IsRamp(const Tensor& tensor, int32_t first, int64_t count = kCount) {
  return tensor.type() == Type(count) &&
         std::ranges::equal(tensor.values<int32_t>(), Ramp(first, count).values<int32_t>());
}

RunRequest Add(Input x, int32_t number, std::vector<SharedBuffer> out = {}) {
  return {
      .op = "add", .inputs = {std::move(x), Literal{number, DType::kInt32}}, .out = std::move(out)};
}

Tensor First(const Result<RunResult>& result) {
  EXPECT_TRUE(result.ok()) << result.status().message;
  return result.ok() ? result->outputs[0].tensor : Tensor();
}

// Where this process has mapped a client's files, as the kernel tells.
std::vector<std::pair<uintptr_t, uintptr_t>> Mappings() {
  std::vector<std::pair<uintptr_t, uintptr_t>> found;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/tensord-") == std::string::npos || !line.ends_with("(deleted)")) continue;
    found.emplace_back(std::stoull(line, nullptr, 16),
                       std::stoull(line.substr(line.find('-') + 1), nullptr, 16));
  }
  return found;
}

size_t MappedBytes() {
  size_t total = 0;
  for (const auto& [begin, end] : Mappings()) total += end - begin;
  return total;
}

bool IsShared(const Tensor& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.bytes().data());
  return std::ranges::any_of(
      Mappings(), [&](const auto& each) { return each.first <= address && address < each.second; });
}

// Can be read only once.
class Pipe final : public Source {
 public:
  TensorType type() const override { return Type(); }
  Status Read(std::span<std::byte> into) override {
    if (done_ + into.size() > kBytes) return {Code::kOutOfRange, "it was read twice"};
    std::ranges::copy(values_.bytes().subspan(done_, into.size()), into.begin());
    done_ += into.size();
    return {};
  }

 private:
  const Tensor values_ = Ramp(0);
  size_t done_ = 0;
};

class SharedMemoryTest : public testing::Test {
 protected:
  void SetUp() override {
    if (std::getenv("TENSORD_TEST_SERVER") == nullptr) GTEST_SKIP() << "there is no server";
    client = Connect({});
  }

  static Client Connect(const SharedMemoryOptions& options) {
    return *Client::Connect(
        {.address = std::getenv("TENSORD_TEST_SERVER"), .retries = 20, .shared_memory = options});
  }

  std::optional<Client> client;
};

TEST_F(SharedMemoryTest, AResultOwnsItsRegionAndGivesItBack) {
  Tensor kept = First(client->Run(Add(Ramp(0), 1)));
  EXPECT_TRUE(IsShared(kept));
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(IsRamp(First(client->Run(Add(Ramp(i), 7))), i + 7));
  EXPECT_EQ(MappedBytes(), 3 * kBytes);
  client.reset();
  EXPECT_EQ(MappedBytes(), kBytes);
  EXPECT_TRUE(IsRamp(kept, 1));
  kept = {};
  EXPECT_EQ(MappedBytes(), 0U);
}

TEST_F(SharedMemoryTest, PutAndGetUseIt) {
  ASSERT_TRUE(client->Put("x", std::make_shared<Pipe>()).ok());
  EXPECT_EQ(MappedBytes(), kBytes);
  ASSERT_TRUE(client->Put("x/small", Ramp(5, 3)).ok());
  const Tensor x = *client->Get("x");
  EXPECT_TRUE(IsShared(x));
  EXPECT_TRUE(IsRamp(x, 0));
  EXPECT_TRUE(IsRamp(*client->Get("x/small"), 5, 3));
  EXPECT_EQ(client->Get("x/").status().reason, "TENSOR_NOT_FOUND");
  // Nothing tells the size of this result, until a run like it has been made.
  EXPECT_FALSE(IsShared(First(client->Run(Add(Ref{"x"}, 1)))));
  EXPECT_TRUE(IsShared(First(client->Run(Add(Ref{"x"}, 1)))));
  ASSERT_TRUE(client->Put("x", Ramp(0, 3 * kCount)).ok());
  EXPECT_TRUE(IsRamp(First(client->Run(Add(Ref{"x"}, 1))), 1, 3 * kCount));
}

TEST_F(SharedMemoryTest, BuffersAreNotCopied) {
  const SharedBuffer buffer = *client->AllocateShared(2 * kBytes);
  const SharedBuffer x = buffer.Slice(0, kBytes);
  const SharedBuffer y = buffer.Slice(kBytes);
  std::iota(x.values<int32_t>().begin(), x.values<int32_t>().end(), 0);
  EXPECT_EQ(First(client->Run(Add(x.View(Type()), 2, {y}))).bytes().data(), y.bytes().data());
  EXPECT_TRUE(IsRamp(y.View(Type()), 2));
  EXPECT_TRUE(IsRamp(First(client->Run(Add(y.View(Type()), 2, {y}))), 4));
  EXPECT_EQ(MappedBytes(), 2 * kBytes);

  const auto error = [&](const RunRequest& request) { return client->Run(request).status(); };
  EXPECT_EQ(error(Add(Ramp(0, 3), 1, {y.Slice(0, 8)})).message,
            "output 0 has 12 bytes, but out[0] has only 8");
  EXPECT_EQ(error(Add(x.View(Type(kCount + 1)), 1)).code, Code::kInvalidArgument);
  EXPECT_EQ(error({.op = "neg", .inputs = {Ramp(0)}, .store_as = {"n"}, .out = {y}}).code,
            Code::kInvalidArgument);
  EXPECT_EQ(client->AllocateShared(size_t{1} << 50).status().code, Code::kResourceExhausted);
  EXPECT_EQ(client->AllocateShared(SIZE_MAX).status().code, Code::kResourceExhausted);
  EXPECT_TRUE(client->AllocateShared(0)->bytes().empty());
}

TEST_F(SharedMemoryTest, ThreadsShareABoundedPool) {
  const Client small = Connect({.pool_bytes = 6 * kBytes});
  std::vector<std::vector<Tensor>> results(6);
  {
    std::vector<std::jthread> threads(results.size());
    for (int t = 0; std::cmp_less(t, results.size()); ++t) {
      threads[t] = std::jthread([&, t] {
        for (int i = 0; i < 6; ++i) results[t].push_back(First(small.Run(Add(Ramp(100 * t), i))));
      });
    }
  }
  EXPECT_GT(MappedBytes(), 0U);
  EXPECT_LE(MappedBytes(), 6 * kBytes);
  for (int t = 0; std::cmp_less(t, results.size()); ++t) {
    for (int i = 0; i < 6; ++i) EXPECT_TRUE(IsRamp(results[t][i], 100 * t + i));
  }
}

TEST_F(SharedMemoryTest, MemoryIsNotUsedAgainAfterARunWithoutAnAnswer) {
  const Result<Graph> slow = GraphFromJson(R"({"nodes": [{"op": "loop", "inputs": ["n", "", "x"],
      "graphs": {"body": {"inputs": [{"name": "i"}, {"name": "go"}, {"name": "v"}],
        "nodes": [{"op": "neg", "inputs": ["v"], "outputs": ["w"]}], "outputs": ["go", "w"]}}}]})");
  RunRequest request{.nodes = slow->nodes, .inputs = {{"n", Literal{1'000'000}}, {"x", Ramp(0)}}};
  const CallOptions soon{.timeout = std::chrono::milliseconds(500)};
  ASSERT_TRUE(client->Run(Add(Ramp(0), 1)).ok());
  EXPECT_EQ(MappedBytes(), 2 * kBytes);
  EXPECT_EQ(client->Run(request, soon).status().code, Code::kDeadlineExceeded);
  EXPECT_EQ(MappedBytes(), 0U);

  const SharedBuffer buffer = *client->AllocateShared(2 * kBytes);
  request.out = {buffer.Slice(0, kBytes)};
  EXPECT_EQ(client->Run(request, soon).status().code, Code::kDeadlineExceeded);
  EXPECT_EQ(client->Run(Add(Ramp(0), 1, {buffer})).status().code, Code::kInvalidArgument);
  EXPECT_TRUE(IsRamp(First(client->Run(Add(Ramp(0), 1, {buffer.Slice(kBytes)}))), 1));
}

TEST_F(SharedMemoryTest, ARestartCostsOnlyACopy) {
  const SharedBuffer buffer = *client->AllocateShared(kBytes);
  const Tensor before = First(client->Run(Add(Ramp(0), 1)));
  std::cout << "restart\n" << std::flush;
  std::string line;
  ASSERT_TRUE(std::getline(std::cin, line));
  ASSERT_TRUE(client->Info().ok());
  const Tensor after = First(client->Run(Add(std::make_shared<Pipe>(), 2)));
  EXPECT_TRUE(IsShared(after));
  EXPECT_TRUE(IsRamp(after, 2));
  ASSERT_TRUE(client->Run(Add(before, 2, {buffer})).ok());
  EXPECT_TRUE(IsRamp(buffer.View(Type()), 3));
}

}  // namespace
}  // namespace tensord::client
