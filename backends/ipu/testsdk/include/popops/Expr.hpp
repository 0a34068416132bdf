// Elementwise expressions. Placeholders count from 1, and Select's predicate comes last.
#pragma once

#include <cstdint>
#include <memory>
#include <poplar/Graph.hpp>
#include <popops/ExprOp.hpp>

namespace testsdk {

struct Term {
  enum Kind { Operand, Literal, Convert, Unary, Binary, Ternary } kind;
  int code; // the operand's number, or the operator
  poplar::Type type;
  double real;
  std::int64_t integer;
  std::vector<std::shared_ptr<const Term>> args;
};

std::shared_ptr<const Term> makeTerm(Term::Kind kind, int code, poplar::Type type,
                                     std::initializer_list<std::shared_ptr<const Term>> args);
std::shared_ptr<const Term> makeLiteral(poplar::Type type, Numbers value);

} // namespace testsdk

namespace popops {
namespace expr {

class Expr {
public:
  virtual ~Expr() = default;
  virtual std::unique_ptr<Expr> clone() const = 0;

  std::shared_ptr<const testsdk::Term> impl;
};

template <class T> class ExprType : public Expr {
public:
  std::unique_ptr<Expr> clone() const override {
    return std::unique_ptr<Expr>(new T(static_cast<const T &>(*this)));
  }
};

class Any {
public:
  Any(const Expr &e) : held(e.clone()) {}
  operator const Expr &() const { return *held; }

private:
  std::shared_ptr<Expr> held;
};

struct Const : ExprType<Const> {
  template <class T, class = testsdk::IfNumber<T>> Const(T x) {
    impl = testsdk::makeLiteral(poplar::equivalent_device_type<T>().value, {&x, 1});
  }
};

struct ConstHalf : Const {
  ConstHalf(float x) : Const(x) { impl = testsdk::makeLiteral(poplar::HALF, {&x, 1}); }
};

struct PlaceHolder : ExprType<PlaceHolder> {
  PlaceHolder(unsigned index) { impl = testsdk::makeTerm(testsdk::Term::Operand, index, {}, {}); }
};

const PlaceHolder _1(1), _2(2), _3(3), _4(4), _5(5), _6(6), _7(7), _8(8);

struct Cast : ExprType<Cast> {
  Cast(const Expr &a, poplar::Type type) {
    impl = testsdk::makeTerm(testsdk::Term::Convert, 0, type, {a.impl});
  }
};

struct UnaryOp : ExprType<UnaryOp> {
  UnaryOp(UnaryOpType op, const Expr &a) {
    impl = testsdk::makeTerm(testsdk::Term::Unary, int(op), {}, {a.impl});
  }
};

struct BinaryOp : ExprType<BinaryOp> {
  BinaryOp(BinaryOpType op, const Expr &a, const Expr &b) {
    impl = testsdk::makeTerm(testsdk::Term::Binary, int(op), {}, {a.impl, b.impl});
  }
};

struct TernaryOp : ExprType<TernaryOp> {
  TernaryOp(TernaryOpType op, const Expr &a, const Expr &b, const Expr &c) {
    impl = testsdk::makeTerm(testsdk::Term::Ternary, int(op), {}, {a.impl, b.impl, c.impl});
  }
};

struct Select : TernaryOp {
  Select(const Expr &a, const Expr &b, const Expr &predicate)
      : TernaryOp(TernaryOpType::SELECT, a, b, predicate) {}
};

struct Clamp : TernaryOp {
  Clamp(const Expr &x, const Expr &low, const Expr &high) : TernaryOp(TernaryOpType::CLAMP, x, low, high) {}
};

#define TESTSDK_UNARY(Name, OP)                                                                              \
  struct Name : UnaryOp {                                                                                    \
    Name(const Expr &a) : UnaryOp(UnaryOpType::OP, a) {}                                                     \
  }
TESTSDK_UNARY(Abs, ABSOLUTE);
TESTSDK_UNARY(Asin, ASIN);
TESTSDK_UNARY(BitwiseNot, BITWISE_NOT);
TESTSDK_UNARY(Cbrt, CBRT);
TESTSDK_UNARY(Ceil, CEIL);
TESTSDK_UNARY(Cos, COS);
TESTSDK_UNARY(Erf, ERF);
TESTSDK_UNARY(Exp, EXPONENT);
TESTSDK_UNARY(Exp2, EXPONENT2);
TESTSDK_UNARY(Expm1, EXPONENT_MINUS_ONE);
TESTSDK_UNARY(Floor, FLOOR);
TESTSDK_UNARY(GeluErf, GELU_ERF);
TESTSDK_UNARY(Inv, INVERSE);
TESTSDK_UNARY(IsFinite, IS_FINITE);
TESTSDK_UNARY(IsInf, IS_INF);
TESTSDK_UNARY(IsNaN, IS_NAN);
TESTSDK_UNARY(Log, LOGARITHM);
TESTSDK_UNARY(Log1p, LOGARITHM_ONE_PLUS);
TESTSDK_UNARY(NearbyInt, NEARBY_INT);
TESTSDK_UNARY(Neg, NEGATE);
TESTSDK_UNARY(Not, LOGICAL_NOT);
TESTSDK_UNARY(Round, ROUND);
TESTSDK_UNARY(Rsqrt, RSQRT);
TESTSDK_UNARY(Sigmoid, SIGMOID);
TESTSDK_UNARY(Signum, SIGNUM);
TESTSDK_UNARY(Sin, SIN);
TESTSDK_UNARY(Sqrt, SQRT);
TESTSDK_UNARY(Square, SQUARE);
TESTSDK_UNARY(Tan, TAN);
TESTSDK_UNARY(Tanh, TANH);
TESTSDK_UNARY(Trunc, TRUNC);
#undef TESTSDK_UNARY

inline BitwiseNot operator~(const Expr &a) { return BitwiseNot(a); }
inline Neg operator-(const Expr &a) { return Neg(a); }
inline Not operator!(const Expr &a) { return Not(a); }

#define TESTSDK_BINARY(Name, OP)                                                                             \
  struct Name : BinaryOp {                                                                                   \
    Name(const Expr &a, const Expr &b) : BinaryOp(BinaryOpType::OP, a, b) {}                                 \
  }
#define TESTSDK_INFIX(Name, OP, symbol)                                                                      \
  TESTSDK_BINARY(Name, OP);                                                                                  \
  template <class T, class = testsdk::IfNumber<T>> Name operator symbol(T a, const Expr &b) {                \
    return Name(Const(a), b);                                                                                \
  }                                                                                                          \
  template <class T, class = testsdk::IfNumber<T>> Name operator symbol(const Expr &a, T b) {                \
    return Name(a, Const(b));                                                                                \
  }                                                                                                          \
  inline Name operator symbol(const Expr &a, const Expr &b) { return Name(a, b); }
TESTSDK_BINARY(Atan2, ATAN2);
TESTSDK_BINARY(BitwiseXnor, BITWISE_XNOR);
TESTSDK_BINARY(Max, MAXIMUM);
TESTSDK_BINARY(Min, MINIMUM);
TESTSDK_BINARY(Pow, POWER);
TESTSDK_BINARY(ShrSE, SHIFT_RIGHT_SIGN_EXTEND);
TESTSDK_INFIX(Add, ADD, +)
TESTSDK_INFIX(And, LOGICAL_AND, &&)
TESTSDK_INFIX(BitwiseAnd, BITWISE_AND, &)
TESTSDK_INFIX(BitwiseOr, BITWISE_OR, |)
TESTSDK_INFIX(BitwiseXor, BITWISE_XOR, ^)
TESTSDK_INFIX(Divide, DIVIDE, /)
TESTSDK_INFIX(Equal, EQUAL, ==)
TESTSDK_INFIX(Gt, GREATER_THAN, >)
TESTSDK_INFIX(Gte, GREATER_THAN_EQUAL, >=)
TESTSDK_INFIX(Lt, LESS_THAN, <)
TESTSDK_INFIX(Lte, LESS_THAN_EQUAL, <=)
TESTSDK_INFIX(Mul, MULTIPLY, *)
TESTSDK_INFIX(NotEqual, NOT_EQUAL, !=)
TESTSDK_INFIX(Or, LOGICAL_OR, ||)
TESTSDK_INFIX(Rem, REMAINDER, %)
TESTSDK_INFIX(Shl, SHIFT_LEFT, <<)
TESTSDK_INFIX(Shr, SHIFT_RIGHT, >>)
TESTSDK_INFIX(Sub, SUBTRACT, -)
#undef TESTSDK_INFIX
#undef TESTSDK_BINARY

} // namespace expr
} // namespace popops
