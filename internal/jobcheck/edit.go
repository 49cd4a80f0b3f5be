package jobcheck

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/hashicorp/nomad/api"
	"github.com/zclconf/go-cty/cty"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// A jobText is an HCL job and the changes to make to it. hclwrite writes only the
// new lines: given the whole file, it would align every line and turn tabs into spaces.
type jobText struct {
	text    []byte
	tokens  hclsyntax.Tokens
	changes []change
}

// A change replaces the bytes from one offset up to another.
type change struct {
	from, to int
	text     string
}

// addLostAfter returns the job with the settings that checkDisconnect advises for a group.
func addLostAfter(text []byte, group *api.TaskGroup, outage time.Duration) ([]byte, error) {
	file, problems := hclsyntax.ParseConfig(text, "", hcl.InitialPos)
	if problems.HasErrors() {
		return nil, problems
	}
	var block *hclsyntax.Block
	if job := findBlock(file.Body.(*hclsyntax.Body), "job"); job != nil {
		block = findBlock(job.Body, "group", *group.Name)
	}
	if err := editable(block); err != nil {
		return nil, err
	}
	j := &jobText{text: text}
	j.tokens, _ = hclsyntax.LexConfig(text, "", hcl.InitialPos) // it has been parsed

	//nolint:staticcheck // Nomad 1.9 refuses the old keys beside the new ones.
	oldLostAfter, oldKeepOriginal := value(group.MaxClientDisconnect), value(group.PreventRescheduleOnLost)
	for _, key := range replacedKeys {
		if attribute := block.Body.Attributes[key]; attribute != nil {
			j.remove(attribute)
		}
	}
	disconnect := findBlock(block.Body, "disconnect")
	settings := hclwrite.NewEmptyFile()
	settings.Body().SetAttributeValue("lost_after", cty.StringVal(plaintext.Duration(max(oldLostAfter, outage))))
	// A group with max_client_disconnect has already chosen whether it is replaced.
	if (oldLostAfter == 0 || oldKeepOriginal) && (disconnect == nil || disconnect.Body.Attributes["replace"] == nil) {
		settings.Body().SetAttributeValue("replace", cty.False)
	}

	indent := j.indentOfBody(block)
	step := cmp.Or(strings.TrimPrefix(indent, j.indentAt(block.Range().Start.Byte)), "  ")
	lines := indented(string(settings.Bytes()), indent+step)
	if disconnect == nil {
		j.addBlock(block, indent+"disconnect {\n"+lines+indent+"}\n")
	} else {
		j.addLines(disconnect, lines, indent, step)
	}
	return j.apply(), nil
}

// replacedKeys are the older settings whose meaning moves into the disconnect block.
var replacedKeys = []string{"max_client_disconnect", "prevent_reschedule_on_lost"}

// editable refuses a group in which an edit would overrule its author.
func editable(group *hclsyntax.Block) error {
	switch {
	case group == nil:
		return errors.New("the file has no group block of that name, as with a dynamic block or a task outside any group")
	case findBlock(group.Body, "dynamic", "disconnect") != nil:
		return errors.New("its disconnect block is dynamic")
	case group.Body.Attributes["stop_after_client_disconnect"] != nil:
		return errors.New("stop_after_client_disconnect asks for it to be stopped")
	}
	for _, key := range replacedKeys {
		if attribute := group.Body.Attributes[key]; attribute != nil && len(attribute.Expr.Variables()) > 0 {
			return fmt.Errorf("its %s comes from a variable", key)
		}
	}
	if disconnect := findBlock(group.Body, "disconnect"); disconnect != nil {
		for _, key := range []string{"lost_after", "stop_on_client_after"} {
			if disconnect.Body.Attributes[key] != nil {
				return fmt.Errorf("its disconnect block already sets %s", key)
			}
		}
	}
	return nil
}

// findBlock returns the first block of a kind, with those labels if any are given.
func findBlock(body *hclsyntax.Body, kind string, labels ...string) *hclsyntax.Block {
	for _, block := range body.Blocks {
		if block.Type == kind && (labels == nil || slices.Equal(block.Labels, labels)) {
			return block
		}
	}
	return nil
}

