//go:build unix && !linux

// What stands in for proc_linux.go on macOS and the BSDs.

package main

import (
	"os"
	"syscall"
)

func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func ownExecutable() (string, error) { return os.Executable() }

func markedProcesses(string) (pids []int, searched bool) { return nil, false }

func unreadBytes(*os.File) int { return 0 }
