package manager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/passmgr/passmgr/core/config"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/irtext"
	"github.com/passmgr/passmgr/internal/atomicfile"
)

// unsafeInName matches what a plugin's pass name must not bring into a file name.
var unsafeInName = regexp.MustCompile(`[^\w-]`)

func (p *pipeline) dump(number int, name string) error {
	if p.DumpDir == "" {
		return nil
	}
	file := fmt.Sprintf("%02d-%s.ir", number, unsafeInName.ReplaceAllString(name, "_"))
	return atomicfile.Write(filepath.Join(p.DumpDir, file), printer(p.module))
}

func printer(m *ir.Module) func(io.Writer) error {
	return func(w io.Writer) error { return irtext.Print(w, m) }
}

// writeReproducer saves the IR from before step i and a config, and returns the command that reruns the step.
func (p *pipeline) writeReproducer(ctx context.Context, i int) (command string, err error) {
	if p.steps[i].Name == expandPass {
		return "", errors.New("a config cannot name the expansion of ops for a backend")
	}
	before, err := p.replay(ctx, i)
	if err != nil {
		return "", err
	}
	irFile, configFile := filepath.Join(p.ReproducerDir, "before.ir"), filepath.Join(p.ReproducerDir, config.DefaultFile)
	c := &config.Config{Model: config.Model{Path: irFile}, Target: p.config.Target, Plugins: p.config.Plugins}
	for _, s := range p.steps {
		if s.Name != expandPass {
			c.Passes = append(c.Passes, s.Step)
		}
	}
	var files atomicfile.Batch
	defer files.Discard()
	if err := files.Add(irFile, printer(before)); err != nil {
		return "", err
	}
	if err := files.Add(configFile, atomicfile.Bytes(c.Format(p.ReproducerDir, nil))); err != nil {
		return "", err
	}
	command = fmt.Sprintf("passmgr opt %s --config %s --only %d", shellQuote(irFile), shellQuote(configFile), min(i+1, len(c.Passes)))
	if p.Verify {
		command += " --verify"
	}
	return command, files.Commit()
}

// replay makes the module that step i was given. Running the earlier passes
// again after a failure is cheaper than copying the module before every pass.
func (p *pipeline) replay(ctx context.Context, i int) (*ir.Module, error) {
	module, err := p.model.reimport(ctx)
	if err != nil {
		return nil, err
	}
	again := (&Manager{Trusting: true}).start(p.config, &Model{Module: module}, p.steps)
	for j := p.first; j < i; j++ {
		if _, err := again.apply(ctx, j); err != nil {
			return nil, err
		}
	}
	return again.module, nil
}

var plainWord = regexp.MustCompile(`^[\w./\\:-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
