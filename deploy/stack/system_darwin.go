package stack

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	utf8Locale   = "en_US.UTF-8"
	chdbPlatform = "darwin-%s"
)

func inspectProcess(pid int) (processStatus, bool) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return processStatus{}, false
	}
	return statusOf(info)
}

func listProcesses() []processStatus {
	infos, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	var all []processStatus
	for i := range infos {
		if status, ok := statusOf(&infos[i]); ok {
			all = append(all, status)
		}
	}
	return all
}

func statusOf(info *unix.KinfoProc) (processStatus, bool) {
	const stopped, zombie = 4, 5 // SSTOP and SZOMB of sys/proc.h
	return processStatus{
		process: process{PID: int(info.Proc.P_pid), Started: fmt.Sprint(info.Proc.P_starttime.Nano())},
		parent:  int(info.Eproc.Ppid),
		stopped: info.Proc.P_stat == stopped,
	}, info.Proc.P_stat != zombie
}
