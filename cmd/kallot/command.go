package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/compactslice"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/manifest"
)

// commandInput is the result of the flags that all commands share.
type commandInput struct {
	// objects may have a compactslice.Slice in place of each ResourceSlice.
	objects  []runtime.Object
	features featuregate.Features
	// isTableOutput is false for -o json.
	isTableOutput bool
	// loaderWithoutSliceCompaction reads further files with the options of -f, and does not compact them.
	loaderWithoutSliceCompaction manifest.Loader
	// printWarning prints a warning. The command continues.
	printWarning func(message string)
}

// A commandFunc implements one subcommand. An error means invalid input.
type commandFunc func(context.Context, commandInput) (commandReport, error)

// configureManifestCommand adds the shared flags to cmd, and sets its RunE to load the files,
// call run and print the report.
func configureManifestCommand(cmd *cobra.Command, run commandFunc) *cobra.Command {
	var (
		files              = filePathsFlag{getArguments: cmd.Flags().Args}
		outputFormat       string
		gates              string
		allowUnknownFields bool
	)
	flags := cmd.Flags()
	flags.VarP(&files, "filename", "f", "YAML or JSON files, directories of them, or - for standard input")
	flags.StringVarP(&outputFormat, "output", "o", "table", "table or json")
	flags.StringVar(&gates, "feature-gates", "", "changes to the default DRA feature gates, as in DRADerivedAttributes=true,DRADeviceTaints=false")
	flags.BoolVar(&allowUnknownFields, "allow-unknown-fields", false, "ignore unknown fields outside status too, with a warning")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		write, ok := map[string]func(commandReport, io.Writer) error{"table": commandReport.writeTable, "json": commandReport.writeJSON}[outputFormat]
		if !ok {
			return fmt.Errorf("--output: must be table or json, not %q", outputFormat)
		}
		in := commandInput{printWarning: func(message string) { printErrorOrWarning(cmd.ErrOrStderr(), "warning: "+message) }}
		in.isTableOutput = outputFormat == "table"
		in.features, err = featuregate.Parse(gates)
		if err != nil {
			return fmt.Errorf("--feature-gates: %w", err)
		}
		loader := manifest.Loader{Stdin: cmd.InOrStdin(), ReadOnly: true, OnWarning: func(err error) { in.printWarning(err.Error()) }}
		if allowUnknownFields {
			loader.OnUnknown = loader.OnWarning
		}
		in.loaderWithoutSliceCompaction = loader
		if dracompat.SliceConversionCopiesAttributes {
			loader.Transform = new(compactslice.Compactor).CompactObject
		}
		in.objects, err = loadManifests(loader, files.consumeArgumentsAndListPaths())
		if err != nil {
			return err
		}
		r, err := run(cmd.Context(), in)
		if err != nil {
			return err
		}
		return cmp.Or(errors.Join(write(r, cmd.OutOrStdout()), r.inputErr), r.getExitError())
	}
	return cmd
}

func loadManifests(loader manifest.Loader, paths []string) ([]runtime.Object, error) {
	if len(paths) == 0 {
		return nil, errors.New("no input: name files or directories with -f, or standard input with -f -")
	}
	objects, err := loader.Load(paths...)
	switch {
	case errors.Is(err, manifest.ErrUnknown):
		return nil, fmt.Errorf("%w; --allow-unknown-fields ignores it", err)
	case err == nil && len(objects) == 0:
		// The usual cause is a failed kubectl earlier in the pipeline.
		return nil, errors.New("the input contains no object that concerns scheduling")
	}
	return objects, err
}

// A filePathsFlag is the value of -f. A shell expands "-f *.yaml" to one value and several
// positional arguments, so those are file paths too, in command-line order.
type filePathsFlag struct {
	paths                 []string
	getArguments          func() []string // the positional arguments parsed so far
	consumedArgumentCount int             // number of arguments already in paths
}

func (f *filePathsFlag) consumeArgumentsAndListPaths() []string {
	arguments := f.getArguments()
	f.paths, f.consumedArgumentCount = append(f.paths, arguments[f.consumedArgumentCount:]...), len(arguments)
	return f.paths
}

func (f *filePathsFlag) Set(path string) error {
	f.paths = append(f.consumeArgumentsAndListPaths(), path)
	return nil
}

func (f *filePathsFlag) String() string { return "" }
func (f *filePathsFlag) Type() string   { return "FILE..." }
