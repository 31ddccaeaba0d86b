package testcluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

const (
	// waitTimeout is the timeout of every wait. It allows for a loaded machine, and is
	// well below the five minutes after which the scheduler retries a pod without an
	// event.
	waitTimeout = 2 * time.Minute

	// runSchedulerEnvVar is the environment variable that makes the test binary run the
	// scheduler.
	runSchedulerEnvVar = "KALLOT_TEST_SCHEDULER"
)

// sharedControlPlane is nil until the first call of New.
var sharedControlPlane *controlPlane

// RunTestsOrScheduler is the body of TestMain. It calls runScheduler instead of running the tests
// in a process that [Cluster.StartScheduler] has started.
func RunTestsOrScheduler(m *testing.M, runScheduler func() int) {
	if os.Getenv(runSchedulerEnvVar) != "" {
		os.Exit(runScheduler())
	}
	m.Run()
	if sharedControlPlane != nil {
		if err := sharedControlPlane.stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
}

// A Cluster is one test's client of a control plane. A method that fails ends the test.
type Cluster struct {
	// Config, Client and Dynamic act as an administrator, with no rate limit.
	Config  *rest.Config
	Client  kubernetes.Interface
	Dynamic dynamic.Interface

	t            testing.TB
	controlPlane *controlPlane
	mapper       *restmapper.DeferredDiscoveryRESTMapper

	mutex          sync.Mutex
	createdObjects []objectReference
}

// New returns a cluster that has the shipped CRDs and RBAC rules, and no nodes, pods or
// scheduler. When the test ends, it deletes the objects created through it, and all pods
// and claims. With -short it skips the test.
func New(t testing.TB) *Cluster {
	t.Helper()
	if sharedControlPlane == nil {
		sharedControlPlane = mustStartControlPlane(t)
		connectToControlPlane(t, sharedControlPlane).installManifests()
	}
	c := connectToControlPlane(t, sharedControlPlane)
	t.Cleanup(c.deleteTestObjects)
	return c
}

// NewWithDedicatedControlPlane is like [New], but starts a control plane for this test alone. That
// takes a few seconds, which is less than removing thousands of objects. apiserverFlags
// are added to the API server's flags.
func NewWithDedicatedControlPlane(t testing.TB, apiserverFlags ...string) *Cluster {
	t.Helper()
	c := NewWithoutManifests(t, apiserverFlags...)
	c.installManifests()
	return c
}

// NewWithoutManifests is like [NewWithDedicatedControlPlane], but installs no manifest.
func NewWithoutManifests(t testing.TB, apiserverFlags ...string) *Cluster {
	t.Helper()
	plane := mustStartControlPlane(t, apiserverFlags...)
	t.Cleanup(func() { require.NoError(t, plane.stop()) })
	return connectToControlPlane(t, plane)
}

func mustStartControlPlane(t testing.TB, apiserverFlags ...string) *controlPlane {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a control plane")
	}
	plane, err := startControlPlane(apiserverFlags)
	require.NoError(t, err)
	return plane
}

func connectToControlPlane(t testing.TB, plane *controlPlane) *Cluster {
	t.Helper()
	c := &Cluster{Config: rest.CopyConfig(plane.adminConfig), t: t, controlPlane: plane}
	c.Config.WarningHandler = rest.NoWarnings{} // Each PodGroup request has a deprecation warning.
	c.Client, c.Dynamic = kubernetes.NewForConfigOrDie(c.Config), dynamic.NewForConfigOrDie(c.Config)
	c.mapper = restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(c.Client.Discovery()))
	return c
}

// ForSubtest returns a client of the same control plane whose methods end t if they fail.
// When t ends, it deletes the objects created through it, and all pods and claims.
func (c *Cluster) ForSubtest(t testing.TB) *Cluster {
	t.Helper()
	subtest := connectToControlPlane(t, c.controlPlane)
	t.Cleanup(subtest.deleteTestObjects)
	return subtest
}

// GetModuleFilePath returns the path of a file of the scheduler module, relative to a test's
// working directory.
func GetModuleFilePath(relativePath string) string { return filepath.Join("..", relativePath) }

// installManifests creates the shipped CRDs and RBAC rules. It omits the admission
// policies, so that tests can write allocations as an administrator.
func (c *Cluster) installManifests() {
	c.t.Helper()
	c.CreateFromFiles("crds/*.yaml", "deploy/*rbac.yaml")
}

// GetKubeconfigPath returns the path of an administrator's kubeconfig file.
func (c *Cluster) GetKubeconfigPath() string { return c.controlPlane.getPath("admin.kubeconfig") }

// CreateToken returns a bearer token of a service account.
func (c *Cluster) CreateToken(namespace, serviceAccountName string) string {
	c.t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(7200))}}
	request, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(c.t.Context(), serviceAccountName, request, metav1.CreateOptions{})
	require.NoError(c.t, err)
	return request.Status.Token
}

// WaitUntil calls check until it returns nil, and fails the test with its last error after
// waitTimeout.
func (c *Cluster) WaitUntil(check func() error) {
	c.t.Helper()
	var lastErr error
	err := wait.PollUntilContextTimeout(context.Background(), 25*time.Millisecond, waitTimeout, true, func(context.Context) (bool, error) {
		lastErr = check()
		return lastErr == nil, nil
	})
	if err != nil {
		c.t.Fatalf("after %v: %v", waitTimeout, lastErr)
	}
}
