package config

import (
	"crypto/tls"
	"fmt"
	"sync/atomic"
	"time"
)

// certificateRecheck is how often, at most, a handshake reads the certificate files again.
const certificateRecheck = time.Second

// ServerTLS is the certificate that the API presents.
type ServerTLS struct {
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
}

// Server reads the files, and reads them again later so that a renewal needs no restart.
// A nil ServerTLS gives a nil result, which means plain TCP.
func (t *ServerTLS) Server() (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	var current atomic.Pointer[tls.Certificate]
	var readAt atomic.Pointer[time.Time]
	read := func() error {
		readAt.Store(new(time.Now()))
		certificate, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err == nil {
			current.Store(&certificate)
		}
		return err
	}
	if err := read(); err != nil {
		return nil, fmt.Errorf("read api.tls.cert_file and api.tls.key_file: %w", err)
	}
	latest := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if time.Since(*readAt.Load()) > certificateRecheck {
			_ = read() // this fails halfway through a renewal, and the last good pair stays in use
		}
		return current.Load(), nil
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: latest}, nil
}
