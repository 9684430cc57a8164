// The shared client library, through its public header alone, against $TENSORD_TEST_SERVER.
#include "tensord/client.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "gtest/gtest.h"

namespace tensord::client {
namespace {

constexpr int64_t kLarge = (int64_t{5} << 20) + 3;

template <typename T>
std::vector<T> Values(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

// Byte i is i % 251. It fails at `fail_at`.
class Counter final : public Source {
 public:
  explicit Counter(int64_t fail_at = -1) : fail_at_(fail_at) {}
  TensorType type() const override { return {DType::kUInt8, {kLarge}}; }
  Status Read(std::span<std::byte> into) override {
    for (std::byte& byte : into) {
      if (next_ == fail_at_) return {Code::kUnavailable, "the disk is gone"};
      byte = static_cast<std::byte>(next_++ % 251);
    }
    return {};
  }
  bool Rewind() override {
    ADD_FAILURE() << "a source's own error is no cause for a retry";
    return false;
  }

 private:
  const int64_t fail_at_;
  int64_t next_ = 0;
};

struct CounterCheck final : Sink {
  Status Start(std::span<const Output> outputs) override {
    type = outputs[0].type;
    return {};
  }
  Status Write(size_t /*index*/, std::span<const std::byte> bytes) override {
    for (const std::byte byte : bytes) {
      if (byte != static_cast<std::byte>(seen++ % 251)) return {Code::kDataLoss, "a wrong byte"};
    }
    return {};
  }

  TensorType type;
  int64_t seen = 0;
};

class ClientTest : public testing::Test {
 protected:
  void SetUp() override {
    const char* const address = std::getenv("TENSORD_TEST_SERVER");
    if (address == nullptr) GTEST_SKIP() << "TENSORD_TEST_SERVER names no server";
    const auto setting = [](const char* name) {
      const char* const value = std::getenv(name);
      return std::string(value == nullptr ? "" : value);
    };
    ConnectOptions options{.address = address, .token = setting("TENSORD_TEST_TOKEN")};
    if (const std::string ca = setting("TENSORD_TEST_CA"); !ca.empty()) {
      options.tls = {ca, setting("TENSORD_TEST_CERT"), setting("TENSORD_TEST_KEY")};
    }
    client = *Client::Connect(options);
  }

  std::optional<Client> client;
};

TEST_F(ClientTest, EachCppTypeHasItsDType) {
  const auto name = [&](auto one) {
    using T = decltype(one);
    const Tensor x({1}, std::vector<T>{one});
    const Tensor y = (*client->Run({.op = "identity", .inputs = {x}})).outputs[0].tensor;
    EXPECT_EQ(Values<T>(y), std::vector<T>{one});
    return DTypeName(y.dtype());
  };
  EXPECT_EQ(name(int16_t{-1}), "int16");
  EXPECT_EQ(name(~uint64_t{0}), "uint64");
  EXPECT_EQ(name(true), "bool");
  EXPECT_EQ(DTypeName(DTypeOf<int8_t>()), "int8");
  EXPECT_EQ(DTypeName(DTypeOf<uint32_t>()), "uint32");
  EXPECT_TRUE(Tensor().values<double>().empty());
}

// test_cpp_client.py looks for the good header in the server's log.
TEST_F(ClientTest, MetadataIsCheckedAndSent) {
  const auto get = [&](const Metadata& metadata) {
    return client->Get("absent", {.metadata = metadata}).status().code;
  };
  EXPECT_EQ(get({{"x-request-id", "from-cpp"}}), Code::kNotFound);
  EXPECT_EQ(get({{"X-Request-Id", "a"}}), Code::kInvalidArgument);
  EXPECT_EQ(get({{"", "a"}}), Code::kInvalidArgument);
  EXPECT_EQ(get({{"x-request-id", "a\nb"}}), Code::kInvalidArgument);
}

TEST_F(ClientTest, AGraphRunsAndLoads) {
  const Graph graph{.inputs = {{.name = "x", .dtype = DType::kFloat64, .shape = {-1}}},
                    .constants = {{"w", Tensor({2}, std::vector{1.0, 2.0})}},
                    .nodes = {{"mul", {"x", "w"}, {"h"}}, {"scale", {"h"}, {"y"}, {{"bias", 1}}}}};
  const Result<ProgramInfo> program = client->Load("p", *GraphFromJson(*GraphToJson(graph)));
  ASSERT_TRUE(program.ok()) << program.status().message;
  const Result<RunResult> loaded = client->Run({.program = "p", .inputs = {Literal{{3, 4}}}});
  EXPECT_EQ(Values<double>(loaded->outputs[0].tensor), (std::vector{4.0, 9.0}));
  const Result<RunResult> direct = client->Run(
      {.nodes = graph.nodes, .inputs = {graph.constants[0], {"x", Literal{2, DType::kFloat64}}}});
  EXPECT_EQ(Values<double>(direct->outputs[0].tensor), (std::vector{3.0, 5.0}));
  EXPECT_TRUE(client->Unload("p").ok());
}

TEST_F(ClientTest, ErrorsCarryTheServersReason) {
  const Status missing = client->Get("nope").status();
  EXPECT_EQ(missing.code, Code::kNotFound);
  EXPECT_EQ(missing.reason, "TENSOR_NOT_FOUND");
  EXPECT_EQ(missing.subject, "nope");
  const uint64_t version = client->Put("v", Literal{1})->version;
  EXPECT_EQ(client->Run({.op = "neg", .inputs = {Ref{"v", version + 1}}}).status().reason,
            "VERSION_MISMATCH");
  EXPECT_EQ(client->Put("v", Tensor({3}, std::vector{1.0F})).status().message,
            "it has 4 bytes, but float32[3] needs 12");
}

TEST_F(ClientTest, LargeTensorsStreamWithProgress) {
  std::vector<Progress> reports;
  const CallOptions call{.progress = [&](const Progress& now) { reports.push_back(now); }};
  CounterCheck check;
  ASSERT_TRUE(
      client->Run({.op = "identity", .inputs = {std::make_shared<Counter>()}}, check, call).ok());
  EXPECT_EQ(check.seen, kLarge);
  EXPECT_EQ(check.type, Counter().type());
  EXPECT_EQ(std::ranges::count(reports, true, &Progress::sending), 6);
  EXPECT_EQ(std::ranges::count(reports, uint64_t{kLarge}, &Progress::bytes), 2);

  std::vector<int32_t> numbers(kLarge / 4);
  std::iota(numbers.begin(), numbers.end(), 0);
  ASSERT_TRUE(client->Put("large", Tensor({kLarge / 4}, numbers)).ok());
  EXPECT_TRUE(Values<int32_t>(*client->Get("large")) == numbers);
  CounterCheck failing;
  EXPECT_EQ(client->Get("large", failing).message, "a wrong byte");
}

TEST_F(ClientTest, AnUploadThatFailsOrIsCancelledStoresNothing) {
  EXPECT_EQ(client->Put("half", std::make_shared<Counter>(kLarge - 1)).status().message,
            "the disk is gone");
  std::atomic<bool> cancel = false;
  const CallOptions call{.progress = [&](const Progress&) { cancel = true; }, .cancel = &cancel};
  EXPECT_EQ(client->Put("half", std::make_shared<Counter>(), {}, call).status().code,
            Code::kCancelled);
  EXPECT_TRUE(client->List("half")->empty());
}

TEST_F(ClientTest, ALongRunIsCancelledFromAnotherThreadOrTimesOut) {
  const Result<Graph> slow = GraphFromJson(R"({"nodes": [{"op": "loop", "inputs": ["n", "", "x"],
      "graphs": {"body": {"inputs": [{"name": "i"}, {"name": "go"}, {"name": "v"}],
        "nodes": [{"op": "sin", "inputs": ["v"], "outputs": ["w"]}], "outputs": ["go", "w"]}}}]})");
  const RunRequest request{
      .nodes = slow->nodes,
      .inputs = {{"n", Literal{1'000'000}}, {"x", Tensor({1 << 17}, std::vector<float>(1 << 17))}}};
  constexpr std::chrono::milliseconds kSoon(100);
  std::atomic<bool> cancel = false;
  const std::jthread canceller([&] {
    std::this_thread::sleep_for(kSoon);
    cancel = true;
  });
  EXPECT_EQ(client->Run(request, {.cancel = &cancel}).status().code, Code::kCancelled);
  ASSERT_TRUE(*client->Health());
  EXPECT_EQ(client->Run(request, {.timeout = kSoon}).status().code, Code::kDeadlineExceeded);
}

