package optimizer

import (
	"math"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/tensor"
)

// decayed returns x plus the weight's decay.
func (u *update) decayed(of weight, x, w *ir.Value) *ir.Value {
	if !of.decays {
		return x
	}
	return u.Add(x, u.times(w, u.decay))
}

func (u *update) sgd() rule {
	var momentum *ir.Value
	if u.Momentum != 0 {
		momentum = u.setting("momentum", u.Momentum)
	}
	return func(of weight, w, g *ir.Value) *ir.Value {
		step := u.decayed(of, g, w)
		if momentum != nil {
			velocity := u.advance(u.state(of, "momentum"), func(old *ir.Value) *ir.Value { return u.Add(u.times(old, momentum), step) })
			if u.Nesterov {
				velocity = u.Add(step, u.times(velocity, momentum))
			}
			step = velocity
		}
		return u.Sub(w, u.times(step, u.lr))
	}
}

// adam serves AdamW and LAMB too. The bias corrections are folded into two
// scalars, which saves two operations on every element.
func (u *update) adam() rule {
	count := u.advance(u.variable("updates", ir.OptimizerState, ir.TypeOf(tensor.U32)), func(old *ir.Value) *ir.Value { return u.Offset(old, 1) })
	count = u.Cast(u.Apply(ir.Max, count, u.number(count, 1)), tensor.F32) // it stays 0 if the first update is skipped
	correction := func(beta float64) *ir.Value {                           // 1 - beta^count
		return u.Apply(ir.Neg, u.Apply(ir.Expm1, u.Scale(count, math.Log(beta))))
	}
	root := u.Apply(ir.Sqrt, correction(u.Beta2))
	eps, gain := u.Scale(root, u.Eps), u.Div(root, correction(u.Beta1))
	rate, kept := u.Mul(u.lr, gain), (*ir.Value)(nil)
	if u.decay != nil {
		kept = u.Sub(u.number(u.lr, 1), u.Mul(u.lr, u.decay))
	}
	return func(of weight, w, g *ir.Value) *ir.Value {
		if u.Kind == adam {
			g = u.decayed(of, g, w)
		}
		// Each value overwrites the one before, so only one is ever held beside the variables.
		share := 1 - u.Beta1
		g = u.Mul(g, u.number(g, share))
		mean := u.fade(u.state(of, "mean"), u.Beta1, g)
		meanSquare := u.fade(u.state(of, "mean_square"), u.Beta2, u.Mul(u.Mul(g, g), u.number(g, (1-u.Beta2)/(share*share))))
		direction := u.Div(mean, u.Add(u.Apply(ir.Sqrt, meanSquare), u.Cast(eps, g.Type.DType)))
		switch {
		case u.Kind == lamb:
			step := u.decayed(of, u.times(direction, gain), w)
			return u.Sub(w, u.Mul(step, u.times(u.trustRatio(w, step), u.lr)))
		case u.Kind == adamW && of.decays:
			w = u.times(w, kept)
		}
		return u.Sub(w, u.times(direction, rate))
	}
}

// fade sets v to beta times itself, plus x.
func (u *update) fade(v *ir.Var, beta float64, x *ir.Value) *ir.Value {
	return u.advance(v, func(old *ir.Value) *ir.Value { return u.Add(u.Mul(old, u.number(x, beta)), x) })
}

// trustRatio returns |w| / |step|, or 1 if either is 0.
func (u *update) trustRatio(w, step *ir.Value) *ir.Value {
	above, below := u.sumOfSquares(w), u.sumOfSquares(step)
	zero, one := u.Apply(ir.Eq, u.Apply(ir.Min, above, below), u.number(w, 0)), u.number(w, 1)
	return u.Div(u.Apply(ir.Sqrt, u.Select(zero, one, above)), u.Apply(ir.Sqrt, u.Select(zero, one, below)))
}
