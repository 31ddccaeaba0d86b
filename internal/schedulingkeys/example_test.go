package schedulingkeys_test

import (
	"fmt"

	"github.com/kallot/kallot/internal/schedulingkeys"
)

func ExampleAppendUnsupportedKeyPaths() {
	labels := map[string]string{"app": "train", "kai.scheduler/queue": "research"}
	annotations := map[string]string{"gang.scheduling.koordinator.sh/name": "job"}
	fmt.Println(schedulingkeys.AppendUnsupportedKeyPaths(nil, labels, annotations))
	// Output: [metadata.labels[kai.scheduler/queue]]
}
