// The fuzzers' targets without libFuzzer, for any compiler:
//
//   tensord-fuzz-replay TARGET MUTANTS FILE...
//
// Runs each file, and then so many seeded mutants of them. Prints how many of each were accepted.
// The input that is being run is in the file `last-input`, where a finding leaves it.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <vector>

#include "formats/input_file.h"
#include "tests/fuzz/target.h"

namespace tensord::fuzz {
namespace {

int Replay(const Target& target, int mutants, absl::Span<char* const> paths) {
  const int last = open("last-input", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
  const auto run = [&](const std::string& input) {
    if (pwrite(last, input.data(), input.size(), 0) < 0 ||
        ftruncate(last, std::ssize(input)) != 0) {
      Finding("last-input cannot be written");
    }
    const Watch watch;
    return target.run(input);
  };
  std::vector<std::string> inputs;
  int accepted = 0;
  for (const char* path : paths) {
    Allowance unlimited;
    const InputFile file = InputFile::Open(path).value();
    accepted += run(inputs.emplace_back(file.Read(0, file.size(), unlimited).value()));
  }
  Dice dice(1);
  int accepted_mutants = 0;
  for (int i = 0; i < mutants; ++i) {
    std::string input = dice.Pick(inputs);
    do {
      target.mutate(input, dice.OneIn(3) ? std::string_view(dice.Pick(inputs)) : "", dice);
    } while (dice.OneIn(3));
    accepted_mutants += run(input);
  }
  std::printf("%d %d\n", accepted, accepted_mutants);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace tensord::fuzz

int main(int argc, char** argv) {
  namespace fuzz = tensord::fuzz;
  const std::map<std::string_view, fuzz::Target> targets = {
      {"run", fuzz::RunTarget()},       {"chunks", fuzz::ChunksTarget()},
      {"kserve", fuzz::KserveTarget()}, {"onnx", fuzz::OnnxTarget()},
      {"npy", fuzz::NpyTarget()},       {"safetensors", fuzz::SafetensorsTarget()},
      {"csv", fuzz::CsvTarget()}};
  if (argc < 4 || !targets.contains(argv[1])) {
    (void)std::fputs("usage: tensord-fuzz-replay TARGET MUTANTS FILE...\n", stderr);
    return EXIT_FAILURE;
  }
  return fuzz::Replay(targets.at(argv[1]), static_cast<int>(std::strtol(argv[2], nullptr, 10)),
                      absl::MakeConstSpan(argv + 3, argv + argc));
}
