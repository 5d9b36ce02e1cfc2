package agent

import (
	"context"
	"time"
)

// freezeTimeout leaves a guest time to write out its caches.
const freezeTimeout = 2 * time.Minute

// Shutdown asks the guest to power off.
func (c Client) Shutdown(ctx context.Context) error { return c.shutdown(ctx, "powerdown") }

// Reboot asks the guest to reboot.
func (c Client) Reboot(ctx context.Context) error { return c.shutdown(ctx, "reboot") }

// shutdown does not wait: the agent sends no reply when it succeeds.
func (c Client) shutdown(ctx context.Context, mode string) error {
	type arguments struct {
		Mode string `json:"mode"`
	}
	request, err := command[arguments, none]{name: "guest-shutdown"}.encode(arguments{mode})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, DefaultTimeout)
	defer cancel()
	return c.Transport(ctx, request, 0, nil)
}

// Frozen reports whether the guest's filesystems are frozen.
func (c Client) Frozen(ctx context.Context) (bool, error) {
	state, err := command[none, string]{name: "guest-fsfreeze-status"}.run(ctx, c, none{})
	return state == "frozen", err
}

// Freeze flushes and freezes every filesystem. A frozen guest is left as it is.
func (c Client) Freeze(ctx context.Context) error {
	if frozen, err := c.Frozen(ctx); frozen || err != nil {
		return err
	}
	_, err := command[none, int]{name: "guest-fsfreeze-freeze", timeout: freezeTimeout}.run(ctx, c, none{})
	return err
}

// Thaw undoes Freeze, and is safe to repeat.
func (c Client) Thaw(ctx context.Context) error {
	_, err := command[none, int]{name: "guest-fsfreeze-thaw"}.run(ctx, c, none{})
	return err
}

// SetTime sets the guest's clock.
func (c Client) SetTime(ctx context.Context, now time.Time) error {
	type arguments struct {
		Nanoseconds int64 `json:"time"`
	}
	_, err := command[arguments, none]{name: "guest-set-time"}.run(ctx, c, arguments{now.UnixNano()})
	return err
}

// SetPassword sets a user's password.
func (c Client) SetPassword(ctx context.Context, user string, password []byte) error {
	type arguments struct {
		User     string `json:"username"`
		Password []byte `json:"password"`
		Crypted  bool   `json:"crypted"`
	}
	_, err := command[arguments, none]{name: "guest-set-user-password"}.run(ctx, c, arguments{User: user, Password: password})
	return err
}

// SetAuthorizedKeys replaces a user's SSH keys. Agents have the command since QEMU 5.2.
func (c Client) SetAuthorizedKeys(ctx context.Context, user string, keys []string) error {
	type arguments struct {
		User  string   `json:"username"`
		Keys  []string `json:"keys"`
		Reset bool     `json:"reset"`
	}
	_, err := command[arguments, none]{name: "guest-ssh-add-authorized-keys"}.run(ctx, c, arguments{user, append([]string{}, keys...), true})
	return err
}
