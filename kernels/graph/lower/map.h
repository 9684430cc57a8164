// Element-wise expressions. Each call is one step, until FuseMaps merges them.
#ifndef TENSORD_KERNELS_GRAPH_LOWER_MAP_H_
#define TENSORD_KERNELS_GRAPH_LOWER_MAP_H_

#include <initializer_list>

#include "kernels/graph/builder.h"
#include "kernels/graph/primitives/map_op.h"

namespace tensord {

// A view of any strides, or a number, which takes the dtype of the view beside it. Borrows the
// view.
struct Term {
  Term(const View& view) : view(&view) {}  // NOLINT(google-explicit-constructor)
  Term(double number) : number(number) {}  // NOLINT(google-explicit-constructor)

  const View* view = nullptr;
  double number = 0;
};

// Broadcasts the operands against each other. Fails if their shapes or dtypes do not fit. The
// result is dense, or has its channels last if an operand does (layout.h).
View Apply(Builder& b, MapOp op, std::initializer_list<Term> operands);

// By ConvertElement. x itself if it has that dtype.
View Cast(Builder& b, const View& x, DType to);
// Half floats as float32, anything else as it is: for a formula that should round only at its end.
View Widen(Builder& b, const View& x);
// 0 to count - 1, flat.
View Iota(Builder& b, DType dtype, int64_t count);

inline View Add(Builder& b, Term x, Term y) { return Apply(b, MapOp::kAdd, {x, y}); }
inline View Sub(Builder& b, Term x, Term y) { return Apply(b, MapOp::kSub, {x, y}); }
inline View Mul(Builder& b, Term x, Term y) { return Apply(b, MapOp::kMul, {x, y}); }
inline View Div(Builder& b, Term x, Term y) { return Apply(b, MapOp::kDiv, {x, y}); }
inline View Max(Builder& b, Term x, Term y) { return Apply(b, MapOp::kMax, {x, y}); }
inline View Min(Builder& b, Term x, Term y) { return Apply(b, MapOp::kMin, {x, y}); }
inline View Equal(Builder& b, Term x, Term y) { return Apply(b, MapOp::kEqual, {x, y}); }
inline View Less(Builder& b, Term x, Term y) { return Apply(b, MapOp::kLess, {x, y}); }
inline View LessEqual(Builder& b, Term x, Term y) { return Apply(b, MapOp::kLessEqual, {x, y}); }
inline View And(Builder& b, Term x, Term y) { return Apply(b, MapOp::kAnd, {x, y}); }
inline View Or(Builder& b, Term x, Term y) { return Apply(b, MapOp::kOr, {x, y}); }
inline View Not(Builder& b, const View& x) { return Apply(b, MapOp::kNot, {x}); }
inline View Neg(Builder& b, const View& x) { return Apply(b, MapOp::kNeg, {x}); }
inline View Exp(Builder& b, const View& x) { return Apply(b, MapOp::kExp, {x}); }
inline View Log(Builder& b, const View& x) { return Apply(b, MapOp::kLog, {x}); }
inline View Sqrt(Builder& b, const View& x) { return Apply(b, MapOp::kSqrt, {x}); }
// One of x and y at least is a view.
inline View Where(Builder& b, const View& condition, Term x, Term y) {
  return Apply(b, MapOp::kWhere, {condition, x, y});
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_MAP_H_
