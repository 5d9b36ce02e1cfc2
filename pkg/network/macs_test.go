package network

import (
	"errors"
	"testing"
)

func TestAMACHasOneHolder(t *testing.T) {
	claims := macClaims(t.TempDir())
	first := Attachment{BuiltIn: true, Binding: Bridge, GuestMAC: "02:00:00:00:00:07", CNI: Invocation{ContainerID: "first"}}
	second := first
	second.CNI.ContainerID = "second"
	hidden := second
	hidden.Binding = Masquerade

	if err := errors.Join(claims.take(first), claims.take(first), claims.take(hidden), claims.release(second)); err != nil {
		t.Fatal(err)
	}
	checkError(t, claims.take(second), "another VM on the pod network has the MAC 02:00:00:00:00:07")
	if err := errors.Join(claims.release(first), claims.release(first), claims.take(second)); err != nil {
		t.Fatal(err)
	}
}
