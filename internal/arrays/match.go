package arrays

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/passmgr/passmgr/core/diag"
)

// Match finds the array for each of a model's inputs, which are given in the
// model's order; an input with none is absent from the result. Arrays are found
// by name, in any letter case, as a file would have to spell it, or in a folder
// that was zipped; or else by position: ONNX's input_N.pb, NumPy's
// arr_N, or the only array for the only input. guessed reports that the order
// of several unnamed NumPy arrays was relied on. It is an error to find an
// array that does not hold numbers.
func (s *Set) Match(inputs []string) (found map[string]*Array, guessed bool, err error) {
	found, used := map[string]*Array{}, map[*Array]bool{}
	for _, matches := range []func(a *Array, i int) bool{
		func(a *Array, i int) bool { return a.Name == inputs[i] },
		func(a *Array, i int) bool { return strings.EqualFold(strings.TrimSpace(a.Name), inputs[i]) },
		func(a *Array, i int) bool {
			return asFile(a.Name) == asFile(inputs[i]) || asFile(path.Base(a.Name)) == asFile(inputs[i])
		},
		func(a *Array, i int) bool { return a.Position == i || a.Name == "arr_"+strconv.Itoa(i) },
		func(*Array, int) bool { return len(inputs) == 1 && len(s.Arrays) == 1 },
	} {
		for i, name := range inputs {
			if found[name] != nil {
				continue
			}
			fits := func(a *Array) bool { return !used[a] && matches(a, i) }
			if at := slices.IndexFunc(s.Arrays, fits); at >= 0 && !slices.ContainsFunc(s.Arrays[at+1:], fits) {
				a := s.Arrays[at]
				if err := a.usable(); err != nil {
					return nil, false, err
				}
				found[name], used[a] = a, true
				guessed = guessed || len(inputs) > 1 && a.Name != name && strings.HasPrefix(a.Name, "arr_")
			}
		}
	}
	return found, guessed, nil
}

var notInFileNames = strings.NewReplacer("/", "_", `\`, "_", ":", "_")

// asFile spells a name such as "serving/input:0" as a file can.
func asFile(name string) string { return strings.ToLower(notInFileNames.Replace(name)) }

// Missing returns an error naming the inputs for which Match found nothing, or nil.
func (s *Set) Missing(inputs []string, found map[string]*Array) error {
	missing := slices.DeleteFunc(slices.Clone(inputs), func(name string) bool { return found[name] != nil })
	if len(missing) == 0 {
		return nil
	}
	spare := s.Names()
	for _, a := range found {
		spare = slices.DeleteFunc(spare, func(name string) bool { return name == a.Name })
	}
	for i, name := range missing {
		missing[i] = strconv.Quote(name)
	}
	err := diag.Input("there is no array for input %s", strings.Join(missing, ", ")).In(s.Path)
	if len(s.Arrays) == 0 {
		return err.Hint("it holds no .npy arrays; if the data is a .npz or .safetensors file inside it, name that file itself")
	} else if len(spare) > 0 {
		err.About(fmt.Sprintf("unused arrays %q", spare[:min(len(spare), 10)]))
	}
	return err.Hint("name each array after its input, as in numpy.savez(file, NAME=array), or NAME.npy in a folder")
}
