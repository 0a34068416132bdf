package format

import (
	"bytes"
	"unicode/utf8"

	"github.com/passmgr/passmgr/core/diag"
)

const exportHint = "export the model with torch.onnx.export"

// impostors are files that people take for ONNX, by their first bytes. A model
// starts with its IR version, byte 8, which none of these does.
var impostors = []struct{ magic, what, hint string }{
	{"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to fetch the real file"},
	{"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", exportHint + ", or unpack the archive"},
	{"\x80\x02", "a Python pickle, such as a PyTorch checkpoint", exportHint},
	{"\x80\x03", "a Python pickle, such as a PyTorch checkpoint", exportHint},
	{"\x80\x04", "a Python pickle, such as a PyTorch checkpoint", exportHint},
	{"\x80\x05", "a Python pickle, such as a PyTorch checkpoint", exportHint},
	{"\x1f\x8b", "compressed with gzip", "unpack it first"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd", "unpack it first"},
	{"\xfd7zXZ", "compressed with xz", "unpack it first"},
	{"\x89HDF", "an HDF5 file, such as a Keras model", "convert it with tf2onnx"},
	{"GGUF", "a GGUF model", "export the original model to ONNX"},
	{"\x93NUMPY", "a NumPy array", "name it in the data block instead"},
}

// sniff says what a file is when that is plainly not ONNX.
func sniff(file []byte) error {
	if len(file) == 0 {
		return diag.Input("the file is empty").Hint("download or export it again")
	}
	if what, hint := identify(file[:min(len(file), 512)]); what != "" {
		return diag.Input("the file is not ONNX: it is %s", what).Hint("%s", hint)
	}
	return nil
}

func identify(head []byte) (what, hint string) {
	for _, i := range impostors {
		if bytes.HasPrefix(head, []byte(i.magic)) {
			return i.what, i.hint
		}
	}
	if len(head) >= 10 {
		switch {
		case string(head[4:10]) == "\x00\x00\x00\x00{\"":
			return "a safetensors file, which holds weights but no graph", exportHint
		case string(head[4:8]) == "TFL3":
			return "a TensorFlow Lite model", "convert it with tf2onnx"
		case string(head[4:8]) == "ORTM":
			return "in ONNX Runtime's own format", "use the .onnx file it was made from"
		}
	}
	if !isText(head) {
		return "", ""
	}
	lower := bytes.ToLower(head)
	if bytes.Contains(lower, []byte("<html")) || bytes.Contains(lower, []byte("<!doctype html")) {
		return "an HTML page", "download the raw file rather than the page that shows it"
	}
	return "text", "if it is a model in ONNX's text form, save it in binary with onnx.save; if it is a server's reply, download again"
}

func isText(head []byte) bool {
	for i, r := range string(head) {
		cutShort := i > len(head)-utf8.UTFMax
		if r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == utf8.RuneError && !cutShort {
			return false
		}
	}
	return true
}
