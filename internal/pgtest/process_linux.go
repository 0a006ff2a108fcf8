package pgtest

import (
	"os/exec"
	"syscall"
)

// dieWithParent covers a test binary that times out, and so runs no cleanups.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
