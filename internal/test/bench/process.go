package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

func residentMiB(pid int) float64 { return procField(pid, "status", "VmRSS") / 1024 }

// mappedMiB is the resident part of programs and other files, which the kernel
// can take back at any time.
func mappedMiB(pid int) float64 { return procField(pid, "status", "RssFile") / 1024 }

func cpuTime(pid int) time.Duration {
	// The kernel's name for the clock that counts a process's time on a core.
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &used); err != nil {
		panic(err)
	}
	return time.Duration(used.Nano())
}

// procField panics if the field is missing, since zero would meet every target.
func procField(pid int, file, name string) float64 {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + `\s*:\s*([\d.]+)`).FindSubmatch(data)
	if match == nil {
		panic(fmt.Sprintf("/proc/%d/%s has no %s", pid, file, name))
	}
	value, _ := strconv.ParseFloat(string(match[1]), 64)
	return value
}
