package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/virtnode/virtnode/pkg/client"
)

// hintedError comes with what to do about it.
type hintedError struct {
	error
	hint string
}

func (e hintedError) Unwrap() error { return e.error }

func usageError(command *cobra.Command, err error) error {
	hint := fmt.Sprintf("usage: %s; see %s --help", strings.TrimSuffix(command.UseLine(), " [flags]"), command.CommandPath())
	return hintedError{err, hint + ifSet(command.Example, ". For example:\n"+command.Example)}
}

// errorList is several errors, each of which is printed by itself.
type errorList []error

func (l errorList) Error() string { return errors.Join(l...).Error() }

// orNil returns nil for an empty list.
func (l errorList) orNil() error {
	if len(l) == 0 {
		return nil
	}
	return l
}

type rpcError interface {
	error
	GRPCStatus() *status.Status
}

func (a *app) printError(err error) {
	if list, ok := errors.AsType[errorList](err); ok {
		for _, one := range list {
			a.printError(one)
		}
		return
	}
	text, hint := err.Error(), ""
	if coded, ok := errors.AsType[rpcError](err); ok {
		var message string
		message, hint = a.explain(coded)
		text = strings.Replace(text, coded.Error(), message, 1)
	}
	if hinted, ok := errors.AsType[hintedError](err); ok {
		hint = hinted.hint
	}
	fmt.Fprintln(a.err, "error:", safeLines(strings.ReplaceAll(text, "\n\t", "\n  "))) // cobra indents its suggestions
	if hint != "" {
		fmt.Fprintln(a.err, "hint:", hint)
	}
}

// explain gives an error of the API in words for people.
func (a *app) explain(err rpcError) (message, hint string) {
	message = err.GRPCStatus().Message()
	if violations := client.Violations(err); len(violations) > 0 {
		message, _, _ = strings.Cut(message, ": ")
		message += ":"
		for _, violation := range violations {
			message += "\n  " + violation.Field + ": " + violation.Description
		}
		return message, ""
	}
	switch code := err.GRPCStatus().Code(); {
	case a.address != "" && code == codes.Unavailable:
		return a.address + ": " + message, "check the handler's --listen, and that both certificates come from the same CA"
	case code == codes.Unavailable && strings.Contains(message, "Error while dialing") && strings.Contains(message, "permission denied"):
		return "permission denied for " + client.SocketPath(a.root), "run as root, or join the handler's socketGroup"
	case code == codes.Unavailable && strings.Contains(message, "Error while dialing"):
		return "no handler answers on " + client.SocketPath(a.root), "start the handler, or give vnctl the same --root"
	case code == codes.NotFound && strings.HasSuffix(message, "was not found"):
		return message, "vnctl get -A lists the VMs of every namespace"
	case code == codes.ResourceExhausted && strings.Contains(message, "does not fit"):
		return message, "vnctl node shows what is free, and who holds the rest"
	}
	return message, ""
}
