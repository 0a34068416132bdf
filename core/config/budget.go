package config

import (
	"errors"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"

	"github.com/passmgr/passmgr/core/diag"
)

const (
	maxWork     = 1 << 17 // values and characters that a config's expressions may make
	maxExponent = 1 << 12 // of a number, in binary; HCL's numbers have no limit of their own
)

// budget bounds the work of evaluating a config. Loops, variables and range can
// each multiply a short text into gigabytes, and HCL does not limit them.
type budget struct{ spent int }

func (b *budget) exceeded() bool { return b.spent > maxWork }

// charge counts v, and passes it on unless that was too much.
func (b *budget) charge(v cty.Value) (cty.Value, hcl.Diagnostics) {
	b.spent++
	switch {
	case b.exceeded() || v.IsNull() || !v.IsKnown():
	case v.Type() == cty.String:
		b.spent += len(v.AsString())
	case v.Type() == cty.Number:
		b.spent += exponent(v) / 64
	case v.CanIterateElements():
		for each := v.ElementIterator(); each.Next() && !b.exceeded(); {
			_, element := each.Element()
			b.charge(element)
		}
	}
	if b.exceeded() {
		return cty.DynamicVal, hcl.Diagnostics{{Severity: hcl.DiagError, Summary: "too much work"}}
	}
	return v, nil
}

func exponent(number cty.Value) int {
	e := number.AsBigFloat().MantExp(nil)
	return max(e, -e)
}

// evaluate returns the value of expr, which it changes so that it charges b as it goes.
func (b *budget) evaluate(expr hclsyntax.Expression, names map[string]cty.Value) (cty.Value, error) {
	problems := hclsyntax.VisitAll(expr, b.meter)
	var value cty.Value
	if !problems.HasErrors() {
		value, problems = expr.Value(&hcl.EvalContext{Variables: names, Functions: map[string]function.Function{
			"min": stdlib.MinFunc, "max": stdlib.MaxFunc, "floor": stdlib.FloorFunc, "ceil": stdlib.CeilFunc,
			"range": b.metered(stdlib.RangeFunc), "concat": stdlib.ConcatFunc,
		}})
	}
	switch {
	case b.exceeded():
		return cty.NilVal, diag.Input("the config's expressions make more than %d values and characters", maxWork).
			At(position(expr.Range())).Hint("use fewer loops, or shorter ones")
	case problems.HasErrors():
		return cty.NilVal, fromHCL(problems)
	}
	return value, nil
}

func (b *budget) meter(node hclsyntax.Node) hcl.Diagnostics {
	switch n := node.(type) {
	case *hclsyntax.ScopeTraversalExpr:
		n.Traversal = append(n.Traversal, meteredUse{hcl.TraverseAttr{SrcRange: n.SrcRange}, b})
	case *hclsyntax.ForExpr:
		n.CollExpr = meteredLoop{n.CollExpr, b, n.SrcRange.End.Byte - n.CollExpr.Range().End.Byte}
	case *hclsyntax.LiteralValueExpr:
		if n.Val.Type() == cty.Number && exponent(n.Val) > maxExponent {
			return hcl.Diagnostics{{Severity: hcl.DiagError, Summary: "this number is out of range", Subject: &n.SrcRange}}
		}
	}
	return nil
}

// meteredUse follows the name of a variable, and charges for its value.
type meteredUse struct {
	hcl.TraverseAttr
	budget *budget
}

func (m meteredUse) TraversalStep(v cty.Value) (cty.Value, hcl.Diagnostics) {
	return m.budget.charge(v)
}

// meteredLoop is what a loop goes over, and charges for a copy of its body for each item.
type meteredLoop struct {
	hclsyntax.Expression
	budget    *budget
	bodyBytes int
}

func (m meteredLoop) Value(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	items, problems := m.Expression.Value(ctx)
	if problems.HasErrors() || items.IsNull() || !items.IsKnown() || !items.CanIterateElements() {
		return items, problems
	}
	m.budget.spent += items.LengthInt() * m.bodyBytes
	return m.budget.charge(items)
}

// metered returns f, charging for its results.
func (b *budget) metered(f function.Function) function.Function {
	return function.New(&function.Spec{
		VarParam: f.VarParam(), Type: f.ReturnTypeForValues,
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			if b.exceeded() {
				return cty.NilVal, errors.New("too much work")
			}
			v, err := f.Call(args)
			if err == nil {
				b.charge(v)
			}
			return v, err
		},
	})
}
