//go:build bench

package bench

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"path/filepath"

	"github.com/virtnode/virtnode/pkg/chunk"
	"github.com/virtnode/virtnode/pkg/domain"
	nodev1 "github.com/virtnode/virtnode/proto/virtnode/node/v1"
	h "github.com/virtnode/virtnode/test/harness"
)

// relayed returns a connection that leads to another through a plain relay.
func (w *twins) relayed(far net.Conn) net.Conn {
	relay := w.node.Listen("127.0.0.1:0")
	viewer := h.Must(w.node.Dial(w.node.Context(), "tcp", relay.Addr().String()))(w.t)
	near := h.Must(relay.Accept())(w.t)
	go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
	go func() { _, _ = io.Copy(near, far); _ = near.Close() }()
	return viewer
}

func (w *twins) streams() {
	n := w.node
	n.Exec("vm", "mkdir /www; dd if=/dev/zero of=/www/big bs=1M count=32; httpd -h /www")
	twinSocket := func(path string) func() (net.Conn, error) {
		return func() (net.Conn, error) {
			return net.Dial("unix", filepath.Join(w.plain.disks, "plain", "run", filepath.Base(path)))
		}
	}
	for _, c := range []struct {
		name     string
		endpoint nodev1.Endpoint
		dial     func() (net.Conn, error)
		use      func(stream io.ReadWriter, round int)
	}{
		{"32 MiB through port-forward", nodev1.Endpoint_ENDPOINT_TCP, func() (net.Conn, error) { return n.Dial(n.Context(), "tcp", n.Describe("vm").Vm.Summary.Ip+":80") }, w.download},
		{"30 whole frames through VNC", nodev1.Endpoint_ENDPOINT_VNC, twinSocket(domain.VNCSocket), w.view},
		{"64 KiB through the console", nodev1.Endpoint_ENDPOINT_CONSOLE, twinSocket(domain.SerialSocket), w.print},
	} {
		var ours, plain samples
		for round := range 3 {
			stream := h.Must(n.Client.Connect(n.Context(), &nodev1.ConnectRequest{Vm: h.Ref("vm"), Endpoint: c.endpoint, Port: 80}))(w.t)
			ours.time(func() { c.use(stream, round) })
			conn := w.relayed(h.Must(c.dial())(w.t))
			plain.time(func() { c.use(conn, round) })
			_, _ = stream.Close(), conn.Close()
		}
		compare(c.name+", beside a socket relay", ours.median(), plain.median(), 2, 0)
	}
	n.Exec("vm", "rm /www/big")
}

func (w *twins) download(stream io.ReadWriter, _ int) {
	h.Must(io.WriteString(stream, "GET /big HTTP/1.0\r\n\r\n"))(w.t)
	h.Check(w.t, chunk.Pump(io.Discard, stream))
}

// print has the guest's shell fill the console. The scrollback has the last lines of earlier rounds.
func (w *twins) print(stream io.ReadWriter, round int) {
	h.Must(fmt.Fprintf(stream, "yes 123456789012345678901234567890 | head -n 2048; echo end $((%d))\r", round))(w.t)
	for lines := bufio.NewScanner(stream); lines.Text() != fmt.Sprint("end ", round); {
		if !lines.Scan() {
			w.t.Fatal("the console ended: ", lines.Err())
		}
	}
}

// view speaks RFB 3.8 without decoding pixels, which would take longer than any relay.
func (w *twins) view(stream io.ReadWriter, _ int) {
	skip := func(bytes int) { h.Must(io.CopyN(io.Discard, stream, int64(bytes)))(w.t) }
	for _, step := range []struct {
		skip int
		send string
	}{{12, "RFB 003.008\n"}, {2, "\x01"}, {4, "\x01"}} {
		skip(step.skip)
		h.Must(io.WriteString(stream, step.send))(w.t)
	}
	var screen struct {
		Width, Height uint16
		PixelBits     uint8
		_             [15]byte
		NameBytes     uint32
	}
	h.Check(w.t, binary.Read(stream, binary.BigEndian, &screen))
	skip(int(screen.NameBytes))
	const requestUpdate = 3 << 8
	for range 30 {
		h.Check(w.t, binary.Write(stream, binary.BigEndian, []uint16{requestUpdate, 0, 0, screen.Width, screen.Height}))
		var update struct{ _, Rectangles uint16 }
		h.Check(w.t, binary.Read(stream, binary.BigEndian, &update))
		for range update.Rectangles {
			var area struct{ _, _, Width, Height, _, _ uint16 }
			h.Check(w.t, binary.Read(stream, binary.BigEndian, &area))
			skip(int(area.Width) * int(area.Height) * int(screen.PixelBits) / 8)
		}
	}
}
