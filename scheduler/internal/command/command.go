// Package command implements kallot-scheduler, for its main package and for the
// integration tests, whose test binary doubles as the scheduler.
package command

import (
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // client-go metrics
	"k8s.io/component-base/version/verflag"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/placement/rules"
	"github.com/kallot/kallot/plugins"
	"github.com/kallot/kallot/scheduler/dra"
	"github.com/kallot/kallot/scheduler/internal/version"
)

// RunScheduler runs kube-scheduler with os.Args and returns its exit status. It registers
// the DRA plugin and the plugins of package plugins. A plugin that the configuration does not
// enable is never constructed, and requires no CRD or permission.
func RunScheduler() int {
	pluginSet := plugins.NewSet(rules.NewRegistry(featuregate.Default()))
	options := []app.Option{app.WithPlugin(dra.Name, withDefaultSchedulerPodAdoption(dra.NewFactoryWithSet(pluginSet)))}
	for _, name := range plugins.Names() {
		options = append(options, app.WithPlugin(name, pluginSet.Factory(name)))
	}
	command := app.NewSchedulerCommand(options...)
	command.Use = "kallot-scheduler"
	replaceVersionOutput(command)
	return cli.Run(command)
}

// replaceVersionOutput makes --version and --version=raw print kallot's version.
// kube-scheduler's own is v0.0.0-master unless Kubernetes' build scripts link it.
func replaceVersionOutput(command *cobra.Command) {
	runScheduler := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if value := command.Flag("version").Value.String(); value != string(verflag.VersionTrue) && value != string(verflag.VersionRaw) {
			return runScheduler(command, args)
		}
		_, err := fmt.Fprintln(command.OutOrStdout(), version.Format(command.Name()))
		return err
	}
}
