//go:build faultpoints

package faultpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
)

var (
	mu   sync.Mutex // guards the file
	file = os.Getenv("VIRTNODE_FAULT")
)

func due(kind Kind, step string) bool {
	var order Order
	if text, _ := os.ReadFile(file); json.Unmarshal(text, &order) != nil || order.Kind != kind || order.Met != "" {
		return false
	}
	numbered := step
	for n := 2; slices.Contains(order.Passed, numbered); n++ {
		numbered = fmt.Sprintf("%s (%d)", step, n)
	}
	if order.Passed = append(order.Passed, numbered); !slices.Contains(order.Spared, numbered) {
		order.Met = numbered
	}
	return order.Write(file) == nil && order.Met != ""
}

// Passed marks the end of a step.
func Passed(step string) {
	mu.Lock()
	defer mu.Unlock()
	if due(Kill, step) {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

func fail(step string) error {
	mu.Lock()
	defer mu.Unlock()
	if due(Fail, step) {
		return errors.New("injected fault")
	}
	return nil
}
