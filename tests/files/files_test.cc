// What tensorctl's own use of the library cannot show. tests/service/test_files_*.py have the
// formats.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "formats/files/reader.h"
#include "formats/files/writer.h"

namespace tensord::files {
namespace {

using testing::HasSubstr;

class FilesTest : public testing::Test {
 protected:
  ~FilesTest() override { std::remove(path_.c_str()); }

  std::string path_ = absl::StrCat(testing::TempDir(), "files_test_", getpid());
};

TEST_F(FilesTest, PiecesMayEndWithinAnElementOrSpanTensors) {
  const std::vector<std::string> parts = {"abcdef", "", "0123456789ABCDEFGHIJKLMN"};
  const std::string bytes = parts[0] + parts[2];
  for (const Format format : {Format::kNpz, Format::kSafetensors, Format::kJson}) {
    for (const size_t step : {1, 3, 11}) {
      SCOPED_TRACE(absl::StrCat(FormatName(format), " by ", step));
      const auto writer = TensorWriter::Create(path_, {.format = format}).value();
      ASSERT_TRUE(
          writer
              ->Begin(
                  {{"a", DType::kInt16, {3}}, {"b", DType::kBool, {0}}, {"c", DType::kInt64, {3}}})
              .ok());
      for (size_t i = 0; i < bytes.size(); i += step) {
        ASSERT_TRUE(writer->Write(bytes.substr(i, step)).ok());
      }
      ASSERT_TRUE(writer->Commit().ok());

      const TensorFile file = TensorFile::Open(path_).value();
      ASSERT_THAT(file.names(), testing::ElementsAre("a", "b", "c"));
      for (size_t t = 0; t < parts.size(); ++t) {
        const auto reader = file.Read(file.names()[t]).value();
        std::string got(reader->bytes(), '\0');
        for (size_t i = 0; i < got.size(); i += step) {
          ASSERT_TRUE(reader->Read(&got[i], std::min(step, got.size() - i)).ok());
        }
        EXPECT_EQ(got, parts[t]);
        char beyond = 0;
        EXPECT_FALSE(reader->Read(&beyond, 1).ok());
      }
    }
  }
}

TEST_F(FilesTest, TooFewOrTooManyBytesAreNeverCommitted) {
  for (const std::string_view bytes : {"ab", "abcd"}) {
    const auto writer = TensorWriter::Create(path_, {.format = Format::kNpy}).value();
    ASSERT_TRUE(writer->Begin({{"", DType::kUInt8, {3}}}).ok());
    EXPECT_EQ(writer->Write(bytes).ok(), bytes.size() < 3);
    EXPECT_FALSE(writer->Commit().ok());
    EXPECT_TRUE(absl::IsNotFound(TensorFile::Open(path_).status()));
  }
}

TEST_F(FilesTest, ATableThatChangesBetweenPassesIsAnError) {
  std::ofstream(path_) << "1\n2\n3\n";
  const auto reader = TensorFile::Open(path_).value().Read("", {.dtype = DType::kInt8}).value();
  std::ofstream(path_) << "1\n2\n\n\n";
  std::string got(3, '\0');
  const absl::Status status = reader->Read(got.data(), got.size());
  EXPECT_THAT(status.message(), HasSubstr("changed while it was being read"));
}

}  // namespace
}  // namespace tensord::files
