// A full disk, as a process meets it when its files may not grow.

package main

import (
	"net/http"
	"syscall"
	"testing"
	"unsafe"
)

func TestALoginOutlastsAFullDisk(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"full until exit", "fills, then a call", "fills, then exit"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			s := newGuardedSite(t)
			h := s.user(nil)
			host := h.connect()
			host.wantSiteWorks()
			var usual syscall.Rlimit
			syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual)
			limitFiles := func(size uint64) {
				limit := &syscall.Rlimit{Cur: size, Max: usual.Max}
				if _, _, err := syscall.Syscall6(syscall.SYS_PRLIMIT64, uintptr(host.cmd.Process.Pid), syscall.RLIMIT_FSIZE, uintptr(unsafe.Pointer(limit)), 0, 0, 0); err != 0 {
					t.Error(err)
				}
			}
			s.expireTokens()
			if when == "full until exit" {
				limitFiles(0)
				wantContains(t, host.failure(echoAtSite), "room on its disk")
			} else {
				s.set(func() {
					s.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
						if r.URL.Path == "/token" {
							limitFiles(0)
						}
						return false
					}
				})
				host.wantSiteWorks()
				s.set(func() { s.intercept = nil })
				limitFiles(usual.Cur)
			}
			if when == "fills, then a call" {
				host.wantSiteWorks()
				host.cmd.Process.Kill()
			}
			host.stop()
			s.expireTokens()
			h.connect().wantSiteWorks()
		})
	}
}
