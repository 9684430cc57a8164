// The kernels of the primitives that work on rows.
#ifndef TENSORD_KERNELS_CPU_ROWS_ROW_KERNELS_H_
#define TENSORD_KERNELS_CPU_ROWS_ROW_KERNELS_H_

#include <optional>

#include "kernels/cpu/context.h"
#include "kernels/graph/binding.h"
#include "kernels/graph/primitives/nearest.h"
#include "kernels/graph/primitives/quantized_rows.h"
#include "kernels/graph/primitives/ragged.h"
#include "kernels/graph/primitives/rows.h"

namespace tensord::cpu {

std::optional<Fault> RunGatherRows(const Context& context, const Step& step, const GatherRows& op);
std::optional<Fault> RunGatherReduce(const Context& context, const Step& step,
                                     const GatherReduce& op);
std::optional<Fault> RunPadSegments(const Context& context, const Step& step,
                                    const PadSegments& op);
void RunSegmentReduce(const Context& context, const Step& step, const SegmentReduce& op);
void RunSegmentSoftmax(const Context& context, const Step& step, const SegmentSoftmax& op);
void RunMoveSegments(const Context& context, const Step& step, const MoveSegments& op);
void RunQuantizeRows(const Context& context, const Step& step, const QuantizeRows& op);
void RunNearest(const Context& context, const Step& step, const Nearest& op);
size_t NearestScratch(const Step& step, const Nearest& op, int threads);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_ROWS_ROW_KERNELS_H_
