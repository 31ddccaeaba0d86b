//go:build !unix

package benchmarks

import (
	"testing"
	"time"
)

func getProcessCPUTime(b *testing.B) time.Duration {
	b.Skip("CPU time is measured only on Unix")
	return 0
}
