// The elementwise operators: the types PopLibs has codelets for, and the values they give.
#pragma once

#include "library.hpp"
#include <popops/ExprOp.hpp>

namespace testsdk {

using Unary = popops::expr::UnaryOpType;
using Binary = popops::expr::BinaryOpType;
using Ternary = popops::expr::TernaryOpType;

bool supports(Unary op, const Type &type);
bool supports(Binary op, const Type &type);
bool supports(Ternary op, const Type &type);
bool canCast(const Type &from, const Type &to);
bool givesBool(Unary op);
bool givesBool(Binary op);

// Integer results still have to be wrapped to their type, and real ones rounded.
double compute(Unary op, double x);
double compute(Binary op, double a, double b);
Int compute(Unary op, Int x);
Int compute(Binary op, Int a, Int b, const Type &type);

} // namespace testsdk
