// The targets chunks and kserve, whose inputs are scripts of several calls.
//
// A script is a row of messages, each after four bytes: its method's place in the target's list,
// its Flags, and its length. call_seeds.py writes them too.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "formats/files/io.h"
#include "google/protobuf/descriptor.h"
#include "tests/fuzz/message.h"
#include "tests/fuzz/server.h"

namespace tensord::fuzz {
namespace {

using MethodList = std::vector<const google::protobuf::MethodDescriptor*>;

// All but the first count only where a call begins.
enum Flags : uint8_t {
  kSameCall = 1,  // If the message before it is of the same method, which takes a stream.
  kBeside = 2,    // The call does not wait for the end of the one before it.
  kInSlices = 4,
  kSlow = 8,
  kHangsUp = 16,
  kTritonGrpcError = 32,
};

struct Step {
  uint8_t method = 0;
  uint8_t flags = 0;
  std::string message;
};

MethodList ListOf(std::string_view service, std::initializer_list<std::string_view> names) {
  MethodList methods;
  for (const std::string_view name : names) {
    methods.push_back(&FindMethod(absl::StrCat(service, ".", name)));
  }
  return methods;
}

const MethodList& OwnMethods() {
  static const MethodList kMethods =
      ListOf("tensord.v1.TensorService",
             {"RunStream", "PutTensor", "LoadProgram", "Run", "GetTensor", "ListTensors",
              "DeleteTensors", "ListPrograms", "UnloadProgram"});
  return kMethods;
}

// Loading and unloading are left out: they would change the models for the inputs that follow.
const MethodList& KserveMethods() {
  static const MethodList kMethods =
      ListOf("inference.GRPCInferenceService",
             {"ModelInfer", "ModelStreamInfer", "ModelReady", "ModelMetadata", "ModelConfig",
              "ModelStatistics", "RepositoryIndex", "ServerMetadata", "ServerReady"});
  return kMethods;
}

std::vector<Step> ReadScript(std::string_view input, const MethodList& methods) {
  constexpr size_t kHead = 4;
  constexpr size_t kMostSteps = 16;
  std::vector<Step> steps;
  while (input.size() >= kHead && steps.size() < kMostSteps) {
    steps.push_back({static_cast<uint8_t>(static_cast<uint8_t>(input[0]) % methods.size()),
                     static_cast<uint8_t>(input[1]),
                     std::string(input.substr(kHead, files::Load<uint16_t>(&input[2])))});
    input.remove_prefix(kHead + steps.back().message.size());
  }
  return steps;
}

bool Play(std::string_view input, const MethodList& methods) {
  Server& server = Server::Get();
  std::vector<std::vector<Exchange>> rounds;
  for (auto& [place, flags, message] : ReadScript(input, methods)) {
    const auto* method = methods[place];
    if (rounds.empty() || (flags & kSameCall) == 0 || rounds.back().back().method != method ||
        !method->client_streaming()) {
      if (rounds.empty() || (flags & kBeside) == 0) rounds.emplace_back();
      rounds.back().push_back({.method = method,
                               .in_slices = (flags & kInSlices) != 0,
                               .slow = (flags & kSlow) != 0,
                               .hangs_up = (flags & kHangsUp) != 0,
                               .triton_grpc_error = (flags & kTritonGrpcError) != 0});
    }
    rounds.back().back().messages.push_back(std::move(message));
  }
  bool accepted = !rounds.empty();
  for (std::vector<Exchange>& round : rounds) {
    server.Call(absl::MakeSpan(round));
    for (const Exchange& exchange : round) accepted &= exchange.status.ok();
  }
  server.Reset();
  return accepted;
}

void MutateScript(std::string& input, std::string_view other, const MethodList& methods,
                  Dice& dice) {
  std::vector<Step> steps = ReadScript(input, methods);
  const std::vector<Step> lent = ReadScript(other, methods);
  if (steps.empty()) steps.emplace_back();
  const auto at = steps.begin() + dice.Below(steps.size());
  const Step extra = lent.empty() ? dice.Pick(steps) : dice.Pick(lent);
  switch (dice.Below(16)) {
    case 0: steps.erase(at); break;
    case 1: steps.insert(at + dice.Below(2), extra); break;
    case 2: std::swap(*at, dice.Pick(steps)); break;
    case 3:
    case 4: at->flags ^= 1 << dice.Below(6); break;
    case 5: at->method = dice.Below(methods.size()); break;
    default:
      MutateMessage(*methods[at->method]->input_type(), at->message,
                    extra.method == at->method ? std::string_view(extra.message) : "", dice);
  }
  input.clear();
  for (const auto& [method, flags, message] : steps) {
    input += files::Pack(method, flags, static_cast<uint16_t>(message.size())) + message;
  }
}

}  // namespace

Target ChunksTarget() {
  return {[](std::string_view input) { return Play(input, OwnMethods()); },
          [](std::string& input, std::string_view other, Dice& dice) {
            MutateScript(input, other, OwnMethods(), dice);
          }};
}

Target KserveTarget() {
  return {[](std::string_view input) { return Play(input, KserveMethods()); },
          [](std::string& input, std::string_view other, Dice& dice) {
            MutateScript(input, other, KserveMethods(), dice);
          }};
}

}  // namespace tensord::fuzz
