//go:build !linux

package testcluster

import "os/exec"

// killOnParentExit does nothing, since only Linux has a parent-death signal.
func killOnParentExit(*exec.Cmd) {}
