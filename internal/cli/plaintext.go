package cli

import "io"

// plainText drops escape sequences and control characters, so that a guest's log cannot drive the reader's terminal.
type plainText struct {
	out   io.Writer
	state escapeState
	// afterC2 means that the last byte was 0xC2, which begins the C1 controls in UTF-8.
	afterC2 bool
}

type escapeState int

const (
	inText escapeState = iota
	afterEscape
	inSequence
)

const escape = 0x1b

func (p *plainText) Write(data []byte) (int, error) {
	kept := make([]byte, 0, len(data))
	for _, b := range data {
		afterC2 := p.afterC2
		p.afterC2 = false
		switch {
		case b == escape:
			p.state = afterEscape
		case b == '\n':
			p.state, kept = inText, append(kept, b)
		case p.state == afterEscape && b == '[':
			p.state = inSequence
		case p.state == afterEscape, p.state == inSequence && b >= '@':
			p.state = inText
		case p.state == inSequence, b < ' ' && b != '\t', b == 0x7f, afterC2 && b < 0xa0:
		case b == 0xc2:
			p.afterC2 = true
		case afterC2:
			kept = append(kept, 0xc2, b)
		default:
			kept = append(kept, b)
		}
	}
	_, err := p.out.Write(kept)
	return len(data), err
}
