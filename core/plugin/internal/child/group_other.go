//go:build !unix

package child

import "os/exec"

// group does nothing here: a plugin whose host dies exits because its standard input ends.
type group struct{}

func startInGroup(cmd *exec.Cmd, _ string) (*group, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &group{}, nil
}

func (*group) kill()    {}
func (*group) release() {}
