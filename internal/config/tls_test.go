package config

import (
	"crypto/tls"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTLSClientTrustsItsCAFile(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	settings := &TLS{CAFile: filepath.Join(t.TempDir(), "ca.pem")}

	require.NoError(t, os.WriteFile(settings.CAFile, server.Certificate().Raw, 0o600))
	_, err := settings.Client()
	require.ErrorContains(t, err, "give a PEM file")

	encoded := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	require.NoError(t, os.WriteFile(settings.CAFile, encoded, 0o600))
	client, err := settings.Client()
	require.NoError(t, err)
	conn, err := tls.Dial("tcp", server.Listener.Addr().String(), client)
	require.NoError(t, err)
	require.NoError(t, conn.Close())
}
