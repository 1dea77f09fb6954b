package stack

import (
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
)

const loopback = "127.0.0.1"

// Ports come from below the ephemeral range, so that no outgoing connection
// takes one while its server is stopped.
const (
	firstPort = 20000
	portCount = 10000
)

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

// reservePorts picks free ports, and locks a file for each so that no other
// stack picks them while this process lives.
func reservePorts(count int) ([]int, error) {
	dir, err := cacheFolder("ports")
	if err != nil {
		return nil, err
	}
	var ports []int
	for _, offset := range rand.Perm(portCount) {
		port := firstPort + offset
		path := filepath.Join(dir, strconv.Itoa(port))
		if err := os.WriteFile(path, nil, 0o644); err != nil {
			return nil, err
		}
		if lockUntilExit(path) == nil && portIsFree(port) {
			ports = append(ports, port)
		}
		if len(ports) == count {
			return ports, nil
		}
	}
	return nil, errors.New("no free port on loopback")
}

func portIsFree(port int) bool {
	listener, err := net.Listen("tcp", address(port))
	return err == nil && listener.Close() == nil
}
