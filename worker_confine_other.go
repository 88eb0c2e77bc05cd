//go:build !linux

// Only Linux has seccomp, and counts mapped memory against RLIMIT_DATA.

package main

import "errors"

func confine() error { return errors.New("only Linux has seccomp") }

func limitDataSegment(uint64) {}