// addBlock puts a block first among a group's, below settings such as count.
func (j *jobText) addBlock(group *hclsyntax.Block, block string) {
	after, gapAbove := group.OpenBraceRange.End.Byte, ""
	for key, attribute := range group.Body.Attributes {
		if end := attribute.SrcRange.End.Byte; !slices.Contains(replacedKeys, key) && end <= firstBlockAt(group) {
			after, gapAbove = max(after, end), "\n"
		}
	}
	at := j.nextLine(after)
	if rest := bytes.TrimLeft(j.text[at:], " \t\r"); !bytes.HasPrefix(rest, []byte("\n")) {
		block += "\n"
	}
	j.changes = append(j.changes, change{at, at, gapAbove + block})
}

func firstBlockAt(parent *hclsyntax.Block) int {
	if len(parent.Body.Blocks) == 0 {
		return parent.CloseBraceRange.Start.Byte
	}
	return parent.Body.Blocks[0].Range().Start.Byte
}

// addLines puts lines first in a block. One on a single line is opened up, since
// HCL allows only one setting there.
func (j *jobText) addLines(block *hclsyntax.Block, lines, indent, step string) {
	open, end := block.OpenBraceRange.End.Byte, block.CloseBraceRange.Start.Byte
	if at := j.nextLine(open); at <= end {
		j.changes = append(j.changes, change{at, at, lines})
		return
	}
	if inside := strings.TrimSpace(string(j.text[open:end])); inside != "" {
		lines += indent + step + inside + "\n"
	}
	j.changes = append(j.changes, change{open, end, "\n" + lines + indent})
}

// remove takes a setting out, and leaves any comment on its line.
func (j *jobText) remove(attribute *hclsyntax.Attribute) {
	from, to := attribute.SrcRange.Start.Byte, attribute.SrcRange.End.Byte
	start, next := j.lineStart(from), j.nextLine(to)
	if len(bytes.TrimSpace(j.text[start:from]))+len(bytes.TrimSpace(j.text[to:next])) == 0 {
		from, to = start, next
	} else {
		to = next - len(bytes.TrimLeft(j.text[to:next], " \t"))
	}
	j.changes = append(j.changes, change{from, to, ""})
}

// nextLine returns where the line after an offset starts, outside any comment.
func (j *jobText) nextLine(offset int) int {
	for _, token := range j.tokens {
		endsLine := token.Type == hclsyntax.TokenNewline || token.Type == hclsyntax.TokenComment && bytes.HasSuffix(token.Bytes, []byte("\n"))
		if endsLine && token.Range.Start.Byte >= offset {
			return token.Range.End.Byte
		}
	}
	return len(j.text)
}

func (j *jobText) lineStart(offset int) int { return bytes.LastIndexByte(j.text[:offset], '\n') + 1 }

func (j *jobText) indentAt(offset int) string {
	line := j.text[j.lineStart(offset):]
	return string(line[:len(line)-len(bytes.TrimLeft(line, " \t"))])
}

func (j *jobText) indentOfBody(block *hclsyntax.Block) string { return j.indentAt(firstBlockAt(block)) }

// apply makes the changes, with the line ends of the file's first line.
func (j *jobText) apply() []byte {
	first, _, _ := bytes.Cut(j.text, []byte("\n"))
	// From the end, so that the offsets of the others hold.
	slices.SortFunc(j.changes, func(a, b change) int { return cmp.Or(b.from-a.from, b.to-a.to) })
	text := slices.Clone(j.text)
	for _, c := range j.changes {
		if bytes.HasSuffix(first, []byte("\r")) {
			c.text = strings.ReplaceAll(c.text, "\n", "\r\n")
		}
		text = slices.Replace(text, c.from, c.to, []byte(c.text)...)
	}
	return text
}

func indented(lines, indent string) (out string) {
	for line := range strings.Lines(lines) {
		out += indent + line
	}
	return out
}
