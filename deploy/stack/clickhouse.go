package stack

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
)

// ClickHouse is a server whose default user has no password.
type ClickHouse struct {
	*Server
}

// StartClickHouse starts the named server, installing and creating it if
// needed. It prefers a clickhouse on PATH.
func (s *Stack) StartClickHouse(ctx context.Context, name string) (*ClickHouse, error) {
	var server *Server
	var err error
	if program, lookErr := exec.LookPath("clickhouse"); lookErr == nil {
		server, err = s.createClickHouseServer(name, program)
	} else {
		server, err = s.createChdb(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	return startClickHouse(ctx, server)
}

func startClickHouse(ctx context.Context, server *Server) (*ClickHouse, error) {
	c := &ClickHouse{server}
	c.stopSignal = syscall.SIGTERM
	c.probe = probeHTTP(c.HTTPURL() + "/?query=SELECT+1")
	return c, c.Start(ctx)
}

// URL is the address of the native protocol.
func (c *ClickHouse) URL() string { return "clickhouse://" + c.Addr() }

// HTTPURL is the address of the HTTP interface.
func (c *ClickHouse) HTTPURL() string { return "http://" + address(c.folder.Ports[1]) }

const clickHouseConfig = `<clickhouse>
  <logger><console>1</console><level>information</level></logger>
  <listen_host>` + loopback + `</listen_host>
  <tcp_port>%d</tcp_port>
  <http_port>%d</http_port>
  <path>./data/</path>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <users><default><password/><profile>default</profile><quota>default</quota></default></users>
</clickhouse>
`

func (s *Stack) createClickHouseServer(name, program string) (*Server, error) {
	f, err := s.createOnce(name, "the clickhouse on PATH", 2, func(f folder) error {
		return writePublicFile(f.work("config.xml"), fmt.Sprintf(clickHouseConfig, f.Ports[0], f.Ports[1]))
	})
	return &Server{
		folder:       f,
		argv:         []string{program, "server", "--config-file=" + f.work("config.xml")},
		env:          []string{"CLICKHOUSE_WATCHDOG_ENABLE=0"},
		unprivileged: true,
	}, err
}

func (s *Stack) createChdb(ctx context.Context, name string) (*Server, error) {
	library, err := installChdb(ctx)
	if err != nil {
		return nil, err
	}
	f, err := s.createOnce(name, chdbSoftware, 2, func(folder) error { return nil })
	if err != nil {
		return nil, err
	}
	return chdbServer(f, library)
}

// chdbServer makes a server of clickhouse-local, which listens for as long as its query runs.
func chdbServer(f folder, library string, options ...string) (*Server, error) {
	argv, err := childCommand(chdbRole, library,
		"--path", f.work("data"), "--listen_host", loopback,
		"--tcp_port", strconv.Itoa(f.Ports[0]), "--http_port", strconv.Itoa(f.Ports[1]),
		"--query", `SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;
			SELECT sleep(1) FROM system.numbers SETTINGS max_block_size = 1 FORMAT Null`)
	return &Server{folder: f, argv: append(argv, options...)}, err
}
