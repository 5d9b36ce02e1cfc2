#!/bin/bash
# Boots examples/ under a handler of its own, shows the guests, and removes it all.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ "${1:-}" != --inside ]; then
	exec unshare --net --mount hack/demo.sh --inside
fi

work=$(mktemp -d /var/tmp/virtnode-demo.XXXXXX)
# Copied first: the repository itself may be under /mnt.
cp -r bin examples .cache/guest "$work"
cd "$work"
mount --bind "$work" /mnt
ip link set lo up
export PATH=$work/bin:$PATH VIRTNODE_ROOT=$work/root
echo 'hostPathRoots: [/mnt/guest]' >config.yaml

# In a session of its own, so that Ctrl+C leaves it to delete the guests.
setsid handler --root "$VIRTNODE_ROOT" --config config.yaml --allow-emulation 2>handler.log &
handler=$!
clean_up() {
	vnctl delete -f examples --ignore-not-found --grace-period 0 2>/dev/null || true
	kill $handler 2>/dev/null && wait $handler
	rm -rf "$work"
}
trap clean_up EXIT
until vnctl node >/dev/null 2>&1; do
	kill -0 $handler 2>/dev/null || { cat handler.log >&2; exit 1; }
	sleep 0.1
done

show() {
	printf '\n$ %s\n' "$*"
	"$@"
}
show vnctl apply -f examples --wait=ready --timeout 5m
vnctl apply -f examples --wait=agent --timeout 5m >/dev/null
show vnctl get -o wide
show vnctl describe hello
show vnctl logs hello
echo
show vnctl exec hello -- uname -sr
printf '\n$ (an HTTP request through vnctl port-forward --stdio web 80)\n'
printf 'GET / HTTP/1.0\r\n\r\n' | vnctl port-forward --stdio web 80 | tail -n 1
show vnctl delete -f examples
