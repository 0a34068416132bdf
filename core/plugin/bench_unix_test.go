//go:build unix

package plugin

import (
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/config"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/manager"
	"github.com/passmgr/passmgr/core/pass"
	"github.com/passmgr/passmgr/core/target"
	"github.com/passmgr/passmgr/core/tensor"
	"github.com/passmgr/passmgr/passes/autodiff"
	"github.com/passmgr/passmgr/passes/optimizer"
)

// BenchmarkOverhead times a pass in a process of its own. One does nothing, and
// one changes a single note, so that the whole module has to come back.
func BenchmarkOverhead(b *testing.B) {
	for _, c := range []struct {
		name  string
		build func(*testing.B) *ir.Module
	}{
		{"bert_large_training", bertLargeTraining},
		{"100k_ops", func(*testing.B) *ir.Module { return deepModel(100_000, 16) }},
		{"100k_ops_1TB_of_weights", func(*testing.B) *ir.Module { return deepModel(100_000, 4096) }},
	} {
		for _, what := range []string{"nothing", "mark"} {
			b.Run(c.name+"/"+what, func(b *testing.B) { timePass(b, c.build(b), what) })
		}
	}
}

func timePass(b *testing.B, m *ir.Module, what string) {
	client, u := start(b, self("serve")), &pass.Unit{Module: m, Target: target.Default()}
	runtime.GC()
	var times []time.Duration
	before := cpuTime(b)
	for b.Loop() {
		began := time.Now()
		require.NoError(b, do(b.Context(), client, u, what))
		times = append(times, time.Since(began))
	}
	client.Close() // only then is its time counted
	b.ReportMetric((cpuTime(b)-before).Seconds()*1e3/float64(len(times)), "cpu-ms")
	require.NoError(b, u.Module.Verify())
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1e3, "median-ms")
	b.ReportMetric(float64(u.Module.NumOps()), "ops")
}

// cpuTime covers all threads of this process and of its children that have ended. A busy machine changes it little.
func cpuTime(b *testing.B) (total time.Duration) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(who, &usage))
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}

func BenchmarkStartAndClose(b *testing.B) {
	for b.Loop() {
		client, err := Start(b.Context(), self("serve"))
		require.NoError(b, err)
		client.Close()
	}
}

func bertLargeTraining(b *testing.B) *ir.Module {
	c, err := config.Parse("bench.hcl", []byte(`
model {
  path        = "../../testdata/large/bert_large.onnx"
  micro_batch = 4
}
pass "autodiff" { loss = "cross_entropy" }
pass "optimizer" { kind = "adamw" }
`), nil)
	require.NoError(b, err)
	driver := manager.Manager{Registry: manager.Registry{Passes: []*pass.Pass{autodiff.Pass, optimizer.Pass}}, ShapesOnly: true}
	model, err := driver.Import(b.Context(), c)
	require.NoError(b, err)
	m, err := driver.Transform(b.Context(), c, model, 0)
	require.NoError(b, err)
	return m
}

// deepModel returns residual layers of six ops, each with a name, a node and a weight in a file, as an import has.
func deepModel(ops, width int) *ir.Module {
	m := ir.NewModule()
	b := ir.NewBuilder(m, m.AddFunc("step", ir.RoleStep))
	x := b.Load(m.AddInput("x", ir.TypeOf(tensor.F32, 4, width)))
	for layer := 0; len(b.Func.Ops) < ops; layer++ {
		path := fmt.Sprint("layers.", layer)
		w := m.AddVar(path+".weight", ir.Weight, ir.TypeOf(tensor.F32, width, width))
		w.Init = &tensor.Data{DType: tensor.F32, Shape: w.Type.Shape, File: "absent.data", Offset: int64(layer) * int64(w.Type.Size())}
		b.Origin.Node = &ir.Node{Name: path, Type: "Block", Layer: path}
		x = b.Add(x, b.Softmax(b.Gelu(b.MatMul(b.Normalize(x, 1, 1e-5), b.Read(w)), false), 1))
		x.Name = path + ".output"
	}
	b.Store(m.AddOutput("y", x.Type), x)
	m.NumberSources()
	return m
}
