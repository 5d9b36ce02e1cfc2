package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"
)

// safe escapes whatever a terminal would act on. Guests and manifests choose much of the text that vnctl prints.
func safe(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// safeLines is safe for text of several lines.
func safeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = safe(lines[i])
	}
	return strings.Join(lines, "\n")
}

// table aligns rows of cells.
type table struct {
	writer *tabwriter.Writer
	indent string
}

// newTable begins a table, with a header row if one is given.
func newTable(w io.Writer, header ...string) *table {
	t := &table{writer: tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)}
	if len(header) > 0 {
		t.row(header...)
	}
	return t
}

// section begins an indented table under a title.
func section(w io.Writer, title string, header ...string) *table {
	fmt.Fprintf(w, "\n%s:\n", title)
	t := newTable(w)
	if t.indent = "  "; len(header) > 0 {
		t.row(header...)
	}
	return t
}

// row adds a row. An empty cell shows as a dash, so that each row splits into the same fields.
func (t *table) row(cells ...string) {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		shown[i] = cmp.Or(safe(cell), "-")
	}
	fmt.Fprintln(t.writer, t.indent+strings.Join(shown, "\t"))
}

// field adds a labelled value, unless it is empty.
func (t *table) field(label, value string) {
	if value != "" {
		t.row(label+":", value)
	}
}

func (t *table) flush() error { return t.writer.Flush() }

// format is the value of -o.
type format struct {
	value   string
	allowed []string
}

// addFormat gives a command the flag -o, which takes json, yaml and the extra values.
func addFormat(command *cobra.Command, extra ...string) *format {
	f := &format{allowed: append([]string{"json", "yaml"}, extra...)}
	command.Flags().VarP(f, "output", "o", "the output: "+strings.Join(f.allowed, ", "))
	completeFlag(command, "output", f.allowed...)
	return f
}

func (f *format) String() string { return f.value }
func (f *format) Type() string   { return "FORMAT" }

func (f *format) Set(value string) error {
	if f.value = value; !slices.Contains(f.allowed, value) {
		return fmt.Errorf("must be one of %s", strings.Join(f.allowed, ", "))
	}
	return nil
}

// structured reports whether the output is for a program.
func (f *format) structured() bool { return f.value == "json" || f.value == "yaml" }

// print writes a JSON document as JSON or YAML.
func (f *format) print(w io.Writer, document []byte) (err error) {
	if f.value == "yaml" {
		document, err = yaml.JSONToYAML(document)
	} else {
		var indented bytes.Buffer
		err = json.Indent(&indented, document, "", "    ")
		document = append(indented.Bytes(), '\n')
	}
	if err == nil {
		_, err = w.Write(document)
	}
	return err
}

// printMessage writes a message of the API as JSON or YAML.
func (f *format) printMessage(w io.Writer, message proto.Message) error {
	document, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(message)
	if err != nil {
		return err
	}
	return f.print(w, document)
}

// size shows bytes in the units that manifests use.
func size[T int | int64 | uint64](bytes T) string {
	value, units := float64(bytes), []string{"", "Ki", "Mi", "Gi", "Ti", "Pi"}
	for value >= 1024 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + units[0]
}

func number[T int | int32 | int64 | uint32 | uint64](n T) string { return fmt.Sprint(n) }

// ifSet returns text, or "" for a value of zero.
func ifSet[T comparable](value T, text string) string {
	var zero T
	if value == zero {
		return ""
	}
	return text
}

func age(since *timestamppb.Timestamp) string {
	if since == nil {
		return ""
	}
	return duration.HumanDuration(time.Since(since.AsTime()))
}

// terminalFD returns the descriptor of a stream that is a terminal.
func terminalFD(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return 0, false
	}
	return int(file.Fd()), true
}
