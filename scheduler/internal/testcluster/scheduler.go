package testcluster

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"sigs.k8s.io/yaml"
)

// A SchedulerOption changes the shipped configuration, in which leader election has been
// turned off so that a restart does not wait for a lease.
type SchedulerOption func(*configv1.KubeSchedulerConfiguration)

// WithUpstreamDefaultProfile replaces the profile with kube-scheduler's default profile.
func WithUpstreamDefaultProfile(config *configv1.KubeSchedulerConfiguration) {
	config.Profiles = []configv1.KubeSchedulerProfile{{SchedulerName: new(SchedulerName)}}
}

// WithPluginArgs replaces the arguments of plugin with argsYAML.
func WithPluginArgs(plugin, argsYAML string) SchedulerOption {
	return func(config *configv1.KubeSchedulerConfiguration) {
		raw, err := yaml.YAMLToJSON([]byte(argsYAML))
		if err != nil {
			panic(err)
		}
		profile := &config.Profiles[0]
		profile.PluginConfig = slices.DeleteFunc(profile.PluginConfig, func(p configv1.PluginConfig) bool { return p.Name == plugin })
		profile.PluginConfig = append(profile.PluginConfig, configv1.PluginConfig{Name: plugin, Args: runtime.RawExtension{Raw: raw}})
	}
}

// A Scheduler is a scheduler process that runs under the shipped service account, unless
// StartDefaultScheduler has started it. It is killed when the test ends. The test fails if the log
// shows a crash, a data race or a forbidden request.
type Scheduler struct {
	// ReadinessPath is the path and query that Start waits for.
	ReadinessPath string

	cluster            *Cluster
	dir                string
	process            *serverProcess
	endpointRESTConfig *rest.Config
}

// StartScheduler is [Cluster.NewScheduler] and [Scheduler.Start].
func (c *Cluster) StartScheduler(options ...SchedulerOption) *Scheduler {
	c.t.Helper()
	s := c.NewScheduler(options...)
	s.Start()
	return s
}

// NewScheduler returns a scheduler that is not running yet.
func (c *Cluster) NewScheduler(options ...SchedulerOption) *Scheduler {
	c.t.Helper()
	text, err := os.ReadFile(GetModuleFilePath("config.yaml"))
	require.NoError(c.t, err)
	var config configv1.KubeSchedulerConfiguration
	require.NoError(c.t, yaml.UnmarshalStrict(text, &config))
	return c.newSchedulerWithToken(c.CreateToken("kube-system", "kallot-scheduler"), &config, options...)
}

// StartDefaultScheduler starts kube-scheduler with its default configuration, as the user
// system:kube-scheduler. That configuration constructs none of kallot's plugins.
func (c *Cluster) StartDefaultScheduler() *Scheduler {
	c.t.Helper()
	config := new(configv1.KubeSchedulerConfiguration)
	config.SetGroupVersionKind(configv1.SchemeGroupVersion.WithKind("KubeSchedulerConfiguration"))
	s := c.newSchedulerWithToken(c.controlPlane.defaultSchedulerToken, config)
	s.Start()
	return s
}

func (c *Cluster) newSchedulerWithToken(token string, config *configv1.KubeSchedulerConfiguration, options ...SchedulerOption) *Scheduler {
	c.t.Helper()
	s := &Scheduler{ReadinessPath: "/readyz", cluster: c, dir: c.t.TempDir()}
	require.NoError(c.t, c.controlPlane.writeKubeconfig(s.getPath("kubeconfig"), token))
	config.ClientConnection.Kubeconfig, config.LeaderElection.LeaderElect = s.getPath("kubeconfig"), new(false)
	for _, option := range options {
		option(config)
	}
	text, err := yaml.Marshal(config)
	require.NoError(c.t, err)
	require.NoError(c.t, os.WriteFile(s.getPath("config.yaml"), text, 0o600))

	c.t.Cleanup(func() {
		s.Kill()
		if c.t.Failed() && s.process != nil {
			c.t.Logf("the end of the scheduler's log:\n%s", s.process.readLogTail())
		}
	})
	return s
}

func (s *Scheduler) getPath(name string) string { return filepath.Join(s.dir, name) }

// Start starts the scheduler, with more flags if any are given, and waits until
// it is ready. It may be called again after [Scheduler.Kill].
func (s *Scheduler) Start(flags ...string) {
	s.cluster.t.Helper()
	require.NoError(s.cluster.t, s.TryStart(flags...))
}

// TryStart is like [Scheduler.Start], but returns an error with the end of the log if the
// scheduler does not become ready.
func (s *Scheduler) TryStart(flags ...string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	ports, err := findFreePorts(1)
	if err != nil {
		return err
	}
	flags = slices.Concat(flags, s.cluster.controlPlane.getServingFlags(ports[0]), []string{
		"--config", s.getPath("config.yaml"), "--authentication-kubeconfig", s.getPath("kubeconfig"), "--authorization-kubeconfig", s.getPath("kubeconfig"),
	})
	s.process, err = startProcess(s.getPath("log"), []string{runSchedulerEnvVar + "=1"}, program, flags...)
	if err != nil {
		return err
	}
	s.endpointRESTConfig = rest.CopyConfig(s.cluster.Config)
	s.endpointRESTConfig.Host = "https://" + loopbackAddress + ":" + ports[0]
	return s.process.waitUntilReady(s.endpointRESTConfig, s.ReadinessPath)
}

// failureLogPattern matches the log output of a crash, a data race or a missing RBAC rule.
var failureLogPattern = regexp.MustCompile(`(?ms)^(panic: |fatal error: |WARNING: DATA RACE).*|[^\n]*(Observed a panic|is forbidden: User)[^\n]*`)

// Kill sends SIGKILL to the process, which simulates a crash.
func (s *Scheduler) Kill() {
	s.cluster.t.Helper()
	if s.process == nil {
		return
	}
	s.process.kill()
	if found := failureLogPattern.FindString(s.ReadLog()); found != "" {
		s.cluster.t.Errorf("the scheduler logged: %.6000s", found)
	}
}

// ReadLog returns the scheduler's output since it was last started.
func (s *Scheduler) ReadLog() string { return s.process.readLog() }

// FetchResponseBody returns the scheduler's response body for path, such as /metrics.
func (s *Scheduler) FetchResponseBody(path string) []byte {
	s.cluster.t.Helper()
	body, err := fetchResponseBody(s.cluster.t.Context(), s.endpointRESTConfig, path)
	require.NoError(s.cluster.t, err)
	return body
}
