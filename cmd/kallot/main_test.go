package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/manifest"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"kallot": main, "probe": runNodeListTestCommand})
}

// TestScripts runs testdata/*.txtar. In addition to the standard commands, a script can
// use "exits CODE PROGRAM ARG...", $EXAMPLES, and $CORPUS under the condition [corpus].
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:           "testdata",
		UpdateScripts: *update,
		Cmds:          map[string]func(*testscript.TestScript, bool, []string){"exits": expectExitCode},
		Condition: func(name string) (bool, error) {
			if name != "corpus" {
				return false, fmt.Errorf("unknown condition %q", name)
			}
			return os.Getenv("KALLOT_CORPUS") != "", nil
		},
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0") // otherwise each run of the program takes a second
			examples, err := filepath.Abs("../../examples")
			env.Setenv("EXAMPLES", examples)
			env.Setenv("CORPUS", os.Getenv("KALLOT_CORPUS"))
			return err
		},
	})
}

func expectExitCode(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits CODE PROGRAM ARG...")
	}
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, expected %s", code, args[0])
	}
}

// runNodeListTestCommand is a program that tests the code shared by all commands in isolation. It
// lists the nodes, and treats one with a "reason" annotation as not fitting.
func runNodeListTestCommand() {
	root := newRootCommand()
	root.AddCommand(configureManifestCommand(&cobra.Command{Use: "nodes"}, func(_ context.Context, in commandInput) (commandReport, error) {
		r := commandReport{header: []string{"NODE", "REASON"}, isSuccess: true}
		for _, node := range manifest.Of[*corev1.Node](in.objects) {
			r.rows = append(r.rows, []string{node.Name, node.Annotations["reason"]})
			r.isSuccess = r.isSuccess && node.Annotations["reason"] == ""
		}
		r.jsonDocument = r.rows
		if !in.features.DeviceTaints {
			r.footerLines = []string{"taints are off"}
		}
		return r, nil
	}))
	os.Exit(executeCommand(context.Background(), root))
}
