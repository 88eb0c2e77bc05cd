// What only Linux can do with processes and pipes, and what its kernel holds a
// worker to: a short list of system calls, and its memory.

package main

import (
	"bytes"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"unsafe"
)

// childAttributes also ends the child if jsmcp is killed. The signal follows
// the creating thread, which lasts, as no goroutine of ours ends while locked to its thread.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// reserveThreads makes the threads that we will need before children can use up
// ulimit -u or TasksMax. Go keeps an idle thread for good, and aborts if it cannot make one.
var reserveThreads = sync.OnceFunc(func() {
	limit := taskLimit()
	if limit/32 < runtime.GOMAXPROCS(0) {
		runtime.GOMAXPROCS(max(1, limit/32))
	}
	var locked, ended sync.WaitGroup
	threads := runtime.GOMAXPROCS(0) + min(8, limit/6) // Some are in system calls.
	locked.Add(threads)
	for range threads {
		ended.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	ended.Wait()
})

// taskLimit is the lower of ulimit -u and our cgroup's bound.
func taskLimit() int {
	const rlimitNproc, plenty = 6, 1 << 20
	own, ofGroup := syscall.Rlimit{Cur: plenty}, plenty
	syscall.Getrlimit(rlimitNproc, &own)
	groups, _ := os.ReadFile("/proc/self/cgroup")
	_, group, _ := bytes.Cut(groups, []byte("0::"))
	text, _ := os.ReadFile("/sys/fs/cgroup" + string(bytes.TrimSpace(group)) + "/pids.max")
	fmt.Sscan(string(text), &ofGroup)
	return min(int(min(own.Cur, plenty)), ofGroup)
}

// awaitExit returns when a child can be reaped. Unlike cmd.Wait, it holds no thread.
func awaitExit(pid int) {
	const byPID = 1
	someExit := make(chan os.Signal, 1)
	signal.Notify(someExit, syscall.SIGCHLD)
	defer signal.Stop(someExit)
	for ; ; <-someExit {
		var info [16]uint64 // a siginfo_t, whose start stays zero while the child runs
		_, _, errno := syscall.RawSyscall6(syscall.SYS_WAITID, byPID, uintptr(pid), uintptr(unsafe.Pointer(&info)), syscall.WEXITED|syscall.WNOHANG|syscall.WNOWAIT, 0, 0)
		if errno != 0 || info[0] != 0 {
			return
		}
	}
}

// ownExecutable names this very binary, even after an upgrade replaced its file.
func ownExecutable() (string, error) { return "/proc/self/exe", nil }

// searching keeps the searches of /proc to one thread.
var searching sync.Mutex

// markedProcesses finds the live processes that have mark in their environment.
func markedProcesses(mark string) (pids []int, searched bool) {
	if mark == "" {
		return nil, false
	}
	searching.Lock()
	defer searching.Unlock()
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

// unreadInput is how much waits on the stdin of a child, or else of a
// descendant, to which a wrapper may have passed it on.
func unreadInput(stdin *os.File, mark string) int {
	most := unreadBytes(stdin)
	if most > 0 {
		return most
	}
	pids, _ := markedProcesses(mark)
	for _, pid := range pids {
		path := "/proc/" + strconv.Itoa(pid) + "/fd/0"
		if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
			pipe, _ := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
			most = max(most, unreadBytes(pipe))
			pipe.Close()
		}
	}
	return most
}

func unreadBytes(pipe *os.File) int {
	var unread int32
	if raw, err := pipe.SyscallConn(); err == nil {
		raw.Control(func(fd uintptr) {
			syscall.Syscall(syscall.SYS_IOCTL, fd, syscall.TIOCINQ, uintptr(unsafe.Pointer(&unread)))
		})
	}
	return int(unread)
}

// An architecture has its AUDIT_ARCH value, and the numbers that package syscall lacks.
type architecture struct{ audit, seccomp, getrandom, rseq uint32 }

var architectures = map[string]architecture{
	"amd64": {audit: 0xc000003e, seccomp: 317, getrandom: 318, rseq: 334},
	"arm64": {audit: 0xc00000b7, seccomp: 277, getrandom: 278, rseq: 293},
}

// An allowedCall is a system call whose first argument, under the mask, has this value.
type allowedCall struct{ number, mask, value uint32 }

// allowedCalls are what Go's runtime needs, and the C library in a build with cgo.
func allowedCalls(arch architecture) []allowedCall {
	calls := []allowedCall{
		{syscall.SYS_CLONE, syscall.CLONE_THREAD, syscall.CLONE_THREAD}, // a thread, never a process
		{syscall.SYS_TGKILL, ^uint32(0), uint32(os.Getpid())},           // a signal to its own threads
		{syscall.SYS_PRLIMIT64, ^uint32(0), 0},                          // its own limits
	}
	for _, number := range []uint32{
		syscall.SYS_READ, syscall.SYS_WRITE, arch.getrandom,
		syscall.SYS_MMAP, syscall.SYS_MUNMAP, syscall.SYS_MPROTECT, syscall.SYS_MADVISE, syscall.SYS_BRK,
		syscall.SYS_FUTEX, syscall.SYS_SCHED_YIELD, syscall.SYS_SCHED_GETAFFINITY, syscall.SYS_SET_ROBUST_LIST, arch.rseq,
		syscall.SYS_NANOSLEEP, syscall.SYS_CLOCK_NANOSLEEP, syscall.SYS_CLOCK_GETTIME, syscall.SYS_RESTART_SYSCALL,
		syscall.SYS_EPOLL_CREATE1, syscall.SYS_EPOLL_CTL, syscall.SYS_EPOLL_PWAIT, syscall.SYS_EVENTFD2, // for timers
		syscall.SYS_RT_SIGACTION, syscall.SYS_RT_SIGPROCMASK, syscall.SYS_RT_SIGRETURN, syscall.SYS_SIGALTSTACK,
		syscall.SYS_GETPID, syscall.SYS_GETTID, syscall.SYS_EXIT, syscall.SYS_EXIT_GROUP,
	} {
		calls = append(calls, allowedCall{number: number})
	}
	return calls
}

// seccompFilter is a BPF program that fails any other call. The error is
// ENOSYS, as only that makes the C library go from clone3 back to clone.
func seccompFilter(arch architecture) []syscall.SockFilter {
	const numberAt, architectureAt, firstArgumentAt = 0, 4, 16 // in struct seccomp_data
	load := func(offset uint32) syscall.SockFilter {
		return syscall.SockFilter{Code: syscall.BPF_LD | syscall.BPF_W | syscall.BPF_ABS, K: offset}
	}
	skipUnless := func(value uint32, count uint8) syscall.SockFilter {
		return syscall.SockFilter{Code: syscall.BPF_JMP | syscall.BPF_JEQ | syscall.BPF_K, K: value, Jf: count}
	}
	allow := syscall.SockFilter{Code: syscall.BPF_RET, K: 0x7fff0000}
	refuse := syscall.SockFilter{Code: syscall.BPF_RET, K: 0x00050000 | uint32(syscall.ENOSYS)}

	var rules []syscall.SockFilter
	for _, call := range allowedCalls(arch) {
		if call.mask == 0 {
			rules = append(rules, skipUnless(call.number, 1), allow)
			continue
		}
		mask := syscall.SockFilter{Code: syscall.BPF_ALU | syscall.BPF_AND | syscall.BPF_K, K: call.mask}
		rules = append(rules, skipUnless(call.number, 5), load(firstArgumentAt), mask, skipUnless(call.value, 1), allow, refuse)
	}
	// Under another architecture, as with int 0x80, the same numbers mean other calls.
	opening := []syscall.SockFilter{load(architectureAt), skipUnless(arch.audit, uint8(1+len(rules))), load(numberAt)}
	return append(append(opening, rules...), refuse)
}

// confine puts every thread under the filter, for good.
func confine() error {
	const setNoNewPrivileges, setFilter, onAllThreads = 38, 1, 1
	arch, known := architectures[runtime.GOARCH]
	if !known {
		return fmt.Errorf("there is no seccomp filter for %s", runtime.GOARCH)
	}
	filter := seccompFilter(arch)
	program := syscall.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread() // The second call needs the first on its own thread.
	defer runtime.UnlockOSThread()
	syscall.RawSyscall6(syscall.SYS_PRCTL, setNoNewPrivileges, 1, 0, 0, 0, 0) // If it fails, the next says so.
	thread, _, errno := syscall.RawSyscall(uintptr(arch.seccomp), setFilter, onAllThreads, uintptr(unsafe.Pointer(&program)))
	switch {
	case errno != 0:
		return fmt.Errorf("the kernel refused the seccomp filter: %w", errno)
	case thread != 0:
		return fmt.Errorf("the kernel refused the seccomp filter for thread %d", thread)
	}
	return nil
}

// limitDataSegment is best effort: it fails under a lower hard limit, which then serves.
func limitDataSegment(size uint64) {
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return // The race detector maps too much.
	}
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_DATA, &limit) == nil {
		limit.Cur = size
		syscall.Setrlimit(syscall.RLIMIT_DATA, &limit)
	}
}
