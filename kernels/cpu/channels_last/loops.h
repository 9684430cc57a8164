// The vector loops over images whose channels lie last. Each runs on the calling thread.
#ifndef TENSORD_KERNELS_CPU_CHANNELS_LAST_LOOPS_H_
#define TENSORD_KERNELS_CPU_CHANNELS_LAST_LOOPS_H_

#include <cstdint>

#include "kernels/graph/primitives/channels_last.h"

namespace tensord::cpu {

// Images, and the windows over them. Windows are numbered in row-major order, on through the batch,
// and so are Winograd's tiles.
struct Images {
  const float* data;
  int64_t channels;
  Slide rows;
  Slide columns;
};

// Where a convolution's sums go, and what is done to them on the way.
struct Results {
  float* data;
  int64_t filters;
  const float* bias;    // May be null.
  const float* addend;  // May be null.
  bool relu;
  float ceiling;  // Of the ReLU.
};

struct Run {
  int64_t first;
  int64_t count;
};

// Walks through places on a grid of `rows` by `columns` for each image.
struct Cursor {
  Cursor(int64_t place, int64_t rows, int64_t columns)
      : image(place / columns / rows),
        row(place / columns % rows),
        column(place % columns),
        rows(rows),
        columns(columns) {}

  void Advance() {
    if (++column < columns) return;
    column = 0;
    if (++row < rows) return;
    row = 0;
    ++image;
  }

  int64_t image;
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;
};

// Writes a row for each window: these channels of each of its taps, with zeros for the padding.
void GatherWindows(const Images& x, Run windows, Run channels, float* to, int64_t stride);

// Lowers what lies above `ceiling` to it, in some rows.
void CapRows(float* data, int64_t stride, int64_t rows, int64_t columns, float ceiling);

void PoolChannelWindows(const Images& x, Run windows, const PoolWindows& op, float* y);
void FilterChannelWindows(const Images& x, Run windows, const float* weights, const Results& out);

// For each term of a run of tiles, a matrix with a row for each tile.
struct Terms {
  float* data;
  int64_t term_stride;
  int64_t tile_stride;
};

// `zeros` has one for each channel.
void ImageToTerms(int64_t tile, const Images& x, Run tiles, const float* zeros, const Terms& to);
// `sums` has columns for these filters, filled up to whole panels. Returns false if a sum is not
// finite.
bool TermsToResults(int64_t tile, const Images& x, Run tiles, Run filters, const Terms& sums,
                    const Results& out);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CHANNELS_LAST_LOOPS_H_
