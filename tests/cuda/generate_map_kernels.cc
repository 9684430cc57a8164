// Writes the generated sources of the cases in map_programs.h, unchanged, into one file for the
// host compiler, with a table that finds each kernel by its source.
#include <fstream>
#include <set>

#include "absl/strings/substitute.h"
#include "tests/cuda/map_programs.h"

namespace tensord::testing {
namespace {

constexpr std::string_view kKernel = R"text(
#define GeneratedProgram GeneratedProgram$0
#define GeneratedMap GeneratedMap$0
$1
#undef GeneratedProgram
#undef GeneratedMap
)text";

constexpr std::string_view kRow = R"text(
  if (source == R"source($1)source") return cuda::Entry<cuda::GeneratedMap$0>();
)text";

bool Write(const char* path) {
  std::set<std::string> sources;
  for (const auto* cases : {&SamplerCases(), &LayoutCases()}) {
    for (const KernelCase& kernel_case : *cases) {
      for (std::string& source : SourcesOf(kernel_case)) sources.insert(std::move(source));
    }
  }
  std::ofstream file(path);
  std::string rows;
  int number = 0;
  for (const std::string& source : sources) {
    file << absl::Substitute(kKernel, number, source);
    absl::SubstituteAndAppend(&rows, kRow, number++, source);
  }
  file << "#include <string>\nnamespace tensord::testing {\n"
       << "const void* EmulatedMapKernel(const std::string& source) {" << rows
       << "  return nullptr;\n}\n}\n";
  return file.flush().good();
}

}  // namespace
}  // namespace tensord::testing

int main(int argc, char** argv) { return argc == 2 && tensord::testing::Write(argv[1]) ? 0 : 1; }
