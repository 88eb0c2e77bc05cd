// What only Linux can do with processes and pipes.

package main

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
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

// unmapCode lets go of the code that has run so far, most of which only ran at
// the start. The kernel maps a page in again when it is needed.
func unmapCode() {
	mappings, _ := os.ReadFile("/proc/self/maps")
	for line := range bytes.Lines(mappings) {
		var start, end uintptr
		if _, err := fmt.Sscanf(string(line), "%x-%x r-xp", &start, &end); err == nil {
			syscall.Syscall(syscall.SYS_MADVISE, start, end-start, syscall.MADV_DONTNEED)
			return
		}
	}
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

// useOneThread suits a process that only relays, as its scripts run elsewhere.
// With more, each hand-off between goroutines wakes a thread, which costs more than the work.
func useOneThread() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
}

// ownStdio has pipes and sockets polled, as a read that blocks would hold up the
// one thread. Other processes share their mode, so restore sets it back.
func ownStdio() (in, out io.ReadWriter, restore func()) {
	var copies []*os.File
	var changed []int
	polled := func(file *os.File, fd int) io.ReadWriter {
		if info, err := file.Stat(); err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
			return file
		}
		flags, _, _ := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_GETFL, 0)
		copied, _, failure := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_DUPFD_CLOEXEC, 0)
		if failure != 0 || syscall.SetNonblock(fd, true) != nil {
			return file
		}
		if flags&syscall.O_NONBLOCK == 0 {
			changed = append(changed, fd)
		}
		copies = append(copies, os.NewFile(copied, file.Name()))
		return quickPipe(copies[len(copies)-1])
	}
	return polled(os.Stdin, syscall.Stdin), polled(os.Stdout, syscall.Stdout), func() {
		closeFiles(copies...) // First, or a last read could block.
		for _, fd := range changed {
			syscall.SetNonblock(fd, false)
		}
	}
}

// A rawPipe never blocks in the kernel, so the scheduler need not hear of its
// system calls. Telling it would wake its monitor thread for each message.
type rawPipe struct{ conn syscall.RawConn }

// quickPipe takes a file in non-blocking mode.
func quickPipe(file *os.File) io.ReadWriter {
	conn, _ := file.SyscallConn()
	return rawPipe{conn}
}

func transfer(trap uintptr, await func(func(fd uintptr) bool) error, data []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	err := await(func(fd uintptr) (done bool) {
		n, _, errno = syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)))
		return errno != syscall.EAGAIN
	})
	if err != nil {
		return 0, err
	} else if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func (p rawPipe) Read(into []byte) (int, error) {
	n, err := transfer(syscall.SYS_READ, p.conn.Read, into)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (p rawPipe) Write(text []byte) (written int, err error) {
	for n := 0; written < len(text) && err == nil; written += n {
		n, err = transfer(syscall.SYS_WRITE, p.conn.Write, text[written:])
	}
	return written, err
}
