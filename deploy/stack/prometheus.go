package stack

import (
	"context"
	"syscall"
)

// StartPrometheus starts the named server with the text of its prometheus.yml. It fails if a rule file is not valid.
func (s *Stack) StartPrometheus(ctx context.Context, name, settings string) (*Server, error) {
	program, err := prometheus.Install(ctx)
	if err != nil {
		return nil, err
	}
	f, err := s.createOnce(name, "prometheus-"+prometheus.version, 1, func(f folder) error {
		return writePublicFile(f.work("prometheus.yml"), settings)
	})
	if err != nil {
		return nil, err
	}
	listen := address(f.Ports[0])
	server := &Server{
		folder: f, argv: []string{program, "--web.listen-address=" + listen},
		stopSignal: syscall.SIGTERM, probe: probeHTTP("http://" + listen + "/-/ready"),
	}
	return server, server.Start(ctx)
}
