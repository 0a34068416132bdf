package exchange_test

import (
	"testing"

	"github.com/passmgr/passmgr/core/passtest"
	"github.com/passmgr/passmgr/passes/exchange"
)

func TestGolden(t *testing.T) { passtest.Run(t, exchange.Pass, "testdata/*.txtar") }
