//go:build unix

package plugin

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/diag"
)

func init() {
	// The host starts the plugin that its arguments name, and then waits to be killed.
	roles["host"] = func() {
		Start(context.Background(), Command{Name: "mine", Path: os.Args[2], Args: os.Args[3:]})
		fmt.Println("started")
		time.Sleep(time.Hour)
	}
}

// script returns a plugin that starts a helper, and records both process ids and its folder.
func script(t *testing.T, body string) Command {
	path := filepath.Join(t.TempDir(), "plugin")
	text := "#!/bin/sh\nsleep 600 >/dev/null 2>&1 &\necho $$ $! $PLUGIN_UNIX_SOCKET_DIR >\"$0.new\"; mv \"$0.new\" \"$0.ran\"\n" + body + "\n"
	require.NoError(t, os.WriteFile(path, []byte(text), 0o755))
	return Command{Name: "mine", Path: path}
}

func traces(t *testing.T, command Command) (pids []string, dir string) {
	var text []byte
	require.Eventually(t, func() bool {
		text, _ = os.ReadFile(command.Path + ".ran")
		return len(text) > 0
	}, time.Minute, 5*time.Millisecond)
	fields := strings.Fields(string(text))
	return fields[:2], fields[2]
}

func running(pid string) bool {
	n, _ := strconv.Atoi(pid)
	stat, _ := os.ReadFile("/proc/" + pid + "/stat") // an orphan stays a zombie where nothing reaps it
	return syscall.Kill(n, 0) == nil && !strings.Contains(string(stat), ") Z ")
}

func assertGone(t *testing.T, dir string, pids ...string) {
	t.Helper()
	for _, pid := range pids {
		assert.Eventually(t, func() bool { return !running(pid) }, 20*time.Second, 5*time.Millisecond, "process %s lives on", pid)
	}
	assert.NoDirExists(t, dir)
}

func TestAPluginThatCannotStartIsNamedAndClearedAway(t *testing.T) {
	for name, c := range map[string]struct {
		body    string
		timeout time.Duration
		want    []string
	}{
		"exits":         {"echo 'libfoo.so is missing' >&2; exit 7", 0, []string{"exit status 7 before it was ready", "| libfoo.so is missing"}},
		"is no plugin":  {"echo hello", 0, []string{"exit status 0", "| hello", "plugin.Serve"}},
		"is killed":     {"kill -9 $$", 0, []string{"was killed", "out of memory"}},
		"hangs":         {"printf 'hello there'; trap '' TERM INT; wait", time.Second, []string{"no answer in 1s", "| hello there"}},
		"is newer":      {"echo '1|2|unix|'$PLUGIN_UNIX_SOCKET_DIR'/s|grpc'; wait", 0, []string{"speaks version 2", "rebuild"}},
		"is not gRPC":   {"echo '1|1|unix|'$PLUGIN_UNIX_SOCKET_DIR'/s|netrpc'; wait", 0, []string{"handshake", "netrpc"}},
		"has no server": {"echo '1|1|unix|'$PLUGIN_UNIX_SOCKET_DIR'/s|grpc'; wait", 0, []string{"could not be reached"}},
	} {
		command := script(t, c.body) // before any runs: a file cannot be executed while a fork holds it open
		command.Timeout = c.timeout
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := Start(t.Context(), command)
			assertMentions(t, err, append(c.want, `plugin "mine": it `)...)
			pids, dir := traces(t, command)
			assertGone(t, dir, pids...)
		})
	}
}

func TestAnInterruptEndsAPluginThatIsStarting(t *testing.T) {
	command := script(t, "wait")
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() {
		_, err := Start(ctx, command)
		result <- err
	}()
	pids, dir := traces(t, command)
	cancel()
	assert.ErrorIs(t, <-result, context.Canceled)
	assertGone(t, dir, pids...)
}

