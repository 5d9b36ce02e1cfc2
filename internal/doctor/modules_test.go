package doctor

import (
	"bytes"
	"compress/gzip"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestNetworkModules(t *testing.T) {
	var config bytes.Buffer
	packer := gzip.NewWriter(&config)
	_, err := packer.Write([]byte("#\nCONFIG_NET_SCH_INGRESS=y\nCONFIG_NET_CLS_U32=y\nCONFIG_NET_ACT_MIRRED=m\n"))
	if err := errors.Join(err, packer.Close()); err != nil {
		t.Fatal(err)
	}
	builtIn := &fstest.MapFile{Data: []byte("kernel/net/sched/sch_ingress.ko\n")}
	loadable := &fstest.MapFile{Data: []byte("kernel/net/sched/cls_u32.ko.xz:\n")}
	for name, test := range map[string]struct {
		root   fstest.MapFS
		level  Level
		detail string
	}{
		"built in, loadable and loaded": {
			fstest.MapFS{"lib/modules/6.1/modules.builtin": builtIn, "lib/modules/6.1/modules.dep": loadable, "sys/module/act_mirred/refcnt": {}},
			OK, "sch_ingress, cls_u32, act_mirred",
		},
		"absent":        {fstest.MapFS{"lib/modules/6.1/modules.builtin": builtIn}, Missing, "lacks cls_u32 act_mirred"},
		"with no index": {fstest.MapFS{"proc/config.gz": {Data: config.Bytes()}}, Limited, "loadable: act_mirred"},
	} {
		findings := networkModules(test.root, "6.1")
		got := findings[slices.IndexFunc(findings, func(f Finding) bool { return f.Subject == "traffic control" })]
		if got.Level != test.level || !strings.HasSuffix(got.Detail, test.detail) {
			t.Errorf("%s: got %+v, want %s and %q", name, got, test.level, test.detail)
		}
	}
}
