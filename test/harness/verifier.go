package harness

import "fmt"

// Verifier defines the guest's shell function verify, which keeps rewriting a pattern in some files or disks, and reading back the one before.
const Verifier = `verify() {
	round=0
	while :; do
		for place in "$@"; do
			[ $round = 0 ] || [ "$(dd if=$place bs=256k count=1 iflag=$([ -b $place ] && echo direct || echo fullblock) 2>/dev/null | md5sum)" = "$sum" ] || echo $place >>/tmp/corrupt
		done
		round=$((round + 1))
		yes $round | head -c 262144 >/tmp/pattern
		sum=$(md5sum </tmp/pattern)
		for place in "$@"; do dd if=/tmp/pattern of=$place bs=256k conv=notrunc,fsync 2>/dev/null; done
		echo $round >/tmp/round.new; mv /tmp/round.new /tmp/round
		usleep 100000
	done
}`

// StillVerifies waits for a guest's verify to finish two more rounds, with no mismatch.
func (n *Node) StillVerifies(name string) {
	n.T.Helper()
	n.AwaitExec(name, fmt.Sprintf("[ $(cat /tmp/round) -gt $((%s + 1)) ]", n.AwaitExec(name, "cat /tmp/round")))
	Equal(n.T, "corrupt places", n.Exec(name, "cat /tmp/corrupt 2>/dev/null || true"), "")
}
