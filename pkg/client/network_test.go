package client

import (
	"crypto/x509"
	"errors"
	"testing"
	"time"

	"github.com/virtnode/virtnode/pkg/pki"
)

func TestVerifyHandler(t *testing.T) {
	trusted, other := pki.Dir(t.TempDir()), pki.Dir(t.TempDir())
	if err := errors.Join(trusted.NewAuthority(), other.NewAuthority()); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		issuer pki.Dir
		hosts  []string
		good   bool
	}{
		"its address":       {trusted, []string{"192.0.2.1"}, true},
		"any handler":       {trusted, []string{AnyHandler}, true},
		"another address":   {trusted, []string{"192.0.2.2"}, false},
		"a mere client":     {trusted, nil, false},
		"another authority": {other, []string{"192.0.2.1", AnyHandler}, false},
	} {
		dir := pki.Dir(t.TempDir())
		issueErr := test.issuer.Issue(pki.Subject{Name: name, Hosts: test.hosts, Life: time.Hour}, dir)
		config, err := dir.Config()
		if err := errors.Join(issueErr, err); err != nil {
			t.Fatal(err)
		}
		if err := verifyHandler([]*x509.Certificate{config.Certificates[0].Leaf}, "192.0.2.1", trusted); (err == nil) != test.good {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
