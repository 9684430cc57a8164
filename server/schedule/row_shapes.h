#ifndef TENSORD_SERVER_SCHEDULE_ROW_SHAPES_H_
#define TENSORD_SERVER_SCHEDULE_ROW_SHAPES_H_

#include <algorithm>
#include <vector>

#include "kernels/tensor/shape.h"

namespace tensord {

// What has been seen of the outputs of runs that could be joined. A client's word that rows are
// independent is not taken for the shapes: a batch is split only if it gives, row for row, the
// shapes that its runs would have given alone.
class RowShapes {
 public:
  // Takes in the outputs, as tensors or views, for inputs of `rows` rows. Returns whether all seen
  // so far have had one row for each of the inputs', and agree in their other sizes.
  template <typename Outputs>
  bool See(const Outputs& outputs, int64_t rows) {
    if (seen_ == 0) {
      for (const auto& output : outputs) shapes_.push_back(output.shape);
    }
    seen_ |= Bit(rows);
    regular_ = regular_ && outputs.size() == shapes_.size();
    for (size_t i = 0; regular_ && i < shapes_.size(); ++i) {
      regular_ = !shapes_[i].empty();
      if (regular_) shapes_[i][0] = rows;
      regular_ = regular_ && outputs[i].shape == shapes_[i];
    }
    return regular_;
  }

  void Refuse() { regular_ = false; }
  bool refused() const { return !regular_; }
  // Each small count must have been seen itself, since a plan may squeeze an axis of size 1.
  bool Allows(int64_t rows) const { return regular_ && (seen_ & Bit(rows)) != 0; }

 private:
  static uint64_t Bit(int64_t rows) { return uint64_t{1} << std::min<int64_t>(rows, 63); }

  std::vector<Shape> shapes_;
  uint64_t seen_ = 0;
  bool regular_ = true;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_ROW_SHAPES_H_
