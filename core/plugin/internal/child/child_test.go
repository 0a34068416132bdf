package child

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAddressesOnThisMachineAreAccepted(t *testing.T) {
	for address, want := range map[string]bool{"127.0.0.1:1234": true, "[::1]:1234": true, "192.0.2.1:1234": false, "example.invalid:1234": false} {
		_, _, err := new(Process).PluginToHost("tcp", address) // it only looks at the text
		assert.Equal(t, want, err == nil, address)
	}
}
