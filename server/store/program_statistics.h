#ifndef TENSORD_SERVER_STORE_PROGRAM_STATISTICS_H_
#define TENSORD_SERVER_STORE_PROGRAM_STATISTICS_H_

namespace tensord {

// What the runs of one version of a program have added up to. Thread-safe.
struct ProgramStatistics {};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_PROGRAM_STATISTICS_H_
