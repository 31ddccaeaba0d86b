package testcluster

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

// A controlPlane is the servers of one cluster, and their files.
type controlPlane struct {
	dir                   string
	adminConfig           *rest.Config
	processes             []*serverProcess
	defaultSchedulerToken string // of the user system:kube-scheduler
}

type programPaths struct{ etcd, apiserver, controllerManager string }

var buildPrograms = sync.OnceValues(func() (p programPaths, err error) {
	var errs [3]error
	p.etcd, errs[0] = buildTool("go.etcd.io/etcd/server/v3")
	p.apiserver, errs[1] = buildTool("k8s.io/kubernetes/cmd/kube-apiserver")
	p.controllerManager, errs[2] = buildTool("k8s.io/kubernetes/cmd/kube-controller-manager")
	return p, errors.Join(errs[:]...)
})

func startControlPlane(apiserverFlags []string) (*controlPlane, error) {
	programs, err := buildPrograms()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "kallot-cluster-")
	if err != nil {
		return nil, err
	}
	cp := &controlPlane{dir: dir}
	if err := cp.start(programs, apiserverFlags); err != nil {
		return nil, errors.Join(err, cp.stop())
	}
	return cp, nil
}

func (cp *controlPlane) start(programs programPaths, apiserverFlags []string) error {
	ports, err := findFreePorts(3)
	if err != nil {
		return err
	}
	if err := cp.writeCredentials("https://" + loopbackAddress + ":" + ports[2]); err != nil {
		return err
	}
	etcdClientURL, etcdPeerURL := "http://"+loopbackAddress+":"+ports[0], "http://"+loopbackAddress+":"+ports[1]
	if err := cp.startServer(programs.etcd, "--data-dir", cp.getPath("etcd"), "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls", etcdClientURL, "--advertise-client-urls", etcdClientURL,
		"--listen-peer-urls", etcdPeerURL, "--initial-advertise-peer-urls", etcdPeerURL, "--initial-cluster", "default="+etcdPeerURL,
	); err != nil {
		return err
	}
	if err := cp.startServer(programs.apiserver, append(slices.Concat(cp.getServingFlags(ports[2]), apiserverFlags),
		"--etcd-servers", etcdClientURL, "--advertise-address", loopbackAddress, "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.0.0.0/24", "--authorization-mode=RBAC", "--token-auth-file", cp.getPath("tokens.csv"),
		"--service-account-issuer=test", "--service-account-key-file", cp.getPath("tls.key"), "--service-account-signing-key-file", cp.getPath("tls.key"),
		// The scheduler logs errors until the API server publishes these certificate
		// authorities.
		"--client-ca-file", cp.getPath("tls.crt"), "--requestheader-client-ca-file", cp.getPath("tls.crt"), "--requestheader-allowed-names=nobody",
		// These admission plugins depend on controllers that do not run here.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
	)...); err != nil {
		return err
	}
	if err := cp.processes[len(cp.processes)-1].waitUntilReady(cp.adminConfig, "/readyz"); err != nil {
		return err
	}
	return cp.startServer(programs.controllerManager, "--kubeconfig", cp.getPath("admin.kubeconfig"), "--controllers=resourceclaim-controller",
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000", "--flex-volume-plugin-dir", cp.getPath("volumes"))
}

func (cp *controlPlane) startServer(program string, args ...string) error {
	p, err := startProcess(cp.getPath(filepath.Base(program)+".log"), nil, program, args...)
	if err == nil {
		cp.processes = append(cp.processes, p)
	}
	return err
}

func (cp *controlPlane) stop() error {
	for _, p := range slices.Backward(cp.processes) {
		p.kill()
	}
	return os.RemoveAll(cp.dir)
}

func (cp *controlPlane) getPath(name string) string { return filepath.Join(cp.dir, name) }

func (cp *controlPlane) getServingFlags(port string) []string {
	return []string{"--bind-address", loopbackAddress, "--secure-port", port, "--tls-cert-file", cp.getPath("tls.crt"), "--tls-private-key-file", cp.getPath("tls.key")}
}

// writeCredentials generates the users' tokens, and one key that serves TLS for every
// server and signs tokens.
func (cp *controlPlane) writeCredentials(apiserverURL string) error {
	certificate, key, err := cert.GenerateSelfSignedCertKey(loopbackAddress, nil, nil)
	if err != nil {
		return err
	}
	cp.adminConfig = &rest.Config{
		Host: apiserverURL, BearerToken: rand.Text(), QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
		ContentConfig:   rest.ContentConfig{ContentType: runtime.ContentTypeJSON},
	}
	cp.defaultSchedulerToken = rand.Text()
	tokens := cp.adminConfig.BearerToken + ",admin,admin,system:masters\n" + cp.defaultSchedulerToken + ",system:kube-scheduler,kube-scheduler\n"
	return errors.Join(
		os.WriteFile(cp.getPath("tls.crt"), certificate, 0o600),
		os.WriteFile(cp.getPath("tls.key"), key, 0o600),
		os.WriteFile(cp.getPath("tokens.csv"), []byte(tokens), 0o600),
		cp.writeKubeconfig(cp.getPath("admin.kubeconfig"), cp.adminConfig.BearerToken),
	)
}

func (cp *controlPlane) writeKubeconfig(path, token string) error {
	const name = "test"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: cp.adminConfig.Host, CertificateAuthorityData: cp.adminConfig.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}
