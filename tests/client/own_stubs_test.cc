// A program with its own code generated from protos/. A clash in protobuf's registry would abort it
// before main.
#include "gtest/gtest.h"
#include "tensord/client.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {
namespace {

TEST(OwnStubsTest, LiveBesideTheLibrarys) {
  EXPECT_EQ(v1::Graph::descriptor()->full_name(), "tensord.v1.Graph");
  const auto graph = client::GraphFromJson(R"({"nodes": [{"op": "relu"}]})");
  ASSERT_TRUE(graph.ok()) << graph.status().message;
  EXPECT_EQ(graph->nodes.at(0).op, "relu");
  const std::string refusal = client::GraphFromJson(R"({"nodez": []})").status().message;
  EXPECT_NE(refusal.find("tensord.v1.Graph"), std::string::npos) << refusal;
}

}  // namespace
}  // namespace tensord