TEST_F(ClientTest, ThreadsShareAClient) {
  ASSERT_TRUE(client->Put("count", Literal{0, DType::kInt64}).ok());
  const RunRequest increment{
      .op = "add", .inputs = {Ref{"count"}, Literal{1, DType::kInt64}}, .store_as = {"count"}};
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 25; ++i) EXPECT_TRUE(client->Run(increment).ok());
    });
  }
  threads.clear();
  EXPECT_EQ(Values<int64_t>(*client->Get("count")), std::vector<int64_t>{200});
}

TEST(ReplicasTest, EachAddressGetsOneClient) {
  const Result<std::vector<Client>> replicas =
      Client::ConnectReplicas({.address = "127.0.0.3:7, [::1]:8,127.0.0.3:7,unix:/a"});
  ASSERT_TRUE(replicas.ok()) << replicas.status().message;
  std::vector<std::string> addresses;
  for (const Client& replica : *replicas) addresses.push_back(replica.address());
  EXPECT_EQ(addresses, (std::vector<std::string>{"127.0.0.3:7", "[::1]:8", "unix:/a"}));
  EXPECT_EQ(Client::ConnectReplicas({.address = "127.0.0.3:7,"}).status().code,
            Code::kInvalidArgument);
}

}  // namespace
}  // namespace tensord::client
