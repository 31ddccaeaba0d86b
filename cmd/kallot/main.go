// Kallot evaluates scheduling decisions on Kubernetes manifests, without a cluster. Run
// "kallot --help" for its commands.
//
// It exits with 0 when everything fits, 1 when something does not, 2 when the input or
// the command line is invalid, and 3 when a search limit left the result unknown.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
)

const (
	exitFits         = 0
	exitNoFit        = 1
	exitInvalidInput = 2
	exitUnknown      = 3
)

// errNoFit selects exitNoFit. The report contains the reason.
var errNoFit = errors.New("something does not fit")

// errResultUnknown selects exitUnknown. The report names the search that reached its limit.
var errResultUnknown = errors.New("a search limit left the result unknown")

func main() {
	root := newRootCommand()
	root.AddCommand(newExplainCommand(), newPlaceCommand(), newScaleUpCommand(), newDrainCommand(), newDevicesCommand())
	os.Exit(executeCommand(context.Background(), root))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kallot",
		Short: "Evaluate scheduling decisions on Kubernetes manifests",
		Long: `Kallot evaluates scheduling decisions on Kubernetes manifests, without a cluster.

It exits with 0 when everything fits, 1 when something does not, 2 when the input
or the command line is invalid, and 3 when a search limit left the result unknown.
The help of drain and devices states what 0 and 1 mean for them.`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	return root
}

// executeCommand runs root and returns the exit code.
func executeCommand(ctx context.Context, root *cobra.Command) int {
	err := root.ExecuteContext(ctx)
	switch {
	case err == nil:
		return exitFits
	case errors.Is(err, errNoFit):
		return exitNoFit
	case errors.Is(err, errResultUnknown):
		return exitUnknown
	}
	printErrorOrWarning(root.ErrOrStderr(), err.Error())
	return exitInvalidInput
}
