// The elementwise operators.
#include "arithmetic.hpp"

namespace testsdk {
namespace {

bool isLong(const Type &type) { return type == LONGLONG || type == UNSIGNED_LONGLONG; }
bool isWideInteger(const Type &type) { return type == INT || type == UNSIGNED_INT || isLong(type); }
bool isShort(const Type &type) { return type == SHORT || type == UNSIGNED_SHORT; }

template <class T> bool compare(Binary op, T a, T b) {
  switch (op) {
  case Binary::EQUAL: return a == b;
  case Binary::NOT_EQUAL: return a != b;
  case Binary::LESS_THAN: return a < b;
  case Binary::LESS_THAN_EQUAL: return a <= b;
  case Binary::GREATER_THAN: return a > b;
  default: return a >= b;
  }
}

} // namespace

bool givesBool(Unary op) { return op == Unary::IS_FINITE || op == Unary::IS_INF || op == Unary::IS_NAN; }

bool givesBool(Binary op) {
  return op == Binary::EQUAL || op == Binary::NOT_EQUAL || op == Binary::LESS_THAN ||
         op == Binary::LESS_THAN_EQUAL || op == Binary::GREATER_THAN || op == Binary::GREATER_THAN_EQUAL;
}

bool supports(Unary op, const Type &type) {
  switch (op) {
  case Unary::LOGICAL_NOT: return type == BOOL;
  case Unary::BITWISE_NOT: return isWideInteger(type) || isShort(type);
  case Unary::ABSOLUTE:
  case Unary::NEGATE: return isOneOf(type, {FLOAT, HALF, INT, LONGLONG});
  case Unary::SIGNUM:
  case Unary::SQRT: return isOneOf(type, {FLOAT, HALF, INT});
  case Unary::SQUARE: return isOneOf(type, {FLOAT, HALF, INT, UNSIGNED_INT});
  default: return type.isFloatingPoint();
  }
}

bool supports(Binary op, const Type &type) {
  const bool number = type.isFloatingPoint() || isWideInteger(type);
  switch (op) {
  case Binary::LOGICAL_AND:
  case Binary::LOGICAL_OR: return type == BOOL;
  case Binary::BITWISE_AND:
  case Binary::BITWISE_OR:
  case Binary::BITWISE_XOR:
  case Binary::BITWISE_XNOR: return isWideInteger(type) || isShort(type);
  case Binary::SHIFT_LEFT:
  case Binary::SHIFT_RIGHT: return isWideInteger(type);
  case Binary::SHIFT_RIGHT_SIGN_EXTEND: return type == INT || type == LONGLONG;
  case Binary::ATAN2: return type.isFloatingPoint();
  case Binary::POWER: return type.isFloatingPoint() || type == INT;
  case Binary::EQUAL:
  case Binary::NOT_EQUAL: return number || type == BOOL || isShort(type);
  default: return number || (givesBool(op) && type == BOOL);
  }
}

bool supports(Ternary op, const Type &type) {
  return isOneOf(type, {FLOAT, HALF, INT}) || (op == Ternary::SELECT && isOneOf(type, {UNSIGNED_INT, BOOL}));
}

bool canCast(const Type &from, const Type &to) {
  return isLong(to) ? !from.isFloatingPoint() : !isLong(from);
}

double compute(Unary op, double x) {
  switch (op) {
  case Unary::ABSOLUTE: return std::fabs(x);
  case Unary::ASIN: return std::asin(x);
  case Unary::CBRT: return std::cbrt(x);
  case Unary::CEIL: return std::ceil(x);
  case Unary::COS: return std::cos(x);
  case Unary::ERF: return std::erf(x);
  case Unary::EXPONENT: return std::exp(x);
  case Unary::EXPONENT_MINUS_ONE: return std::expm1(x);
  case Unary::EXPONENT2: return std::exp2(x);
  case Unary::FLOOR: return std::floor(x);
  case Unary::GELU_ERF: return x / 2 * std::erfc(-x * M_SQRT1_2);
  case Unary::INVERSE: return 1 / x;
  case Unary::IS_FINITE: return std::isfinite(x);
  case Unary::IS_INF: return std::isinf(x);
  case Unary::IS_NAN: return std::isnan(x);
  case Unary::LOGARITHM: return std::log(x);
  case Unary::LOGARITHM_ONE_PLUS: return std::log1p(x);
  case Unary::NEGATE: return -x;
  case Unary::NEARBY_INT: return std::nearbyint(x);
  case Unary::RELU: return std::fmax(x, 0);
  case Unary::SIGNUM: return (x > 0) - (x < 0);
  case Unary::SIN: return std::sin(x);
  case Unary::TAN: return std::tan(x);
  case Unary::TANH: return std::tanh(x);
  case Unary::ROUND: return std::round(x);
  case Unary::SQRT: return std::sqrt(x);
  case Unary::SQUARE: return x * x;
  case Unary::SIGMOID: return 1 / (1 + std::exp(-x));
  case Unary::RSQRT: return 1 / std::sqrt(x);
  default: return std::trunc(x);
  }
}

Int compute(Unary op, Int x) {
  switch (op) {
  case Unary::LOGICAL_NOT: return !x;
  case Unary::BITWISE_NOT: return ~x;
  case Unary::ABSOLUTE: return times(x, Int(x < 0 ? -1 : 1));
  case Unary::NEGATE: return times(x, Int(-1));
  case Unary::SIGNUM: return (x > 0) - (x < 0);
  case Unary::SQRT: return std::sqrt(larger(x, Int(0)));
  default: return times(x, x);
  }
}

double compute(Binary op, double a, double b) {
  switch (op) {
  case Binary::ADD: return a + b;
  case Binary::SUBTRACT: return a - b;
  case Binary::MULTIPLY: return a * b;
  case Binary::DIVIDE: return a / b;
  case Binary::REMAINDER: return std::fmod(a, b);
  case Binary::POWER: return std::pow(a, b);
  case Binary::ATAN2: return std::atan2(a, b);
  case Binary::MAXIMUM: return larger(a, b);
  case Binary::MINIMUM: return smaller(a, b);
  default: return compare(op, a, b);
  }
}

// Where C leaves the result undefined, so does PopLibs. There, dividing by zero gives all ones and
// a shift count wraps, which are both unlike what a caller would want.
Int compute(Binary op, Int a, Int b, const Type &type) {
  const std::uint64_t ua = a, ub = b;
  const bool isUnsigned = type == UNSIGNED_LONGLONG;
  const unsigned bits = isLong(type) ? 64 : 32, shift = ub % bits;
  switch (op) {
  case Binary::ADD: return ua + ub;
  case Binary::SUBTRACT: return ua - ub;
  case Binary::MULTIPLY: return ua * ub;
  case Binary::DIVIDE: return b == 0 ? -1 : isUnsigned ? Int(ua / ub) : b == -1 ? Int(0 - ua) : a / b;
  case Binary::REMAINDER: return b == 0 ? -1 : isUnsigned ? Int(ua % ub) : b == -1 ? 0 : a % b;
  case Binary::POWER: {
    if (b < 0) return 0; // even for a base of 1, as in PopLibs
    std::uint64_t result = 1;
    for (std::uint64_t base = ua, rest = ub; rest; rest /= 2, base *= base) result *= rest % 2 ? base : 1;
    return result;
  }
  case Binary::MAXIMUM: return isUnsigned ? Int(std::max(ua, ub)) : std::max(a, b);
  case Binary::MINIMUM: return isUnsigned ? Int(std::min(ua, ub)) : std::min(a, b);
  case Binary::BITWISE_AND:
  case Binary::LOGICAL_AND: return a & b;
  case Binary::BITWISE_OR:
  case Binary::LOGICAL_OR: return a | b;
  case Binary::BITWISE_XOR: return a ^ b;
  case Binary::BITWISE_XNOR: return ~(a ^ b);
  case Binary::SHIFT_LEFT: return ua << shift;
  case Binary::SHIFT_RIGHT: return (bits == 32 ? std::uint32_t(ua) : ua) >> shift;
  case Binary::SHIFT_RIGHT_SIGN_EXTEND: return a >> shift;
  default: return isUnsigned ? compare(op, ua, ub) : compare(op, a, b);
  }
}

} // namespace testsdk
