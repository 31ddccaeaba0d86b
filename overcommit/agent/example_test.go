package agent_test

import (
	"fmt"
	"log"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/kallot/kallot/overcommit/agent"
)

func ExampleAddToScheme() {
	scheme := runtime.NewScheme()
	if err := agent.AddToScheme(scheme); err != nil {
		log.Fatal(err)
	}
	var report agent.CustomNodeResource
	_, _, err := serializer.NewCodecFactory(scheme).UniversalDeserializer().Decode([]byte(`
apiVersion: node.katalyst.kubewharf.io/v1alpha1
kind: CustomNodeResource
metadata:
  name: node-1
  annotations: {katalyst.kubewharf.io/guaranteed_cpus: "8"}
`), nil, &report)
	fmt.Println(report.Name, report.Annotations[agent.AnnotationGuaranteedCPUs], err)
	// Output: node-1 8 <nil>
}
