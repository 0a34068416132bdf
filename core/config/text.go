package config

import (
	"bytes"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/passmgr/passmgr/core/diag"
)

// HCL's parser recurses on brackets, templates and operators, so they are bounded.
const (
	maxNesting   = 100
	maxOperators = 10_000
)

// clean turns a file as an editor saved it into the text that HCL expects,
// keeping every line where it was.
func clean(file string, raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(xunicode.BOMOverride(transform.Nop), raw)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, diag.Input("this is not a text file in UTF-8, or in UTF-16 with a byte-order mark").In(file).
			Hint("save the config as UTF-8; a model or data is named inside a config, which `passmgr init MODEL` writes")
	}
	c := cleaner{rest: strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))}
	c.code(0, false)
	if c.tooDeep {
		return nil, diag.Input("expressions are nested more than %d deep, or use over %d operators", maxNesting, maxOperators).
			At(c.pos(file, len(c.out)))
	}
	for i, r := range string(c.out) {
		if r == utf8.RuneError {
			return nil, diag.Input("this character is not in UTF-8").At(c.pos(file, i)).Hint("save the config as UTF-8")
		}
	}
	return append(c.out, '\n'), nil
}

// cleaner undoes what word processors and web pages do to code: curly quotes,
// typographic spaces and minus signs. It also lets backslashes in a Windows path be.
type cleaner struct {
	rest      string
	out       []byte
	tooDeep   bool
	operators int
}

var (
	comment = regexp.MustCompile(`^(?:(?:#|//).*|(?s:/\*.*?(?:\*/|$)))`)
	heredoc = regexp.MustCompile(`^<<-?([\w-]+)\n`)
	// wellFormed is the start of a string, up to its end or a template, with only escapes that HCL has.
	wellFormed = regexp.MustCompile(`^(?:[^"\\\n]|\\[nrt"\\]|\\u[[:xdigit:]]{4}|\\U[[:xdigit:]]{8})*(?:"|[$%]\{)`)
)

const (
	doubleQuotes = "\"“”„"
	singleQuotes = "'‘’"
)

func (c *cleaner) pos(file string, offset int) diag.Pos {
	before := c.out[:offset]
	return diag.Pos{File: file, Line: 1 + bytes.Count(before, []byte("\n")), Col: 1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])}
}

// replace consumes n bytes and writes text in their place.
func (c *cleaner) replace(n int, text string) {
	c.rest, c.out = c.rest[n:], append(c.out, text...)
}

func (c *cleaner) keep(n int) { c.replace(n, c.rest[:n]) }

// code copies HCL up to the end of the text or, in a template, up to its closing brace.
func (c *cleaner) code(depth int, inTemplate bool) {
	for outer := depth; c.rest != "" && !c.tooDeep; c.tooDeep = c.tooDeep || depth > maxNesting {
		r, n := utf8.DecodeRuneInString(c.rest)
		switch {
		case (r == '#' || r == '/') && comment.MatchString(c.rest):
			text := comment.FindString(c.rest)
			c.replace(len(text), strings.Map(dropInvalid, text))
		case r == '<' && heredoc.MatchString(c.rest):
			c.heredoc()
		case r == '"':
			c.quoted(depth, n, `"`)
		case strings.ContainsRune(doubleQuotes, r):
			c.quoted(depth, n, doubleQuotes)
		case strings.ContainsRune(singleQuotes, r):
			c.quoted(depth, n, singleQuotes)
		case r == '}' && inTemplate && depth == outer:
			c.keep(n)
			return
		case r == '(' || r == '[' || r == '{':
			depth++
			c.keep(n)
		case r == ')' || r == ']' || r == '}':
			depth = max(outer, depth-1)
			c.keep(n)
		case strings.ContainsRune("!?+*/%&|<>-−–", r):
			c.operators++
			c.tooDeep = c.operators > maxOperators
			if n > 1 {
				r = '-'
			}
			c.replace(n, string(r))
		case unicode.Is(unicode.Zs, r):
			c.replace(n, " ")
		case unicode.Is(unicode.Cf, r):
			c.replace(n, "")
		default:
			c.keep(n)
		}
	}
}

// dropInvalid lets a comment be in any encoding.
func dropInvalid(r rune) rune {
	if r == utf8.RuneError {
		return '?'
	}
	return r
}

func (c *cleaner) heredoc() {
	marker := heredoc.FindStringSubmatch(c.rest)[1]
	for line := range strings.Lines(c.rest) {
		c.keep(len(line))
		if strings.TrimSpace(line) == marker {
			return
		}
	}
}

// quoted copies a string that opens with a quote of the given width, and ends with any of closers.
func (c *cleaner) quoted(depth, width int, closers string) {
	c.replace(width, `"`)
	if depth > maxNesting {
		c.tooDeep = true
		return
	}
	literal := closers != `"` || !wellFormed.MatchString(c.rest)
	if line, _, _ := strings.Cut(c.rest, "\n"); literal && closers == `"` && !strings.Contains(line, `"`) {
		closers = doubleQuotes // only the closing quote was curled
	}
	for c.rest != "" && c.rest[0] != '\n' && !c.tooDeep {
		r, n := utf8.DecodeRuneInString(c.rest)
		switch {
		case strings.ContainsRune(closers, r):
			c.replace(n, `"`)
			return
		case r == '"', r == '\\' && literal:
			c.replace(n, `\`+string(r))
		case r == '\\':
			c.keep(min(2, len(c.rest)))
		case strings.HasPrefix(c.rest, "$${"), strings.HasPrefix(c.rest, "%%{"):
			c.keep(3)
		case strings.HasPrefix(c.rest, "${"), strings.HasPrefix(c.rest, "%{"):
			c.keep(2)
			c.code(depth+1, true)
		default:
			c.keep(n)
		}
	}
}
