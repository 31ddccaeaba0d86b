package plugins_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
	"github.com/kallot/kallot/plugins"
)

// A scheduler's main function passes each name and factory to app.WithPlugin, of
// k8s.io/kubernetes/cmd/kube-scheduler/app.
func ExampleSet() {
	withPlugin := func(name string, _ plugins.PluginFactory) { fmt.Println(name) }

	set := plugins.NewSet(rules.NewRegistry(featuregate.Default()))
	for _, name := range plugins.Names() {
		withPlugin(name, set.Factory(name))
	}
	// Output:
	// ElasticQuota
	// NodeOvercommitment
	// LoadAwareScheduling
	// Reservation
	// NodeNUMAResource
	// DeviceShare
	// KallotPreemption
	// KallotTopology
	// Coscheduling
}

// One round of a scheduler that does not use the framework.
func ExampleNewConfigFactory() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	client := fake.NewClientset(
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker"}, Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{"pods": resource.MustParse("1")}}},
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "a"}, Spec: corev1.PodSpec{SchedulerName: "mine"}},
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "b", UID: "b"}, Spec: corev1.PodSpec{SchedulerName: "mine"}},
	)

	profile, err := rules.NewRegistry(featuregate.Default()).CompileProvider(placement.DefaultProvider)
	if err != nil {
		log.Panic(err)
	}
	informerFactory, podInformer := informers.NewSharedInformerFactory(client, 0), plugins.NewPodInformer(client, 0)
	factory, err := plugins.NewConfigFactory(plugins.ConfigFactoryOptions{
		SchedulerName: "mine", Profile: profile, Features: featuregate.Default(), Informers: informerFactory, Pods: podInformer,
	})
	if err != nil {
		log.Panic(err)
	}
	informerFactory.Start(ctx.Done())
	go podInformer.RunWithContext(ctx)

	outcome, err := factory.Schedule(ctx, placement.Options{})
	if err != nil {
		log.Panic(err)
	}
	for _, result := range outcome.Results {
		if result.Node != "" {
			fmt.Println("bind", result.Pod.Name, "to", result.Node) // and if that fails, factory.Forget(result.Pod)
		} else {
			fmt.Println(result.Pod.Name, "waits:", result.Refusal)
		}
	}
	// Output:
	// bind a to worker
	// b waits: 0/1 nodes fit: 1 Too many pods
}

func ExampleOvercommitter() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	overcommitter, err := plugins.NewOvercommitter(kubernetes.NewForConfigOrDie(config), dynamic.NewForConfigOrDie(config), overcommit.Args{})
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(overcommitter.Run(context.Background())) }()
	server := &http.Server{Addr: ":8443", Handler: overcommitter, ReadTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServeTLS("tls.crt", "tls.key"))
}
