// Command kallot-scheduler is kube-scheduler with kallot's plugins. It accepts the flags of
// kube-scheduler, and scheduler/config.yaml enables the plugins. Build it with
// -tags kube137. See docs/kube-scheduler.md.
package main

import (
	"os"

	"github.com/kallot/kallot/scheduler/internal/command"
)

func main() { os.Exit(command.RunScheduler()) }