func TestAFileThatCannotRunIsTheConfigsFault(t *testing.T) {
	dir := t.TempDir()
	for name, c := range map[string]struct {
		text string
		mode os.FileMode
		want string
	}{
		"unmarked": {"#!/bin/sh\n", 0o644, "chmod +x"},
		"foreign":  {"MZ\x90\x00", 0o755, "not a program for this system"},
		"crlf":     {"#!/bin/sh\r\n", 0o755, "Windows line ending"},
		"absent":   {want: "there is no file"},
		".":        {want: "is not a file"},
	} {
		path := filepath.Join(dir, name)
		if c.text != "" {
			require.NoError(t, os.WriteFile(path, []byte(c.text), c.mode))
		}
		_, err := Start(t.Context(), Command{Name: "mine", Path: path})
		assert.ErrorContains(t, err, c.want)
		assert.Equal(t, "path", diag.From(err).Option, name)
	}
}

func TestOnlyAFileWithTheRightChecksumRuns(t *testing.T) {
	command := script(t, fmt.Sprintf("exec %q serve", os.Args[0]))
	text, err := os.ReadFile(command.Path)
	require.NoError(t, err)
	right := fmt.Sprintf("%x", sha256.Sum256(text))
	for wrong, want := range map[string]string{strings.Repeat("0", 64): right, "abc": "64 hexadecimal digits"} {
		command.SHA256 = wrong
		_, err = Start(t.Context(), command)
		assertMentions(t, err, "sha256", want)
		assert.NoFileExists(t, command.Path+".ran")
	}
	command.SHA256 = strings.ToUpper(right)
	client := start(t, command)
	assert.Error(t, do(t.Context(), client, smallUnit(t), "exit"))
	require.NoError(t, os.WriteFile(command.Path, append(text, '\n'), 0o755))
	assert.ErrorContains(t, do(t.Context(), client, smallUnit(t), "nothing"), "sha256", "a restart is checked too")
}

func TestCloseEndsAllThatThePluginStarted(t *testing.T) {
	client, u := start(t, self("serve")), smallUnit(t)
	require.NoError(t, do(t.Context(), client, u, "spawn"))
	process, helper := client.conn.process, fmt.Sprint(u.Stats["pid"])
	info, err := os.Stat(process.Dir())
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode().Perm())
	require.True(t, running(helper))

	client.Close()
	how, _ := process.Ended(0)
	assert.Equal(t, "exit status 0", how)
	assertGone(t, process.Dir(), helper)
	assert.Error(t, do(t.Context(), client, u, "nothing"), "it is not started again")
}

func TestNothingOutlivesAKilledHost(t *testing.T) {
	for name, body := range map[string]string{
		"serving":  fmt.Sprintf("exec %q serve", os.Args[0]),
		"starting": "trap '' HUP INT TERM; wait",
		"stopped":  "trap '' HUP; kill -STOP $$; wait",
	} {
		t.Run(name, func(t *testing.T) {
			command := script(t, body)
			host := exec.CommandContext(t.Context(), os.Args[0], "host", command.Path)
			stdout, err := host.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, host.Start())
			pids, dir := traces(t, command)
			if name == "serving" {
				require.True(t, bufio.NewScanner(stdout).Scan())
			}
			require.True(t, running(pids[0]) && running(pids[1]))
			require.DirExists(t, dir)

			require.NoError(t, host.Process.Kill())
			assert.Error(t, host.Wait())
			assertGone(t, dir, pids[1], pids[0])
		})
	}
}

func TestFindNeverLooksInTheCurrentFolder(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for _, file := range []string{"passmgr-one", "two"} {
		require.NoError(t, os.WriteFile(file, nil, 0o755))
	}
	found := func(name, pluginPath, path string) string {
		t.Setenv(pathVariable, pluginPath)
		t.Setenv("PATH", path)
		file, _ := Find(name)
		return file
	}
	assert.Equal(t, filepath.Join(dir, "passmgr-one"), found("one", "", dir))
	assert.Equal(t, filepath.Join(dir, "passmgr-one"), found("one", ".:"+dir, ""))
	assert.Equal(t, filepath.Join(dir, "two"), found("two", dir, ""))
	assert.Empty(t, found("two", "", dir), "any program on PATH would otherwise be a plugin")
	assert.Empty(t, found("one", ".::", ".::"))
	assert.Empty(t, found("../two", filepath.Join(dir, "sub"), ""))
}
