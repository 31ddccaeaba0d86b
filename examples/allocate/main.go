// Allocate selects devices for Dynamic Resource Allocation claims.
//
//	go run ./examples/allocate [-feature-gates LIST] [FILE...]
//
// With no files it uses the small cluster in cluster.yaml. It tries each
// unallocated claim or template on its own, on the devices that allocated
// claims leave free, and prints its allocation on the first node where it fits.
// classes.yaml has the device classes of well-known drivers.
package main

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/manifest"
)

//go:embed cluster.yaml
var builtInClusterYAML []byte

func main() {
	gates := flag.String("feature-gates", "", "changes to the default DRA gates, as in DRADerivedAttributes=true")
	flag.Parse()
	if err := allocateFromFiles(context.Background(), os.Stdout, *gates, flag.Args()); err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			printSanitizedLine(os.Stderr, "allocate: %s", line)
		}
		os.Exit(1)
	}
}

func allocateFromFiles(ctx context.Context, out io.Writer, gates string, files []string) error {
	features, err := featuregate.Parse(gates)
	if err != nil {
		return err
	}
	objects, err := loadObjects(files)
	if err != nil {
		return err
	}
	claims := manifest.PendingClaims(objects)
	if len(claims) == 0 {
		return errors.New("the files contain no unallocated claim or template")
	}
	inventory, err := manifest.Inventory(features, objects)
	if err != nil {
		return err
	}
	nodes := manifest.Nodes(objects)
	var errs []error // an invalid claim does not stop the others
	for _, claim := range claims {
		errs = append(errs, allocateAndPrint(ctx, out, inventory, nodes, claim))
	}
	return errors.Join(errs...)
}

func loadObjects(files []string) ([]runtime.Object, error) {
	if len(files) == 0 {
		return manifest.Decode("cluster.yaml", bytes.NewReader(builtInClusterYAML))
	}
	return manifest.Load(files...)
}

// allocateAndPrint prints the devices that claim gets on the first node where it fits.
func allocateAndPrint(ctx context.Context, out io.Writer, a allocator.Allocator, nodes []*corev1.Node, claim *resourceapi.ResourceClaim) error {
	name := claim.Namespace + "/" + claim.Name
	for _, node := range nodes {
		results, err := a.Allocate(ctx, node, []*resourceapi.ResourceClaim{claim})
		switch {
		case errors.Is(err, allocator.ErrFailedAllocationOnNode):
			printSanitizedLine(out, "%s skips node %s: %v", name, node.Name, err)
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		case results != nil:
			printSanitizedLine(out, "%s fits on node %s", name, node.Name)
			for _, r := range results[0].Devices.Results {
				printSanitizedLine(out, "  %s: %s (%s)", r.Request, r.Device, r.Driver)
			}
			return nil
		}
	}
	printSanitizedLine(out, "%s fits on no node (%d tried)", name, len(nodes))
	return nil
}

// printSanitizedLine replaces control characters, so that those of a file do not reach the terminal.
func printSanitizedLine(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, fmt.Sprintf(format, args...)))
}
