package benchmarks

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/benchmarks/workload"
)

// A commandCase is one invocation of the command, on a cluster of GPU nodes.
type commandCase struct {
	command, inputFormat, outputFormat string
	nodeCount                          int
	// pendingObjectCount is the number of pending claims or pods.
	pendingObjectCount    int
	areAllPendingRejected bool
	// replicasPerWorkload is the number of consecutive claims or pods that are equal.
	replicasPerWorkload int
}

var commandCases = []commandCase{
	{"explain", "yaml", "table", 1, 1, false, 10},
	{"explain", "yaml", "table", 500, 500, false, 10},
	{"explain", "json", "table", 500, 500, true, 10},
	{"explain", "json", "json", 500, 500, false, 10},
	{"explain", "yaml", "table", 5000, 500, false, 10},
	{"explain", "json", "table", 5000, 500, false, 10},
	{"explain", "json", "json", 5000, 500, true, 10},
	{"explain", "json", "table", 5000, 500, false, 1},
	{"explain", "json", "table", 5000, 500, true, 1},
	{"place", "yaml", "table", 1, 1, false, 10},
	{"place", "yaml", "table", 500, 500, false, 10},
	{"place", "json", "json", 500, 500, false, 10},
	{"place", "json", "table", 500, 500, true, 10},
	{"place", "yaml", "table", 5000, 5000, false, 10},
	{"place", "json", "json", 5000, 5000, false, 10},
	{"place", "json", "table", 5000, 5000, true, 10},
}

// BenchmarkCommand runs the kallot program, from its start to its exit, on what
// kubectl get prints for nodes of 8 GPUs with one or two running pods each.
func BenchmarkCommand(b *testing.B) {
	directory := b.TempDir()
	buildProgramOnce := sync.OnceValue(func() string {
		path := filepath.Join(directory, "kallot")
		output, err := exec.CommandContext(b.Context(), "go", "build", "-o", path, "../cmd/kallot").CombinedOutput()
		require.NoError(b, err, "%s", output)
		return path
	})
	claimsScenario := ruleScenarios[slices.IndexFunc(ruleScenarios, func(f ruleScenario) bool { return f.name == "claims" })]
	for _, c := range commandCases {
		name := fmt.Sprintf("command=%s/nodes=%d/pending=%d/replicas=%d/fit=%t/format=%s/output=%s", c.command, c.nodeCount, c.pendingObjectCount, c.replicasPerWorkload, !c.areAllPendingRejected, c.inputFormat, c.outputFormat)
		b.Run(name+"/impl=kallot", func(b *testing.B) {
			clusterPath, pendingPath := filepath.Join(directory, fmt.Sprint(c.nodeCount, ".", c.inputFormat)), filepath.Join(directory, "pending")
			if _, err := os.Stat(clusterPath); err != nil {
				require.NoError(b, os.WriteFile(clusterPath, encodeKubectlOutput(b, claimsScenario.newClusterObjects(b, c.nodeCount), c.inputFormat), 0o600))
			}
			require.NoError(b, os.WriteFile(pendingPath, encodeKubectlOutput(b, c.newPendingObjects(claimsScenario), c.inputFormat), 0o600))
			path := buildProgramOnce()
			var output bytes.Buffer
			var peakMiB float64
			for b.Loop() {
				output.Reset()
				cmd := exec.CommandContext(b.Context(), path, c.command, "-f", clusterPath, "-f", pendingPath, "-o", c.outputFormat)
				cmd.Stdout, cmd.Stderr = &output, &output
				peakMiB = max(peakMiB, runAndMeasurePeakMemory(b, cmd))
				// Under explain, the template for a whole node does not fit either.
				require.Equal(b, c.areAllPendingRejected || c.command == "explain", cmd.ProcessState.ExitCode() == 1, "%.2000s", &output)
			}
			b.ReportMetric(peakMiB, "peak-MiB")
			b.ReportMetric(float64(getFileSize(b, clusterPath)+getFileSize(b, pendingPath))/(1<<20), "input-MiB")
			require.Contains(b, output.String(), fmt.Sprint("pending-", c.pendingObjectCount-1))
		})
	}
}

func (c commandCase) newPendingObjects(scenario ruleScenario) (objects []runtime.Object) {
	if c.command == "place" {
		for _, pod := range scenario.newPods("pending", c.pendingObjectCount, c.replicasPerWorkload, map[bool]func(*corev1.Pod, int){false: scenario.configurePod, true: scenario.addWholeNodeRequest}[c.areAllPendingRejected]) {
			objects = append(objects, pod)
		}
		return objects
	}
	for i := range c.pendingObjectCount {
		workloadIndex := i / c.replicasPerWorkload
		memory := fmt.Sprintf(`device.capacity["gpu.nvidia.com"].memory.compareTo(quantity("%dMi")) >= 0`, 20480+workloadIndex)
		objects = append(objects, workload.Claim(fmt.Sprint("pending-", i), workload.Request("gpus", workload.GPUClass, map[bool]int{false: 1 + workloadIndex%4, true: 8}[c.areAllPendingRejected], memory)))
	}
	return objects
}

func getFileSize(b *testing.B, path string) int64 {
	info, err := os.Stat(path)
	require.NoError(b, err)
	return info.Size()
}

// runAndMeasurePeakMemory returns the program's peak resident memory in MiB, or 0 on systems other
// than Linux. The child's rusage is unsuitable, because it includes the parent's peak.
func runAndMeasurePeakMemory(b *testing.B, cmd *exec.Cmd) (peakMiB float64) {
	require.NoError(b, cmd.Start())
	done, path := make(chan error), fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)
	go func() { done <- cmd.Wait() }()
	for tick := time.Tick(5 * time.Millisecond); ; {
		select {
		case err := <-done:
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
				require.NoError(b, err, "%.2000s", cmd.Stdout)
			}
			return peakMiB
		case <-tick:
			status, _ := os.ReadFile(path)
			_, textAfterVmHWM, _ := bytes.Cut(status, []byte("VmHWM:"))
			var kibibytes float64
			if _, err := fmt.Sscan(string(textAfterVmHWM), &kibibytes); err == nil {
				peakMiB = kibibytes / 1024
			}
		}
	}
}
