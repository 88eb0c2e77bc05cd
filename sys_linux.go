// What only Linux can do with processes and pipes.

package main

import (
	"bytes"
	"os"
	"strconv"
	"syscall"
	"unsafe"
)

// childAttributes also ends the child if jsmcp is killed. The signal follows
// the creating thread, which lasts, as no goroutine of ours locks its thread.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// ownExecutable names this very binary, even after an upgrade replaced its file.
func ownExecutable() (string, error) { return "/proc/self/exe", nil }

// markedProcesses finds the live processes that have mark in their environment.
func markedProcesses(mark string) (pids []int, searched bool) {
	if mark == "" {
		return nil, false
	}
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if environment, _ := os.ReadFile("/proc/" + entry.Name() + "/environ"); bytes.Contains(environment, []byte(mark)) {
				pids = append(pids, pid)
			}
		}
	}
	return pids, err == nil
}

// unreadBytes is how much of what we wrote to a pipe is still in it.
func unreadBytes(pipe *os.File) int {
	var unread int32
	if raw, err := pipe.SyscallConn(); err == nil {
		raw.Control(func(fd uintptr) {
			syscall.Syscall(syscall.SYS_IOCTL, fd, syscall.TIOCINQ, uintptr(unsafe.Pointer(&unread)))
		})
	}
	return int(unread)
}
