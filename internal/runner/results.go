package runner

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/irtext"
	"github.com/passmgr/passmgr/internal/arrays"
	"github.com/passmgr/passmgr/internal/atomicfile"
)

// The files in the output folder, besides the report's.
const (
	programFile    = "program.ir"
	outputsFile    = "outputs.npz"
	weightsFile    = "weights.npz"
	modelFile      = "model.onnx"
	checkpointFile = "checkpoint"
)

// executedFiles returns the results that executing the program adds.
func (j *Job) executedFiles() []string {
	if trains(j.Compiled.Module) {
		return []string{outputsFile, weightsFile, modelFile}
	}
	return []string{outputsFile}
}

// protectInputs refuses a job if one of these results would replace the model or its data.
func (j *Job) protectInputs(results ...string) error {
	c := j.Config
	for _, input := range []string{c.Model.Path, c.Model.Weights, c.Data.Path, c.Data.Validation} {
		read, _ := os.Stat(input)
		for _, name := range results {
			// A link among the results is replaced, not followed.
			if written, err := os.Lstat(filepath.Join(j.Out, name)); err == nil && os.SameFile(read, written) {
				return diag.Input("the run reads this file, and its results would replace it").In(input).Hint("choose another folder with --out")
			}
		}
	}
	return nil
}

// checkWritable finds out before the work, rather than after it, that results cannot be saved.
func (j *Job) checkWritable() error {
	var probe atomicfile.Batch
	defer probe.Discard()
	return probe.Add(filepath.Join(j.Out, programFile), atomicfile.Bytes(nil))
}

// Write puts the report and any results in the output folder, all or none, and returns their names.
func (j *Job) Write() ([]string, error) {
	files := map[string]func(io.Writer) error{
		programFile: func(w io.Writer) error { return irtext.Print(w, j.Compiled.Module) },
	}
	reports, err := j.Compiled.Report.Files()
	if err != nil {
		return nil, err
	}
	for name, content := range reports {
		files[name] = atomicfile.Bytes(content)
	}
	if len(j.outputs.list) > 0 {
		files[outputsFile] = j.outputs.write
	}
	if j.saved != nil {
		files[checkpointFile] = j.saved.Write
		files[weightsFile] = func(w io.Writer) error { return arrays.WriteAll(w, j.weights) }
	}
	if j.saved != nil && j.onnx != nil {
		trained, err := j.onnx.WithWeights(modelFile, j.weights)
		if err != nil {
			return nil, err
		}
		for _, file := range trained {
			files[file.Name] = file.Write
		}
	}
	var batch atomicfile.Batch
	defer batch.Discard()
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		if err := batch.Add(filepath.Join(j.Out, name), files[name]); err != nil {
			return nil, err
		}
	}
	return names, batch.Commit()
}
