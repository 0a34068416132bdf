package arrays

import "github.com/passmgr/passmgr/core/diag"

func (s *Set) addProto(path string) error {
	return diag.Input("ONNX tensor files are not read yet").In(path)
}
