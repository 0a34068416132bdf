package batchserial_test

import (
	"testing"

	"github.com/passmgr/passmgr/core/passtest"
	"github.com/passmgr/passmgr/passes/batchserial"
)

func TestGolden(t *testing.T) { passtest.Run(t, batchserial.Pass, "testdata/*.txtar") }
