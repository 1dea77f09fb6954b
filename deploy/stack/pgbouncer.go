package stack

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"
)

// StartPgBouncer puts a pooler in front of the server, for one role. Settings are added to its [pgbouncer] section.
func (p *Postgres) StartPgBouncer(
	ctx context.Context, name, role, password string, settings map[string]string,
) (*Server, error) {
	program, err := findTool("PgBouncer (apt install pgbouncer, or brew install pgbouncer)", "pgbouncer",
		"/usr/sbin/pgbouncer")
	if err != nil {
		return nil, err
	}
	f, err := p.stack.createOnce(name, "the pgbouncer on PATH", 1, func(f folder) error {
		ini := fmt.Sprintf("[databases]\n* = host=%s port=%d\n[pgbouncer]\n", loopback, p.folder.Ports[0])
		for name, value := range overlay(map[string]string{
			"listen_addr": loopback, "listen_port": strconv.Itoa(f.Ports[0]), "unix_socket_dir": "",
			"auth_type": "scram-sha-256", "auth_file": "users.txt",
		}, settings) {
			ini += name + " = " + value + "\n"
		}
		return errors.Join(writePublicFile(f.work("pgbouncer.ini"), ini),
			writePublicFile(f.work("users.txt"), fmt.Sprintf("%q %q\n", role, password)))
	})
	if err != nil {
		return nil, err
	}
	server := &Server{
		folder: f, argv: []string{program, "pgbouncer.ini"}, unprivileged: true, stopSignal: syscall.SIGTERM,
	}
	server.probe = func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", server.Addr())
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return server, server.Start(ctx)
}
