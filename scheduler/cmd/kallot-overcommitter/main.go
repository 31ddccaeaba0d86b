// Command kallot-overcommitter applies NodeOvercommitConfigs: it annotates nodes, and
// serves the admission webhook that scales their status. Build it with -tags kube137. See
// docs/plugins.md.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
	_ "time/tzdata" // an image may have no zone database

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/plugins"
	"github.com/kallot/kallot/scheduler/internal/version"
)

type commandOptions struct {
	kubeconfig, listenAddress, certFile, keyFile string
	args                                         overcommit.Args
}

func main() {
	var options commandOptions
	flag.StringVar(&options.kubeconfig, "kubeconfig", "", "kubeconfig `file`; none inside a cluster")
	flag.StringVar(&options.listenAddress, "listen", "127.0.0.1:8443", "`address` of the webhook")
	flag.StringVar(&options.certFile, "cert", "", "certificate `file` of the webhook")
	flag.StringVar(&options.keyFile, "key", "", "key `file` of the webhook")
	flag.Func("max-cpu-ratio", "highest `ratio` that a config may set for cpu", newRatioParser(&options.args.MaxCPURatio))
	flag.Func("max-memory-ratio", "highest `ratio` that a config may set for memory", newRatioParser(&options.args.MaxMemoryRatio))
	flag.StringVar(&options.args.TimeZone, "time-zone", "", "time `zone` of cron schedules, such as Europe/Paris; none is UTC")
	printVersion := flag.Bool("version", false, "print the version and exit")
	flag.Parse()
	if *printVersion {
		fmt.Println(version.Format("kallot-overcommitter"))
		return
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runOvercommitter(ctx, options)
	interrupted := ctx.Err() != nil
	stop()
	if !interrupted {
		fmt.Fprintln(os.Stderr, "overcommitter:", err)
		os.Exit(1)
	}
}

func newRatioParser(destination **overcommit.Ratio) func(string) error {
	return func(text string) error {
		ratio, err := overcommit.ParseRatio(text)
		*destination = &ratio
		return err
	}
}

func runOvercommitter(ctx context.Context, options commandOptions) error {
	// The key pair is loaded for each connection, so that a renewed certificate takes
	// effect.
	loadCertificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(options.certFile, options.keyFile)
		return &pair, err
	}
	if _, err := loadCertificate(nil); err != nil {
		return fmt.Errorf("-cert and -key: %w", err)
	}
	config, err := clientcmd.BuildConfigFromFlags("", options.kubeconfig)
	if err != nil {
		return err
	}
	config.QPS, config.Burst = 50, 100 // a new ratio is one write for each node of its pool
	client, clientErr := kubernetes.NewForConfig(config)
	dynamicClient, dynamicClientErr := dynamic.NewForConfig(config)
	if err := errors.Join(clientErr, dynamicClientErr); err != nil {
		return err
	}
	overcommitter, err := plugins.NewOvercommitter(client, dynamicClient, options.args)
	if err != nil {
		return err
	}

	routes := http.NewServeMux()
	routes.Handle("POST /scale", overcommitter)
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !overcommitter.Ready() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Addr: options.listenAddress, Handler: routes, ReadTimeout: 10 * time.Second, TLSConfig: &tls.Config{GetCertificate: loadCertificate}}

	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error { return server.ListenAndServeTLS("", "") })
	group.Go(func() error { return overcommitter.Run(ctx) })
	return group.Wait()
}
