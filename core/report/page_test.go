//go:build slow

package report_test

import (
	"context"
	"encoding/json"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/report"
)

// user is added to the page: it acts as a reader would, and leaves what it saw in the title.
const user = `<script>
const text = id => document.getElementById(id).textContent;
const seen = {verdict: text("verdict"), atFirst: text("live"), passes: text("passes"), advice: text("advice")};
const chart = document.querySelector(".charts svg");
chart.dispatchEvent(new MouseEvent("click", {clientX: chart.getBoundingClientRect().right - 2}));
seen.clicked = text("live");
seen.firstTheme = getComputedStyle(document.body).backgroundColor;
document.getElementById("theme").click();
seen.otherTheme = getComputedStyle(document.body).backgroundColor;
seen.planted = String(document.getElementById("planted"));
seen.marks = String(document.querySelectorAll("#timeline path").length);
seen.curve = document.querySelector("#loss:not([hidden]) polyline").getAttribute("points");
document.title = JSON.stringify(seen);
</script>`

// inBrowser opens a page in headless Chromium and returns its title.
func inBrowser(t *testing.T, page string) string {
	var browser string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil && browser == "" {
			browser = path
		}
	}
	if browser == "" {
		t.Skip("the page is tested in Chromium, which is not on the PATH")
	}
	dir := t.TempDir()
	file := filepath.Join(dir, report.HTMLFile)
	require.NoError(t, os.WriteFile(file, []byte(page), 0o600))
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND",
		"--user-data-dir=" + filepath.Join(dir, "profile"), "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root with its sandbox
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, browser, append(args, file)...)
	command.Env = append(os.Environ(), "DBUS_SESSION_BUS_ADDRESS=disabled:", "DBUS_SYSTEM_BUS_ADDRESS=disabled:")
	dom, err := command.Output()
	require.NoError(t, err)
	title := regexp.MustCompile(`<title>(.*)</title>`).FindSubmatch(dom)
	require.NotNil(t, title)
	return html.UnescapeString(string(title[1]))
}

func TestPageInBrowser(t *testing.T) {
	r := twoLayers(t, 4000)
	r.Losses, r.Advice = []float64{3, 2, 1}, []report.Advice{{Change: "set ipus = 4", Fits: true}}
	page := string(files(t, r)[report.HTMLFile])
	var seen map[string]string
	require.NoError(t, json.Unmarshal([]byte(inBrowser(t, strings.Replace(page, "</body>", user+"</body>", 1))), &seen))

	assert.Contains(t, seen["verdict"], "Does not fit")
	assert.Contains(t, seen["advice"], "set ipus = 4")
	assert.Regexp(t, `^IPU 1: .*net\.block\.1.*weights4 MB`, seen["atFirst"], "it opens at the fullest IPU's peak")
	assert.Regexp(t, `^IPU 0: .*1 MB`, seen["clicked"])
	assert.NotEqual(t, seen["firstTheme"], seen["otherTheme"])
	assert.Equal(t, "4", seen["marks"], "compute, exchange, host IO and skipped trips")
	assert.Len(t, strings.Fields(seen["curve"]), 3)

	assert.Equal(t, "null", seen["planted"])
	assert.Contains(t, seen["clicked"], markup)
	assert.Contains(t, seen["passes"], markup)
}
