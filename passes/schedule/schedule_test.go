package schedule_test

import (
	"testing"

	"github.com/passmgr/passmgr/core/passtest"
	"github.com/passmgr/passmgr/passes/schedule"
)

func TestGolden(t *testing.T) { passtest.Run(t, schedule.Pass, "testdata/*.txtar") }
