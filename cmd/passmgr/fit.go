package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/passmgr/passmgr/core/config"
	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/manager"
	"github.com/passmgr/passmgr/internal/atomicfile"
	"github.com/passmgr/passmgr/internal/fit"
)

// What fit writes, besides a report.
const (
	fitFile    = "fit.hcl"
	largerFile = "larger.hcl"
	placedFile = "placed.onnx"
)

func fitCommand() *cobra.Command {
	var flags projectFlags
	var effort float64
	cmd := &cobra.Command{
		Use:   "fit [CONFIG]",
		Short: "Search for the fastest config that fits, and write it as " + fitFile,
		Long: "Search for the fastest config that fits, and write it as " + fitFile + ".\n" +
			"It keeps the global batch, the chip, IPUs and replicas, the precision, the optimizer, and what the fit block names.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if !(effort > 0 && effort <= 1000) {
				return diag.Input("--effort %g is out of range", effort).Hint("use more than 0 and at most 1000")
			}
			p, err := flags.load(cmd, args)
			if err != nil {
				return err
			}
			defer p.close()
			return p.fit(cmd.Context(), &flags, effort)
		},
	}
	flags.add(cmd)
	cmd.Flags().Float64Var(&effort, "effort", 1, "`factor` on how many configs the search may compile")
	return cmd
}

func (p *project) fit(ctx context.Context, flags *projectFlags, effort float64) error {
	result, err := fit.Search(ctx, p.manager, p.config, effort)
	if err != nil {
		return err
	}
	p.bar.Done()
	if err := result.Summary(p.stdout); err != nil {
		return err
	}
	if overflow := result.Overflow(); overflow != nil && !flags.ignoreMemory {
		return offerLarger(overflow, result.Larger, flags.out)
	}
	p.manager.ShapesOnly = !flags.verify
	files, err := fitFiles(ctx, *p.manager, result.Best().Config(flags.out), flags.out)
	if err != nil {
		return err
	}
	var batch atomicfile.Batch
	defer batch.Discard()
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		if err := batch.Add(filepath.Join(flags.out, name), files[name]); err != nil {
			return err
		}
	}
	if err := batch.Commit(); err != nil {
		return err
	}
	p.bar.Done()
	fmt.Fprintf(p.stdout, "\nwrote %s: %s\n", flags.out, strings.Join(names, ", "))
	return nil
}

// offerLarger saves the config that fits on more IPUs, if there is one, since a new search may not find it again.
func offerLarger(overflow error, larger *fit.Trial, dir string) error {
	if larger == nil {
		return overflow
	}
	path := filepath.Join(dir, largerFile)
	err := os.MkdirAll(dir, 0o777) // the config's paths lead through it
	if err == nil {
		err = atomicfile.Write(path, atomicfile.Bytes(larger.Config(dir)))
	}
	if err != nil {
		return diag.From(overflow).Hint("that config could not be saved: %v", err)
	}
	return diag.From(overflow).Hint("%s has that config, and `passmgr fit %[1]s` searches on from it", path)
}

// fitFiles compiles the text of the winner with every check on, so that the
// report and the placed model are those of the file that the user gets.
func fitFiles(ctx context.Context, m manager.Manager, text []byte, dir string) (map[string]func(io.Writer) error, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil { // the config's paths lead through it
		return nil, diag.Input("cannot make the folder for results: %w", err).Hint("choose another with --out")
	}
	c, err := config.Parse(filepath.Join(dir, fitFile), text, nil)
	if err != nil {
		return nil, err
	}
	model, err := m.Import(ctx, c)
	if err != nil {
		return nil, err
	}
	var placed *ir.Module // later passes make layers share ops
	m.Observe = func(after config.Step, module *ir.Module) {
		if after.Name == "" || after.Name == "partition" || after.Name == "offload" {
			placed = module.Clone()
		}
	}
	compiled, err := m.Compile(ctx, c, model)
	if err != nil {
		return nil, err
	}
	reports, err := compiled.Report.Files()
	if err != nil {
		return nil, err
	}
	files := map[string]func(io.Writer) error{fitFile: atomicfile.Bytes(text)}
	for name, content := range reports {
		files[name] = atomicfile.Bytes(content)
	}
	if model.ONNX == nil {
		return files, nil
	}
	file, err := model.ONNX.WithPlacement(placedFile, placed)
	files[placedFile] = file.Write
	return files, err
}
