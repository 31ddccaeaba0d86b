package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kallot/kallot/placement"
)

func newPlaceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "place -f FILE...",
		Short: "Place the pending pods, or report why they fit nowhere",
		Long: `Place the pending pods in the files, by priority and then in file order, beside
those that already have a node. Workloads such as Jobs add the pods that their
controller would still create. Without --config every rule is on with its defaults.
A pending pod in error exits with 2 after the others are placed.

` + formatOptionalResourcesHelp(),
		Example: "  " + formatKubectlGetCommand(affectsPlacement) + ` | kallot place -f - -f job.yaml
  kallot place -f cluster/ --pod train-0 --namespace team-a
  kallot place -f cluster/ --config scheduler.yaml --preempt -o json`,
	}
	flags, selection := addClusterFlags(cmd), addPodSelectionFlags(cmd, "place only this pending pod and the rest of its gang", "place only the pods of this namespace")
	preempt := cmd.Flags().Bool("preempt", false, "let pods that fit nowhere evict others")
	return configureManifestCommand(cmd, func(ctx context.Context, in commandInput) (commandReport, error) {
		if err := in.expandWorkloads(); err != nil {
			return commandReport{}, err
		}
		cluster, pending, err := flags.loadCluster(in)
		if err == nil {
			pending, err = selection.addAndSelectPendingPods(in, cluster, pending)
		}
		if err != nil {
			return commandReport{}, err
		}
		options := placement.Options{Preempt: *preempt, NoHints: true}
		if terminal, ok := cmd.ErrOrStderr().(*os.File); ok && term.IsTerminal(int(terminal.Fd())) {
			options.Progress = newProgressPrinter(terminal, time.Now)
		}
		outcome := placement.NewSimulator(cluster).Place(ctx, pending, options)
		warnOfIneffectiveSettings(in, cluster)
		if len(outcome.Results) == 0 {
			in.printWarning("the files contain no pending pod" + selection.formatNamespaceSuffix())
		}
		return buildPlaceReport(outcome, cluster, in), nil
	})
}

// newProgressPrinter returns a function that updates a progress line once a run has lasted a
// second, and erases it at the end.
func newProgressPrinter(terminal io.Writer, now func() time.Time) func(done, total int) {
	const eraseLine = "\r\x1b[K"
	nextUpdateTime, isLineVisible := now().Add(time.Second), false
	return func(done, total int) {
		if done == total && isLineVisible {
			fmt.Fprint(terminal, eraseLine)
		} else if t := now(); done < total && t.After(nextUpdateTime) {
			fmt.Fprintf(terminal, "%splacing: %d of %d pods", eraseLine, done, total)
			nextUpdateTime, isLineVisible = t.Add(100*time.Millisecond), true
		}
	}
}
