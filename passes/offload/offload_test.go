package offload_test

import (
	"testing"

	"github.com/passmgr/passmgr/core/passtest"
	"github.com/passmgr/passmgr/passes/offload"
)

func TestGolden(t *testing.T) { passtest.Run(t, offload.Pass, "testdata/*.txtar") }
