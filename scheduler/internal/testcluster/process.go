package testcluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const loopbackAddress = "127.0.0.1"

// A serverProcess is a server whose output goes to a file.
type serverProcess struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

func startProcess(logPath string, env []string, program string, args ...string) (*serverProcess, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &serverProcess{cmd: exec.Command(program, args...), logPath: logPath, exited: make(chan struct{})}
	// Remove KUBE* variables, so that the process cannot find the user's cluster or one
	// that hosts the tests.
	p.cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "KUBE") }), env...)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	killOnParentExit(p.cmd)
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // The log has the cause of the exit.
		close(p.exited)
	}()
	return p, nil
}

func (p *serverProcess) kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.exited
}

func (p *serverProcess) isRunning() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *serverProcess) readLog() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (p *serverProcess) readLogTail() string {
	lines := strings.SplitAfter(p.readLog(), "\n")
	return strings.Join(lines[max(0, len(lines)-40):], "")
}

// waitUntilReady waits until the process, which config points to, responds to readinessPath with a success.
func (p *serverProcess) waitUntilReady(config *rest.Config, readinessPath string) error {
	var lastErr error
	err := wait.PollUntilContextTimeout(context.Background(), 10*time.Millisecond, waitTimeout, true, func(ctx context.Context) (bool, error) {
		if !p.isRunning() {
			return false, errors.New("the process has exited")
		}
		_, lastErr = fetchResponseBody(ctx, config, readinessPath)
		return lastErr == nil, nil
	})
	if err != nil {
		return fmt.Errorf("%s is not ready: %w\n%s", p.cmd.Path, errors.Join(err, lastErr), p.readLogTail())
	}
	return nil
}

func fetchResponseBody(ctx context.Context, config *rest.Config, path string) ([]byte, error) {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client.RESTClient().Get().RequestURI(path).SetHeader("Accept", "text/plain").MaxRetries(0).DoRaw(ctx)
}

// findFreePorts returns n distinct ports that were unused during the call.
func findFreePorts(n int) (ports []string, err error) {
	for range n {
		listener, listenErr := net.Listen("tcp", loopbackAddress+":0")
		if listenErr != nil {
			return nil, listenErr
		}
		defer func() { err = errors.Join(err, listener.Close()) }()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

// buildTool builds a tool of go.mod, unless it is in the build cache, and returns its
// path.
func buildTool(pkg string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", "tool", "-n", pkg)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", pkg, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
