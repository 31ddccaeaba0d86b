package testcluster

import (
	"os/exec"
	"syscall"
)

// killOnParentExit prevents orphaned servers after a test panics or times out.
func killOnParentExit(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
