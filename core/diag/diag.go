// Package diag describes failures the way passmgr shows them: where, what is
// wrong, what it concerns, and what to do next.
package diag

import (
	"errors"
	"fmt"
	"strings"
)

// Kind says who has to act on an error. Its value is the command's exit status.
type Kind int

// The kinds of error.
const (
	Failed     Kind = 1 // a pass, a backend or a check went wrong
	BadInput   Kind = 2 // the usage, config, model or data is at fault
	DoesNotFit Kind = 3 // the program needs more memory than the target has
)

// Pos is a place in a file. Line and Col count from 1; 0 means unknown.
type Pos struct {
	File      string
	Line, Col int
}

// String returns "file:line:col", without the parts that are unknown.
func (p Pos) String() string {
	switch {
	case p.Line == 0:
		return p.File
	case p.Col == 0:
		return fmt.Sprintf("%s:%d", p.File, p.Line)
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Col)
}

// Error is a failure that a user can act on. Whoever finds it supplies the
// facts; callers fill in Pos and Scope.
type Error struct {
	Kind     Kind
	Pos      Pos
	Scope    string // such as `pass "pipeline"`
	Option   string // the option at fault, whose position the manager looks up
	Message  string
	Subjects []string // the ops, tensors or files concerned
	Hints    []string
	cause    error
}

// New returns an error of the given kind. The format may use %w.
func New(kind Kind, format string, args ...any) *Error {
	err := fmt.Errorf(format, args...)
	return &Error{Kind: kind, Message: err.Error(), cause: err}
}

// Input reports a fault in what the user supplied.
func Input(format string, args ...any) *Error { return New(BadInput, format, args...) }

// Option reports a bad value for the named option of a pass or backend.
func Option(name, format string, args ...any) *Error {
	e := Input(format, args...)
	e.Option = name
	return e
}

// From returns the *Error in err's chain, or else err as an error of kind Failed.
// Text that callers wrapped around an *Error is kept in the message.
func From(err error) *Error {
	var e *Error
	if !errors.As(err, &e) {
		return New(Failed, "%w", err)
	}
	if prefix, ok := strings.CutSuffix(err.Error(), e.Error()); ok && prefix != "" {
		wrapped := *e
		wrapped.Message = prefix + e.Message
		return &wrapped
	}
	return e
}

// At sets the position and returns e.
func (e *Error) At(pos Pos) *Error {
	e.Pos = pos
	return e
}

// In sets the position to a whole file and returns e.
func (e *Error) In(file string) *Error { return e.At(Pos{File: file}) }

// About names something the error concerns, such as an op, and returns e.
func (e *Error) About(subject any) *Error {
	e.Subjects = append(e.Subjects, fmt.Sprint(subject))
	return e
}

// Hint adds advice on what to do and returns e.
func (e *Error) Hint(format string, args ...any) *Error {
	e.Hints = append(e.Hints, fmt.Sprintf(format, args...))
	return e
}

func (e *Error) Error() string {
	var s strings.Builder
	for _, part := range []string{e.Pos.String(), e.Scope, e.Option} {
		if part != "" {
			s.WriteString(part + ": ")
		}
	}
	s.WriteString(e.Message)
	for _, subject := range e.Subjects {
		s.WriteString("\n  about: " + subject)
	}
	for _, hint := range e.Hints {
		s.WriteString("\n  hint: " + hint)
	}
	return s.String()
}

// Unwrap returns the error that the message was made from.
func (e *Error) Unwrap() error { return e.cause }
