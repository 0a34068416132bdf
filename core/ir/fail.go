package ir

import "fmt"

// ruleError is a broken type rule. It travels as a panic up to [Try], so that
// builder calls can be nested like the expressions they stand for.
type ruleError struct{ error }

func fail(format string, args ...any) { panic(ruleError{fmt.Errorf(format, args...)}) }

// Try calls build, and returns the error if a [Builder] or [TypeOf] refused
// something in it. [Module.Rewrite] and the pass manager already do this.
func Try(build func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case ruleError:
			err = r.error
		default:
			panic(r)
		}
	}()
	build()
	return nil
}
