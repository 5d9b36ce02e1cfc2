package vmi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	errTooLarge  = fmt.Errorf("larger than the limit of %d MiB", MaxFileBytes>>20)
	errTooDeep   = fmt.Errorf("nested deeper than the limit of %d levels", MaxNesting)
	errTooMany   = fmt.Errorf("more than the limit of %d values in all files together, aliases included", MaxValues)
	errExpansion = fmt.Errorf("more than the limit of %d MiB in all files together, aliases included", MaxExpandedBytes>>20)
	errTooDense  = fmt.Errorf("more than the limit of %d of the characters %s; JSON has no such limit", MaxSeparators, separators)
)

// separators are what YAML needs one of to begin another value.
const separators = ",:-?[{"

// parseDocuments splits YAML or JSON text into syntax trees that are within the limits.
// With an error it returns the documents that came before it.
func parseDocuments(data []byte, spent *budget) ([]*yaml.Node, error) {
	if err := spent.charge("", 0); err != nil {
		return nil, err
	}
	if len(data) > MaxFileBytes {
		return nil, errTooLarge
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	// Not all JSON is YAML: surrogate pairs, long keys and streams of objects are not.
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		before := *spent
		documents, err := parseJSON(data, spent)
		if err == nil || errors.Is(err, errTooDeep) || errors.Is(err, errTooMany) || errors.Is(err, errExpansion) {
			return documents, err
		}
		*spent = before
	}
	return parseYAML(data, spent)
}

func parseYAML(data []byte, spent *budget) ([]*yaml.Node, error) {
	count := 0
	for _, separator := range []byte(separators) {
		count += bytes.Count(data, []byte{separator})
	}
	if count > MaxSeparators {
		return nil, errTooDense
	}
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil && strings.Contains(err.Error(), "unknown anchor"):
			// The parser quotes the alias, which may be an unquoted password.
			return documents, errors.New("an alias names no anchor; quote values that start with *")
		case err != nil:
			return documents, errors.New(strings.TrimPrefix(err.Error(), "yaml: ") + invisibleCause(data))
		}
		if err := spent.chargeTree(document.Content[0], 0); err != nil {
			return documents, err
		}
		documents = append(documents, document.Content[0])
	}
}

// invisibleCause names a likely cause of a syntax error that is easy to overlook.
func invisibleCause(data []byte) string {
	for i, line := range strings.Split(string(data), "\n") {
		switch {
		case strings.HasPrefix(line, "\t"):
			return fmt.Sprintf("; line %d is indented with a tab, and YAML needs spaces", i+1)
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf("; line %d is a Markdown code fence", i+1)
		case !utf8.ValidString(line):
			return fmt.Sprintf("; line %d is not in UTF-8", i+1)
		case strings.ContainsRune(line, '\u00a0'):
			return fmt.Sprintf("; line %d has a no-break space (U+00A0)", i+1)
		}
	}
	return ""
}

// budget is what a set of files has used of its limits.
type budget struct{ values, bytes int }

func (b *budget) charge(text string, depth int) error {
	b.values++
	b.bytes += len(text)
	switch {
	case depth > MaxNesting:
		return errTooDeep
	case b.values > MaxValues:
		return errTooMany
	case b.bytes > MaxExpandedBytes:
		return errExpansion
	}
	return nil
}

// chargeTree also replaces each alias by its anchor's value, so that no later step meets one.
func (b *budget) chargeTree(node *yaml.Node, depth int) error {
	if node.Kind == yaml.AliasNode {
		*node = *node.Alias
	}
	if err := b.charge(node.Value, depth); err != nil {
		return err
	}
	for _, child := range node.Content {
		if err := b.chargeTree(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func parseJSON(data []byte, spent *budget) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	for decoder.More() {
		document, err := readJSONValue(decoder, spent, 0)
		if err != nil {
			return documents, err
		}
		documents = append(documents, document)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return documents, errors.New("text after the last JSON value")
	}
	return documents, nil
}

func readJSONValue(decoder *json.Decoder, spent *budget, depth int) (*yaml.Node, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	text, _ := token.(string)
	if err := spent.charge(text, depth); err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: nullTag, Value: "null"}, nil
	case string:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: stringTag, Value: token, Style: yaml.DoubleQuotedStyle}, nil
	case json.Delim:
		node := &yaml.Node{Kind: yaml.SequenceNode}
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for decoder.More() {
			child, err := readJSONValue(decoder, spent, depth+1)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err := decoder.Token()
		return node, err
	default: // Numbers and booleans are spelt the same in YAML.
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(token)}, nil
	}
}
